"""With images, the general path says what transformers.generate says, or refuses by name."""

import io
import json

import pytest
import torch
import transformers
from huggingface_hub import snapshot_download
from PIL import Image
from transformers.image_utils import load_image

from headrace_engines.contract import engine_pb2 as pb
from headrace_engines.contract.launch import StartError
from tests.engines.driver import Driver, submit
from tests.tiny_models import LLAMA_SIZES
from tests.tiny_vision_models import picture, save_tiny_vision_model

COUNT = 10
TURNED = Image.Exif()
TURNED[0x0112] = 6
PROMPTS = [
    ("What is in <image>? Say it briefly.", [picture(1)]),
    ("What is in <image>? Say it briefly.", [picture(2)]),
    ("<image><image> differ in", [picture(3, 30, 90), picture(4, kind="JPEG", exif=TURNED)]),
    ("No picture at all, but a prompt of some length.", []),
]


def reference(model, processor, text, files, count=COUNT):
    """The prompt's true length, and the greedy tokens."""
    images = [load_image(Image.open(io.BytesIO(file))) for file in files]
    inputs = processor(images=images or None, text=[text], return_tensors="pt")
    model.generation_config.eos_token_id = None
    tokens = model.generate(**inputs, max_new_tokens=count, do_sample=False)[0].tolist()
    return len(tokens) - count, tokens[-count:]


def asking(processor, stream_id, text, files, count=COUNT, **fields):
    media = [pb.Media(mime_type="image/png", data=file) for file in files]
    return submit(stream_id, processor.tokenizer.encode(text), count, media=media, **fields)


@pytest.fixture(scope="module", params=["idefics3", "llava", "llava_next"])
def family(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    model, processor = save_tiny_vision_model(folder, request.param)
    lengths, tokens = zip(*(reference(model, processor, *each) for each in PROMPTS), strict=True)
    assert tokens[0] != tokens[1], "the model is blind"
    submits = lambda: [asking(processor, i, *each) for i, each in enumerate(PROMPTS)]  # noqa: E731
    return folder, submits, list(lengths), list(tokens)


def test_tokens_and_lengths_are_those_of_transformers_and_again_from_the_cache(family):
    folder, submits, lengths, tokens = family
    driver = Driver(folder)
    for cached in ([0] * len(lengths), [(length - 1) // 16 * 16 for length in lengths]):
        assert driver.run(*submits()) == tokens
        usages = [driver.deltas[i][0].prompt for i in range(len(PROMPTS))]
        assert [usage.tokens for usage in usages] == lengths
        assert [usage.cached_tokens for usage in usages] == cached


def test_chunks_and_preemption_change_nothing(family):
    folder, submits, _, _ = family
    long = lambda: [longer(each) for each in submits()]  # noqa: E731
    expected = Driver(folder).run(*long())
    tight = Driver(folder, max_num_batched_tokens=7, kv_cache_memory_bytes=13 * 8192)
    assert tight.run(*long()) == expected
    assert tight.steps[-1].load.preemptions


def longer(request):
    request.sampling.max_tokens = 60
    return request


def test_a_stream_resumes_on_another_worker(family):
    folder, submits, _, tokens = family
    resumed = submits()
    for request, whole in zip(resumed, tokens, strict=True):
        request.generated_token_ids[:] = whole[:4]
    assert Driver(folder).run(*resumed) == [whole[4:] for whole in tokens]


@pytest.fixture(scope="module")
def smol(tmp_path_factory):
    folder = tmp_path_factory.mktemp("smol")
    return folder, save_tiny_vision_model(folder)[1], Driver(folder, max_model_len=64)


def blank(width, height):
    Image.new("1", (width, height)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def refusal_of(driver, processor, text, files):
    """A stream beside it goes on."""
    tokens = driver.run(asking(processor, 0, text, files), asking(processor, 1, "Hello", []))
    [delta] = driver.deltas[0]
    assert (delta.finish_reason, len(tokens[1])) == (pb.FINISH_REASON_REFUSED, COUNT)
    return delta.error


@pytest.mark.parametrize(
    ("text", "files", "cause"),
    [
        ("<image>", lambda: [b"no image"], "image 1 is in none of the formats PNG"),
        ("<image>", lambda: [picture(1, kind="TIFF")], "none of the formats"),
        ("<image><image>", lambda: [picture(1), picture(1)[:200]], "image 2 is broken"),
        ("<image>", lambda: [blank(8000, 8000)], "8000x8000, more than the limit"),
        ("<image>", lambda: [blank(14000, 14000)], "more than the limit"),
        ("<image>", lambda: [blank(1, 5000)], "1x5000: one side is over"),
        ("<image>", lambda: [picture(1)] * 2, "1 image placeholders for 2 images"),
        ("<image>" * 4, lambda: [picture(1)] * 4, "tokens, and the rest of the prompt leaves it"),
    ],
)
def test_a_bad_image_is_refused_by_name(smol, text, files, cause):
    _, processor, driver = smol
    assert cause in refusal_of(driver, processor, text, files())


def test_without_its_processor_a_model_serves_text(tmp_path):
    _, processor = save_tiny_vision_model(tmp_path)
    (tmp_path / "processor_config.json").unlink()
    error = refusal_of(Driver(tmp_path), processor, "<image>", [picture(1)])
    assert "image processor" in error
    assert str(tmp_path) not in error


def test_a_model_that_attends_both_ways_in_an_image_serves_only_text(smol, tmp_path):
    tower = {"hidden_size": 16, "num_attention_heads": 2, "num_hidden_layers": 1, "image_size": 32}
    config = transformers.Gemma3Config(
        text_config=LLAMA_SIZES, vision_config=tower | {"patch_size": 8}, mm_tokens_per_image=4
    )
    transformers.Gemma3ForConditionalGeneration(config).save_pretrained(tmp_path)
    error = refusal_of(Driver(tmp_path), smol[1], "<image>", [picture(1)])
    assert "positions and attention in models of type gemma3" in error


def test_a_model_with_positions_on_several_axes_does_not_start(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "qwen2_vl"}))
    with pytest.raises(StartError, match="positions and attention in models of type qwen2_vl"):
        Driver(tmp_path)


@pytest.mark.slow
def test_smolvlm_equals_generate(tmp_path):
    files = ["*.json", "*.txt", "model.safetensors"]
    real = snapshot_download("HuggingFaceTB/SmolVLM-256M-Instruct", allow_patterns=files)
    (tmp_path / "model.safetensors").symlink_to(f"{real}/model.safetensors")
    # One tile of an image in place of seventeen, which take a minute.
    processor = transformers.AutoProcessor.from_pretrained(real, do_image_splitting=False)
    processor.save_pretrained(tmp_path)
    model = transformers.AutoModelForImageTextToText.from_pretrained(real, dtype=torch.float32)
    model.config.save_pretrained(tmp_path)
    parts = [{"type": "image"}, {"type": "text", "text": "Which colours do you see?"}]
    text = processor.apply_chat_template(
        [{"role": "user", "content": parts}], add_generation_prompt=True
    )
    length, tokens = reference(model, processor, text, [picture(1)])
    driver = Driver(tmp_path, dtype="float32", max_num_batched_tokens=50, max_model_len=256)
    assert driver.run(asking(processor, 0, text, [picture(1)])) == [tokens]
    assert driver.deltas[0][0].prompt.tokens == length
