"""Attention and the KV cache against their twins, on every instruction set."""

import itertools

import numpy as np
import pytest
import torch

from headrace_engines.embedded.native.batch import FlatBatch
from headrace_engines.embedded.native.program import Capacity, Heads, Program
from headrace_engines.embedded.native.rope import parse_rope
from headrace_engines.embedded.runner import Chunk
from tests.engines.embedded.native import twins

EPSILON = 1e-5
LENGTH = 530
"""Into a third stretch."""

BLOCKS = 40


class Layer:
    def __init__(self, kernels, heads, element_bytes, window=0, *, normed=False):
        torch.manual_seed(0)
        self.widths, self.window = [heads.queries, heads.kv, heads.kv], window
        self.x = torch.randn(LENGTH, sum(self.widths), heads.dim)
        self.norms = [torch.randn(heads.dim) if normed else None for _ in range(2)]
        self.rope = parse_rope({}, heads.dim, LENGTH)
        self.program = program = Program(
            kernels, Capacity(LENGTH, LENGTH, BLOCKS), self.rope, EPSILON
        )
        self.qkv = program.buffer(sum(self.widths) * heads.dim)
        self.out = program.buffer(heads.queries * heads.dim)
        vectors = [norm.numpy() if normed else None for norm in self.norms]
        program.attention(heads, element_bytes, self.qkv, self.out, window, *vectors)
        self.blocks = torch.randperm(BLOCKS).tolist()

    def twin(self, element_bytes):
        queries, keys, values = self.x.split(self.widths, 1)
        queries, keys = (
            twins.rotate(twins.rms_norm(x, norm, EPSILON), torch.from_numpy(self.rope.frequencies))
            for x, norm in zip((queries, keys), self.norms, strict=True)
        )
        keys = twins.as_cached(keys, element_bytes, is_key=True)
        values = twins.as_cached(values, element_bytes, is_key=False)
        return twins.attention(queries, keys, values, self.window).numpy()

    def attend(self, *cuts):
        self.program.caches[0][:] = 0xFF  # NaN, in every slot that has not been written
        rows = []
        for start, end in itertools.pairwise([0, *cuts, LENGTH]):
            self.qkv[: end - start] = self.x[start:end].flatten(1)
            self.program.run(FlatBatch([Chunk(0, [0] * (end - start), start, self.blocks, 0)]))
            rows.append(self.out[: end - start].copy())
        return np.concatenate(rows)


def error(actual, expected):
    """Of the worst row."""
    return (np.linalg.norm(actual - expected, axis=1) / np.linalg.norm(expected, axis=1)).max()


# At 8 bits, the twin may round an element that is on the edge the other way.
@pytest.mark.parametrize(("element_bytes", "tolerance"), [(4, 2e-5), (2, 1e-3), (1, 4e-3)])
@pytest.mark.parametrize(
    ("heads", "window", "normed"),
    [
        (Heads(6, 2, 64), 0, False),
        (Heads(2, 2, 16), 270, False),
        (Heads(7, 1, 80), 37, True),
        (Heads(1, 1, 96), 0, False),
        (Heads(2, 1, 256), 5, True),
    ],
)
def test_attention_is_its_twin_however_a_prompt_is_cut(
    kernels, element_bytes, tolerance, heads, window, normed
):
    layer = Layer(kernels, heads, element_bytes, window, normed=normed)
    whole = layer.attend()
    assert error(whole, layer.twin(element_bytes)) < tolerance
    # The short chunks of a long context are shared among the threads by stretches.
    chunked = layer.attend(1, 2, 3, 16, 17, 40, 253, 260, 261, 511, 512, 513, 525)
    np.testing.assert_array_equal(chunked, whole)


def test_an_outlier_channel_does_not_drown_the_rest_of_an_8_bit_key(kernels):
    layer = Layer(kernels, Heads(1, 1, 64), 1)
    # The slowest pair of the rotation. Scaled by its peak, the key would err by 8% or so.
    layer.x[:, 0, 31::32], layer.x[:, 1, 31] = 0, 40
    assert np.linalg.norm(layer.attend() - layer.twin(4)) < 0.03 * np.linalg.norm(layer.twin(4))


@pytest.mark.parametrize("element_bytes", [2, 1])
@pytest.mark.parametrize("value", [0, -1e4])
def test_equal_tokens_overflow_no_integer_sum(kernels, element_bytes, value):
    layer = Layer(kernels, Heads(1, 1, 32), element_bytes)
    layer.x[:, :2], layer.x[:, 2] = value / 1e5, value
    np.testing.assert_allclose(layer.attend(), value, rtol=1e-2)
