"""Images, held against a real worker of each engine that takes them."""

import io

import pytest
from PIL import Image

from headrace_engines.contract import engine_pb2 as pb
from headrace_engines.contract.block_hash import block_hashes, root_hash_of
from tests.engines.conformance.workers import MODEL_SIZES, Worker, engine_setup
from tests.tiny_vision_models import picture, save_tiny_vision_model

COUNT = 8


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("idefics3")
    return folder, *save_tiny_vision_model(folder, **MODEL_SIZES)


@pytest.fixture(scope="module", params=["embedded", pytest.param("vllm", marks=pytest.mark.slow)])
def worker(request, tiny):
    engine, options, python = engine_setup(request.param, None)
    with Worker(engine, tiny[0], options | {"max_model_len": 512}, python) as running:
        yield running


@pytest.fixture
def client(worker):
    with worker.client() as connected:
        yield connected


@pytest.fixture
def ask(client, tiny):
    def ask(text, *files):
        media = [pb.Media(mime_type="image/png", data=file) for file in files]
        return client.request(tiny[2].tokenizer.encode(text), COUNT, media=media)

    return ask


def reference(tiny, text, *files):
    """The expanded prompt, and the greedy answer."""
    _, model, processor = tiny
    images = [Image.open(io.BytesIO(file)) for file in files]
    inputs = processor(images=images or None, text=[text], return_tensors="pt")
    model.generation_config.eos_token_id = None
    tokens = model.generate(**inputs, max_new_tokens=COUNT, do_sample=False)[0].tolist()
    return tokens[:-COUNT], tokens[-COUNT:]


def test_text_and_prompt_length_are_those_of_transformers(client, ask, tiny):
    questions = [
        ("What is in <image>?", picture(1)),
        ("What is in <image>?", picture(2)),
        ("<image> and <image> differ in", picture(3, 30, 90), picture(4, kind="JPEG")),
        ("No picture at all.",),
    ]
    prompts, answers = zip(*(reference(tiny, *each) for each in questions), strict=True)
    assert answers[0] != answers[1], "the model is blind"
    requests = [ask(*each) for each in questions]
    assert client.run(*requests) == list(answers)
    assert [client.usage(each).tokens for each in requests] == [len(each) for each in prompts]


def test_blocks_are_named_and_reused_by_their_image(client, ask, tiny):
    size, text = client.description.block_size, "<image>" + "Describe it at length. " * 12
    cold, warm, other = ask(text, picture(5)), ask(text, picture(5)), ask(text, picture(6))
    client.run(cold)
    prompt, answer = reference(tiny, text, picture(5))
    expected = set(block_hashes(root_hash_of(cold), prompt, size))
    client.read_until(lambda: expected <= client.cached)
    assert client.run(warm, other)[0] == answer
    assert client.cached_tokens(warm) >= 256
    assert client.cached_tokens(other) == 0


@pytest.mark.parametrize(
    ("question", "named"),
    [
        (("<image>", b"no image"), "image"),
        (("<image>", picture(1)[:200]), "image"),
        (("<image> only", picture(1), picture(2)), "placeholder"),
        (("<image>" + "x" * 500, picture(1)), "512"),
    ],
    ids=["no image", "cut short", "too few placeholders", "too long once expanded"],
)
def test_a_bad_image_is_refused_and_the_worker_goes_on(client, ask, question, named):
    assert named in client.refusal(ask(*question))
    assert len(client.run(ask("<image>", picture(1)))[0]) == COUNT
