"""The general path says what transformers.generate says, however its work is arranged."""

import json
import random
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import snapshot_download
from safetensors.torch import load_file, save_file

from headrace_engines.contract.launch import StartError
from headrace_engines.embedded.general import GeneralRunner
from headrace_engines.embedded.runner import BLOCK_SIZE, Chunk
from tests.tiny_models import LLAMA_SIZES, SPARE_MODEL, greedy_reference, save_tiny_model

BLOCKS = 128
NEW_TOKENS = 8
UNTIED = {"tie_word_embeddings": False, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
SMALL = {"vocab_size": 301, "hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
WINDOWED = LLAMA_SIZES | {"sliding_window": 7}
ALTERNATING = WINDOWED | {"layer_types": ["sliding_attention", "full_attention"]}

PAGED = {
    "llama": LLAMA_SIZES,
    "mistral": WINDOWED,
    "gpt2": SMALL,
    "gpt_neox": SMALL | {"intermediate_size": 96},
    "opt": SMALL | {"ffn_dim": 96, "word_embed_proj_dim": 64},
    "bloom": SMALL,
    "mpt": SMALL,
    "falcon": SMALL,
    "phi": LLAMA_SIZES,
    "gemma2": ALTERNATING | {"attn_logit_softcapping": 0.5, "final_logit_softcapping": 3.0},
    "gemma3_text": ALTERNATING,
    "mixtral": LLAMA_SIZES | {"num_local_experts": 4},
}
UNPAGED = {
    "mamba": {"vocab_size": 301, "hidden_size": 32, "num_hidden_layers": 2},
    "lfm2": LLAMA_SIZES | {"layer_types": ["conv", "full_attention"]},
    "openai-gpt": SMALL,
}


@dataclass
class Stream:
    sequence_id: int
    tokens: list[int]
    blocks: list[int]
    computed: int = 0
    logits: list[np.ndarray] = field(default_factory=list)


def start(folder, dtype="float32"):
    runner = GeneralRunner(folder, dtype, threads=1, trust_remote_code=False)
    runner.load(BLOCKS, 256, 256, lambda message, fraction: None)
    return runner


def random_prompts(*lengths):
    rng = random.Random(0)
    return [[rng.randrange(3, 301) for _ in range(length)] for length in lengths]


def streams_of(prompts):
    """Blocks in no order, and never block 0, so that nothing is right by luck."""
    free = random.Random(1).sample(range(1, BLOCKS), BLOCKS - 1)
    return [
        Stream(i, list(p), [free.pop() for _ in range((len(p) + NEW_TOKENS) // BLOCK_SIZE + 1)])
        for i, p in enumerate(prompts)
    ]


def generate(runner, streams, chunk_tokens=1000):
    while running := [stream for stream in streams if len(stream.logits) < NEW_TOKENS]:
        chunks = []
        for stream in running:
            tokens = stream.tokens[stream.computed :][:chunk_tokens]
            caught_up = int(stream.computed + len(tokens) == len(stream.tokens))
            chunks.append(
                Chunk(stream.sequence_id, tokens, stream.computed, stream.blocks, caught_up)
            )
            stream.computed += len(tokens)
        sampling = [s for s, chunk in zip(running, chunks, strict=True) if chunk.logit_count]
        for stream, row in zip(sampling, runner.forward(chunks), strict=True):
            stream.logits.append(row.copy())
            stream.tokens.append(int(row.argmax()))


def assert_equals_reference(model, streams):
    for stream in streams:
        prompt, generated = stream.tokens[:-NEW_TOKENS], stream.tokens[-NEW_TOKENS:]
        assert generated == greedy_reference(model, prompt, NEW_TOKENS)
        # A random model can pick the right token from wrong logits.
        with torch.no_grad():
            expected = model(torch.tensor([stream.tokens[:-1]])).logits[0, -NEW_TOKENS:]
        np.testing.assert_allclose(np.stack(stream.logits), expected, atol=1e-3, rtol=1e-4)


@pytest.fixture(scope="module")
def family(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    model = save_tiny_model(folder, request.param, **(PAGED | UNPAGED)[request.param], **UNTIED)
    return model, start(folder)


every_family = pytest.mark.parametrize("family", [*PAGED, *UNPAGED], indirect=True)


@every_family
def test_one_sequence_equals_generate(family):
    model, runner = family
    streams = streams_of(random_prompts(21))
    generate(runner, streams)
    assert_equals_reference(model, streams)


@every_family
@pytest.mark.parametrize("chunk_tokens", [1000, 7])
def test_unequal_sequences_in_one_batch_equal_generate(family, chunk_tokens):
    model, runner = family
    streams = streams_of(random_prompts(1, 16, 45))
    generate(runner, streams, chunk_tokens)
    assert_equals_reference(model, streams)


@every_family
def test_only_attention_models_are_paged(family):
    model, runner = family
    assert runner.facts.paged == (model.config.model_type in PAGED)


@pytest.mark.parametrize("family", PAGED, indirect=True)
def test_a_sequence_goes_on_from_blocks_that_another_wrote(family):
    model, runner = family
    prefix, *endings = random_prompts(2 * BLOCK_SIZE, 3, 1, 20)
    writer, *readers = streams_of([prefix + ending for ending in endings])
    generate(runner, [writer])
    runner.forget(writer.sequence_id)
    for reader in readers:
        reader.blocks[:2], reader.computed = writer.blocks[:2], len(prefix)
    generate(runner, readers, chunk_tokens=9)
    assert_equals_reference(model, readers)


@every_family
def test_logits_come_for_the_tokens_asked_in_the_order_asked(family):
    model, runner = family
    streams = streams_of(random_prompts(9, 5, 9, 9))
    counts = [3, 5, 0, 3]
    pairs = list(zip(streams, counts, strict=True))
    logits = runner.forward([Chunk(s.sequence_id, s.tokens, 0, s.blocks, n) for s, n in pairs])
    with torch.no_grad():
        expected = [model(torch.tensor([s.tokens])).logits[0, -n:] for s, n in pairs if n]
    np.testing.assert_allclose(logits, torch.cat(expected), atol=1e-3)


def test_decoding_sequences_share_one_pass(tmp_path):
    save_tiny_model(tmp_path)
    runner = start(tmp_path)
    shapes = []

    def record(module, inputs):
        if isinstance(module, torch.nn.Embedding):
            shapes.append(tuple(inputs[0].shape))

    with torch.nn.modules.module.register_module_forward_pre_hook(record):
        generate(runner, streams_of(random_prompts(3, 20, 50)))
    assert shapes == [(1, 3), (1, 20), (1, 50)] + [(3, 1)] * (NEW_TOKENS - 1)


def test_unwritten_slots_never_reach_the_arithmetic(tmp_path, monkeypatch):
    model = save_tiny_model(tmp_path)
    empty = torch.empty

    def poisoned(*args, **kwargs):
        tensor = empty(*args, **kwargs)
        return tensor.fill_(torch.nan) if tensor.is_floating_point() else tensor

    with monkeypatch.context() as patch:
        patch.setattr(torch, "empty", poisoned)
        runner = start(tmp_path)
    streams = streams_of(random_prompts(2, 40))
    generate(runner, streams)
    assert_equals_reference(model, streams)


def test_facts_need_no_weights(tmp_path):
    model = save_tiny_model(tmp_path, tie_word_embeddings=True)
    (tmp_path / "model.safetensors").unlink()
    facts = GeneralRunner(tmp_path, "bfloat16", 1, False).facts
    assert (facts.vocab_size, facts.max_positions) == (301, 512)
    assert facts.weight_bytes == 2 * model.num_parameters()
    layers, heads, head_dim, keys_and_values, width = 2, 2, 16, 2, 2
    assert facts.block_bytes == BLOCK_SIZE * layers * heads * head_dim * keys_and_values * width


def test_longrope_is_served_up_to_where_its_frequencies_change(tmp_path):
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 8, "long_factor": [4.0] * 8}
    transformers.Phi3Config(
        **LLAMA_SIZES, **UNTIED, original_max_position_embeddings=64, rope_parameters=rope
    ).save_pretrained(tmp_path)
    assert GeneralRunner(tmp_path, None, 1, False).facts.max_positions == 64


@pytest.mark.parametrize(("native", "chosen"), [(True, "bfloat16"), (False, "float32")])
def test_auto_dtype_is_the_checkpoints_only_where_that_is_fast(
    tmp_path, monkeypatch, native, chosen
):
    model = save_tiny_model(tmp_path, dtype=torch.bfloat16)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": native})
    runner = start(tmp_path, dtype=None)
    assert chosen in runner.facts.compute_path
    [prompt] = random_prompts(12)
    logits = runner.forward([Chunk(0, prompt, 0, [5], 12)])
    assert logits.dtype == np.float32
    with torch.no_grad():
        assert np.abs(logits - model(torch.tensor([prompt])).logits[0].numpy()).mean() < 0.1


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def drop_a_weight(folder):
    weights = load_file(folder / "model.safetensors")
    del weights["model.norm.weight"]
    save_file(weights, folder / "model.safetensors")


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda f: (f / "config.json").unlink(), "no config.json"),
        (lambda f: (f / "config.json").write_text("{"), "config.json"),
        (lambda f: edit_config(f, model_type="lama"), "lama"),
        (lambda f: edit_config(f, model_type="vit"), "vit"),
        (lambda f: transformers.BartConfig().save_pretrained(f), "encoder-decoder"),
        (lambda f: transformers.XLNetConfig().save_pretrained(f), "xlnet are not supported"),
        (lambda f: edit_config(f, model_type="x", auto_map={"AutoConfig": "x.X"}), "custom code"),
        (lambda f: edit_config(f, intermediate_size=8), "mlp.down_proj"),
        (lambda f: (f / "model.safetensors").rename(f / "pytorch_model.bin"), "safetensors"),
        (lambda f: (f / "model.safetensors").write_bytes(b"cut short"), "load the weights"),
        (drop_a_weight, "model.norm.weight"),
    ],
)
def test_a_bad_checkpoint_stops_the_start_with_one_line(tmp_path, damage, cause):
    save_tiny_model(tmp_path)
    damage(tmp_path)
    with pytest.raises(StartError, match=cause) as failure:
        start(tmp_path)
    assert "\n" not in str(failure.value)


@pytest.mark.slow
def test_distilgpt2_equals_generate():
    folder = snapshot_download(SPARE_MODEL, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    texts = [
        "Water",
        "The mill stood by the river, and every morning its wheel began to turn, " * 2,
    ]
    streams = streams_of([tokenizer.encode(text) for text in texts])
    generate(start(Path(folder)), streams, chunk_tokens=11)
    assert_equals_reference(transformers.AutoModelForCausalLM.from_pretrained(folder), streams)


@pytest.mark.parametrize("family", PAGED, indirect=True)
def test_blocks_can_be_copied(family):
    model, runner = family
    [prompt] = random_prompts(40)
    runner.forward([Chunk(0, prompt[:32], 0, [3, 9], 0)])
    data = runner.read_blocks([3, 9])
    assert len(data) == 2 * runner.facts.block_bytes
    runner.write_blocks([3, 9, 7, 4], bytes(len(data)) + data)
    stream = Stream(0, prompt, [7, 4, 5], computed=32)
    generate(runner, [stream])
    assert_equals_reference(model, [stream])
