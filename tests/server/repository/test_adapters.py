"""LoRA adapters through the real server: their names, their loading and their answers."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from tests.server.running_server import ADMIN_FLAG, TINY_FLAGS, RunningServer, run_headrace

PROMPT = list(range(100, 140))
TOKENS = 8
OPERATOR = {"authorization": "Bearer operator"}


@pytest.fixture(scope="module")
def trained(tiny_checkpoint, tmp_path_factory):
    """A folder of adapters, and the text that PEFT gives with each."""
    import peft
    import torch
    import transformers

    from tests.tiny_models import greedy_reference

    folder = tmp_path_factory.mktemp("adapters")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_checkpoint)
    texts = {}
    for seed, name in enumerate(("tiny", "north", "south")):
        model = transformers.AutoModelForCausalLM.from_pretrained(tiny_checkpoint)
        if seed:
            torch.manual_seed(seed)
            config = peft.LoraConfig(r=4, target_modules="all-linear", init_lora_weights=False)
            adapted = peft.get_peft_model(model, config)
            adapted.save_pretrained(folder / name)
            model = adapted.merge_and_unload()
        texts[name] = tokenizer.decode(greedy_reference(model.eval(), PROMPT, TOKENS))
    assert len(set(texts.values())) == 3
    shutil.copytree(folder / "north", folder / "broken")
    (folder / "broken/adapter_model.safetensors").write_bytes(b"not tensors")
    return folder, texts


@pytest.fixture(scope="module")
def adapted(tiny_checkpoint, trained):
    folder, _ = trained
    flags = (f"--lora-modules=north={folder}/north", f"--lora-directory={folder}", ADMIN_FLAG)
    with RunningServer(tiny_checkpoint, *TINY_FLAGS, *flags, "--replicas=2") as running:
        yield running.wait_until_ready()


def complete(server, model, **options):
    return server.openai.completions.create(
        model=model,
        prompt=PROMPT,
        temperature=0,
        max_tokens=TOKENS,
        extra_body={"ignore_eos": True, **options},
    )


def text_of(server, model):
    return complete(server, model).choices[0].text


def load(server, name, path, **more):
    body = {"lora_name": name, "lora_path": str(path), **more}
    return server.http.post("/v1/load_lora_adapter", json=body, headers=OPERATOR)


def unload(server, name):
    return server.http.post("/v1/unload_lora_adapter", json={"lora_name": name}, headers=OPERATOR)


def test_adapters_come_and_go_while_requests_for_all_run_together(adapted, trained):
    _, texts = trained
    assert load(adapted, "south", "south").status_code == 200
    assert {each.id for each in adapted.openai.models.list()} == set(texts)

    names = [*texts, "tiny:north"] * 4
    with ThreadPoolExecutor(len(names)) as pool:
        answers = list(pool.map(lambda name: text_of(adapted, name), names))
    assert answers == [texts[name.removeprefix("tiny:")] for name in names]

    assert unload(adapted, "south").status_code == 200
    with pytest.raises(openai.NotFoundError, match="south"):
        text_of(adapted, "south")
    assert unload(adapted, "south").status_code == 404


def test_the_prefix_cache_tells_adapters_apart(adapted):
    cached = [
        complete(adapted, name, cache_salt="apart").usage.prompt_tokens_details.cached_tokens
        for name in ("tiny", "north", "north")
    ]
    assert cached == [0, 0, 32]


def test_a_name_changes_its_weights_only_when_asked_and_only_to_good_ones(adapted, trained):
    folder, texts = trained
    assert load(adapted, "moving", folder / "north").status_code == 200
    assert "load_inplace" in load(adapted, "moving", "south").text
    refused = load(adapted, "moving", "broken", load_inplace=True)
    assert (refused.status_code, str(folder) in refused.text) == (400, False)
    assert text_of(adapted, "moving") == texts["north"]

    assert load(adapted, "moving", "south", load_inplace=True).status_code == 200
    assert text_of(adapted, "moving") == texts["south"]
    unload(adapted, "moving")


@pytest.mark.parametrize(
    ("name", "path", "status", "cause"),
    [
        ("new", "..", 400, "within a --lora-directory"),
        ("new", "/", 400, "within a --lora-directory"),
        ("new", "nul\0", 400, "within a --lora-directory"),
        ("new", ".", 400, "adapter_config.json cannot be read"),
        ("tiny", "north", 409, "name of a model"),
        ("two\nlines", "north", 400, "cannot name an adapter"),
    ],
)
def test_a_bad_load_is_refused_with_its_cause(adapted, name, path, status, cause):
    response = load(adapted, name, path)
    assert (response.status_code, cause in response.text) == (status, True), response.text


def test_loading_needs_the_key_and_a_directory(adapted, server):
    body = {"lora_name": "new", "lora_path": "north"}
    assert adapted.http.post("/v1/load_lora_adapter", json=body).status_code == 401
    assert load(server, "new", "north").status_code == 403


def test_a_stream_with_an_adapter_survives_its_worker(adapted):
    whole = adapted.long_answer(model="north", seed=3)
    assert whole != adapted.long_answer(seed=3)
    assert adapted.answer_despite(lambda worker: worker.kill(), model="north", seed=3) == whole
    adapted.wait_for_metric("workers_ready", 2)


def repository_of(root, checkpoint, adapters):
    for model, named in adapters.items():
        (version := root / model / "1").mkdir(parents=True)
        options = {"model": str(checkpoint), "enable_lora": "true", "max_lora_rank": "16"}
        (version / "model.json").write_text(json.dumps(options | {"kv_cache_memory_bytes": 1e7}))
        (version / "multi_lora.json").write_text(json.dumps(named, default=str))
        (version.parent / "config.pbtxt").write_text('backend: "embedded"')
    return root


def test_tritons_multi_lora_file_and_lora_name(start_server, tiny_checkpoint, trained, tmp_path):
    folder, texts = trained
    adapters = {"a": {"one": folder / "north"}, "b": {"one": folder / "south"}}
    server = start_server("--model-repository", repository_of(tmp_path, tiny_checkpoint, adapters))

    assert {each.id for each in server.openai.models.list()} == {"a", "b", "a:one", "b:one"}
    assert [text_of(server, name) for name in ("a:one", "b:one")] == [
        texts["north"],
        texts["south"],
    ]
    with pytest.raises(openai.BadRequestError, match="'a:one'"):
        text_of(server, "one")

    def generate(model, **parameters):
        body = {"text_input": "Hello there", "parameters": {"temperature": 0, **parameters}}
        return server.http.post(f"/v2/models/{model}/generate", json=body)

    named = server.complete(model="a:one", prompt="Hello there").json()["choices"][0]["text"]
    assert generate("a", lora_name="one").json()["text_output"] == "Hello there" + named
    assert "no adapter 'two'" in generate("a", lora_name="two").text


def test_an_adapter_that_does_not_fit_stops_the_start(tiny_checkpoint, trained):
    folder, _ = trained
    flags = (f"--lora-modules=north={folder}/north", "--max-lora-rank=2")
    result = run_headrace("serve", tiny_checkpoint, *TINY_FLAGS, *flags)
    assert result.returncode == 1
    assert "'north' cannot be used" in result.stderr
    assert "max_lora_rank" in result.stderr
