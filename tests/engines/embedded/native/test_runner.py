"""What speculation and KV transfer need of a forward pass."""

import numpy as np
import pytest
import torch

from headrace_engines.embedded.native.runner import NativeRunner
from headrace_engines.embedded.runner import Chunk
from tests.tiny_adapters import save_tiny_adapter
from tests.tiny_models import save_tiny_model

TOKENS = list(range(20, 61))


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    return folder, save_tiny_model(folder)


def loaded(folder, dtype="bfloat16", quantization=None, threads=2, **options):
    runner = NativeRunner(folder, dtype, quantization, threads, **options)
    runner.load(8, 64, 128, lambda *_: None)
    return runner


def tail(runner, start, blocks=(0, 1, 2), tokens=TOKENS):
    chunk = Chunk(0, tokens[start:], start, list(blocks), len(tokens) - start)
    return runner.forward([chunk]).copy()


@pytest.mark.parametrize(
    ("dtype", "quantization", "error"),
    [
        ("float32", None, 1e-5),
        ("bfloat16", None, 0.03),
        ("bfloat16", "int8", 0.06),
        ("bfloat16", "int4", 0.5),
    ],
)
def test_logits_at_every_position_are_those_of_transformers(
    tiny, kernels, dtype, quantization, error
):
    folder, model = tiny
    expected = model(torch.tensor([TOKENS])).logits[0].detach().numpy()
    logits = tail(loaded(folder, dtype, quantization, find_kernels=lambda _: kernels), 0)
    assert np.linalg.norm(logits - expected) < error * np.linalg.norm(expected)


@pytest.mark.parametrize(("dtype", "error"), [("float32", 1e-5), ("bfloat16", 0.04)])
def test_an_adapter_has_the_logits_of_peft(tiny, kernels, tmp_path, dtype, error):
    folder, model = tiny
    expected = save_tiny_adapter(tmp_path, model)(torch.tensor([TOKENS])).logits[0].detach().numpy()
    runner = loaded(folder, dtype, max_lora_rank=4, find_kernels=lambda _: kernels)
    runner.add_adapter("a", tmp_path)
    logits = runner.forward([Chunk(0, TOKENS, 0, [0, 1, 2], len(TOKENS), "a")])
    assert np.linalg.norm(logits - expected) < error * np.linalg.norm(expected)


def test_an_8_bit_cache_is_smaller_of_another_format_and_nearly_as_good(tiny):
    usual, narrow = loaded(tiny[0]), loaded(tiny[0], kv_cache_dtype="int8")
    assert narrow.facts.block_bytes < 0.6 * usual.facts.block_bytes
    assert narrow.facts.kv_format != usual.facts.kv_format
    expected = tail(usual, 0)
    assert 0 < np.linalg.norm(tail(narrow, 0) - expected) < 0.03 * np.linalg.norm(expected)


def test_a_huge_key_bias_does_not_drown_the_rest_of_an_8_bit_key(tmp_path, kernels):
    rope = {"rope_type": "default", "rope_theta": 1e6}
    model = save_tiny_model(tmp_path, "qwen2", head_dim=64, rope_parameters=rope)
    for layer in model.model.layers:
        # On the slowest pairs of the rotation, and different for each head.
        layer.self_attn.k_proj.bias.data.view(2, 2, 32)[..., -2:] = 200 * torch.randn(2, 2, 2)
    model.save_pretrained(tmp_path)
    expected = model(torch.tensor([TOKENS])).logits[0].detach().numpy()
    runner = loaded(tmp_path, "float32", kv_cache_dtype="int8", find_kernels=lambda _: kernels)
    assert np.linalg.norm(tail(runner, 0) - expected) < 0.04 * np.linalg.norm(expected)


@pytest.mark.parametrize("cache", [None, "int8"])
def test_blocks_can_be_copied_to_a_runner_on_any_instruction_set(tiny, kernels, cache):
    source = loaded(tiny[0], "float32", kv_cache_dtype=cache)
    target = loaded(tiny[0], "float32", kv_cache_dtype=cache, find_kernels=lambda _: kernels)
    expected = tail(source, 0)[32:]
    target.write_blocks([7, 4], source.read_blocks([0, 1]))
    logits = tail(target, 32, blocks=(7, 4, 5))
    assert np.linalg.norm(logits - expected) < 3e-3 * np.linalg.norm(expected)


@pytest.mark.parametrize("cache", [None, "int8"])
def test_blocks_can_be_copied_to_another_runner(tiny, cache):
    source, target = (loaded(tiny[0], kv_cache_dtype=cache) for _ in range(2))
    expected = tail(source, 0)[32:]
    data = source.read_blocks([0, 1])
    assert len(data) == 2 * source.facts.block_bytes
    target.write_blocks([7, 4], data)
    np.testing.assert_array_equal(tail(target, 32, blocks=(7, 4, 5)), expected)


@pytest.mark.parametrize("start", [18, 19])
@pytest.mark.parametrize("cache", [None, "int8"])
def test_a_sequence_can_roll_back(tiny, start, cache):
    runner = loaded(tiny[0], kv_cache_dtype=cache)
    expected = tail(runner, 0)[start:]
    tail(runner, start, tokens=TOKENS[:start] + [1] * 25)
    np.testing.assert_array_equal(tail(runner, start), expected)


def test_more_threads_than_cores_lose_no_task(tiny):
    expected, crowded = tail(loaded(tiny[0], threads=1), 0), loaded(tiny[0], threads=9)
    for _ in range(300):
        np.testing.assert_array_equal(tail(crowded, 0), expected)


@pytest.mark.parametrize(
    "chunk",
    [
        Chunk(0, [1], 0, [8], 1),
        Chunk(0, [1], 16, [0], 1),
        Chunk(0, [1], 128, [0] * 9, 1),
        Chunk(0, [1] * 65, 0, [0] * 5, 1),
        Chunk(0, [1], 0, [0], 2),
        Chunk(0, [-1], 0, [0], 1),
    ],
)
def test_an_index_out_of_range_never_reaches_the_kernels(tiny, chunk):
    with pytest.raises((ValueError, OverflowError)):
        loaded(tiny[0]).forward([chunk])
