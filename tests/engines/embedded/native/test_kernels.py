"""Every kernel against its twin, on every instruction set."""

import itertools
import platform

import numpy as np
import pytest
import torch
from torch.nn import functional

from headrace_engines.contract.launch import StartError
from headrace_engines.embedded.native import library, targets
from headrace_engines.embedded.native.abi import Finish, Storage
from headrace_engines.embedded.native.batch import FlatBatch
from headrace_engines.embedded.native.checkpoint import Tensor
from headrace_engines.embedded.native.program import Capacity, Program
from headrace_engines.embedded.native.rope import parse_rope
from headrace_engines.embedded.native.tensors import Projection
from headrace_engines.embedded.native.weights import Packer, input_balance
from headrace_engines.embedded.runner import Chunk
from tests.engines.embedded.native import twins

EPSILON = 1e-5
STORAGES = [
    pytest.param(Storage[name], id=name) for name in ("float32", "bfloat16", "int8", "int4")
]


@pytest.fixture
def on_disk(tmp_path):
    torch.manual_seed(0)
    names = itertools.count()

    def write(values):
        file = tmp_path / str(next(names))
        values.numpy().tofile(file)
        return Tensor(file, 0, tuple(values.shape), Storage.float32, values[0].nbytes)

    return write


def new_program(kernels, head_dim=16):
    return Program(kernels, Capacity(256, 256, 40), parse_rope({}, head_dim, 256), EPSILON)


def batch_of(token_ids):
    return FlatBatch([Chunk(0, token_ids, 0, list(range(16)), 0)])


def balance_of(weight, storage):
    return torch.from_numpy(input_balance(weight, storage)) if storage in twins.QUANTISED else None


def assert_close(actual, expected, kernels, storage):
    # Products may see their inputs in 16 bits or in 8, where a last bit can turn a rounding.
    tolerance = 3e-3 if storage in twins.QUANTISED else 1e-5
    if storage is Storage.bfloat16:
        rounding = {targets.AVX2.label: 4e-4, targets.AVX512_BF16.label: 1e-2}
        tolerance = rounding.get(kernels.label, tolerance)
    np.testing.assert_allclose(
        actual, expected, rtol=0, atol=tolerance * float(expected.abs().max())
    )


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("finish", Finish, ids=lambda finish: finish.name)
@pytest.mark.parametrize(("inputs", "outputs", "extras"), [(100, 75, True), (1500, 64, False)])
def test_linear(kernels, on_disk, storage, finish, inputs, outputs, extras):
    weights = [torch.randn(outputs, inputs) / inputs**0.5 for _ in range(2)]
    biases = [torch.randn(outputs) if extras else None for _ in range(2)]
    norm = torch.randn(inputs) if extras else None
    x, residual = torch.randn(131, inputs), torch.randn(131, outputs)
    balance = balance_of(on_disk(weights[finish is Finish.swiglu]), storage)
    normed = twins.as_multiplied(twins.rms_norm(x, norm, EPSILON), storage, balance)
    first, second = (
        functional.linear(normed, twins.as_stored(weight, storage, balance), bias)
        for weight, bias in zip(weights, biases, strict=True)
    )
    expected = [first, first + residual, functional.silu(first) * second][finish]

    program, packer = new_program(kernels), Packer(kernels, storage)
    parts = [
        Projection(on_disk(weight), on_disk(bias) if extras else None)
        for weight, bias in zip(weights, biases, strict=True)
    ]
    packed = packer.gated(*parts) if finish is Finish.swiglu else packer.side_by_side(parts[0])
    source, out = program.buffer(inputs), program.buffer(outputs)
    program.linear(packed, source, out, finish, packer.vector(on_disk(norm)) if extras else None)
    source[:131] = x

    def compute(rows):
        out[:131] = residual
        program.run(batch_of([0] * rows))
        np.testing.assert_array_equal(out[rows:131], residual[rows:])
        return out[:rows].copy()

    whole = compute(131)
    assert_close(whole, expected, kernels, storage)
    for rows in range(1, 9):
        np.testing.assert_array_equal(compute(rows), whole[:rows], "a row depends on its batch")


def product(kernels, storage, weight, x):
    program, packer = new_program(kernels), Packer(kernels, storage)
    source, out = program.buffer(weight.shape[1]), program.buffer(weight.shape[0])
    program.linear(packer.side_by_side(Projection(weight)), source, out)
    source[: len(x)] = x
    program.run(batch_of([0] * len(x)))
    return out[: len(x)].copy()


@pytest.mark.parametrize("storage", STORAGES)
def test_no_integer_sum_overflows(kernels, on_disk, storage):
    """A sum is largest when a row of inputs is a row of weights. The sizes span an octave."""
    sizes = torch.linspace(1, 2, 200)[:, None]
    flat, spiked, all_but_one = torch.ones(576), torch.eye(576)[0], (torch.arange(576) % 32).sign()
    for shape in (flat, -flat, spiked, spiked + spiked.roll(1), all_but_one):
        weight, x = sizes * shape, torch.stack([shape, -1e6 * shape, 1e-6 * shape, 0 * shape])
        actual = product(kernels, storage, on_disk(weight), x)
        # Two equal int8 inputs share 127 levels, so each may be rounded by 0.8%, and a weight too.
        np.testing.assert_allclose(actual, x @ weight.T, rtol=0.02)


@pytest.mark.parametrize("storage", STORAGES)
def test_an_input_that_is_not_finite_spoils_its_own_row_and_no_other(kernels, on_disk, storage):
    weight, x = on_disk(torch.randn(40, 300)), torch.randn(5, 300)
    clean = product(kernels, storage, weight, x)
    x[1, 0], x[2, 77], x[3, 299] = torch.nan, torch.inf, -torch.inf
    spoiled = product(kernels, storage, weight, x)
    assert not np.isfinite(spoiled[1:4]).any()
    np.testing.assert_array_equal(spoiled[::4], clean[::4])


def test_int4_keeps_the_small_weights_of_large_inputs(kernels, on_disk):
    sizes = torch.where(torch.arange(256) % 16 == 0, 16, 1)
    weight, x = torch.randn(64, 256) / sizes, torch.randn(8, 256) * sizes
    error = product(kernels, Storage.int4, on_disk(weight), x) - (x @ weight.T).numpy()
    # Sixteen levels lose 8% of normally distributed weights. Unbalanced, these would lose 30%.
    assert np.linalg.norm(error) < 0.09 * (x @ weight.T).norm()


@pytest.mark.parametrize("storage", STORAGES)
def test_embed(kernels, on_disk, storage):
    table, tokens = torch.randn(77, 100), [76, 0, 33, 33]
    program, packer = new_program(kernels), Packer(kernels, storage)
    out = program.buffer(100)
    program.embed(packer.table(Projection(on_disk(table))), 77, out)
    program.run(batch_of(tokens))
    kept = Storage.int8 if storage is Storage.int4 else storage
    expected = twins.as_stored(table, kept, balance_of(on_disk(table), kept))
    # As integers, the smallest bfloat16 weights are rounded.
    np.testing.assert_allclose(
        out[:4], expected[tokens], 1e-6, 3e-4 * (storage is Storage.bfloat16)
    )
    with pytest.raises(ValueError, match="outside the vocabulary"):
        program.run(batch_of([77]))


@pytest.mark.parametrize(
    ("flags", "best"),
    [
        ("sse2", "portable"),
        ("avx2 fma avx512f", "avx2"),
        ("avx2 fma avx512f avx512bw avx512vl avx512dq avx512_vnni", "avx512"),
        ("avx2 fma avx512f avx512bw avx512vl avx512dq avx512_vnni avx512_bf16", "avx512-bf16"),
    ],
)
def test_the_fastest_library_that_the_cpu_runs_comes_first(monkeypatch, flags, best):
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    assert library.runnable_targets(frozenset(flags.split()))[0].name == best


def test_the_environment_can_choose_a_slower_library_but_not_one_that_the_cpu_lacks(monkeypatch):
    slowest = targets.targets()[-1]
    monkeypatch.setenv(library.KERNELS_VARIABLE, slowest.name)
    assert library.best_kernels(1).label == slowest.label
    monkeypatch.setenv(library.KERNELS_VARIABLE, "amx")
    with pytest.raises(StartError, match=f"HEADRACE_KERNELS is 'amx'.*{slowest.name}"):
        library.best_kernels(1)
