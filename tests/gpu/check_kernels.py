"""The forward pass's kernels against their twins: on the GPU, or in Triton's interpreter."""

import itertools
from typing import NamedTuple

import pytest
import torch

from headrace_engines.embedded.gpu import rehearsing
from headrace_engines.embedded.gpu.batch import Batcher
from headrace_engines.embedded.gpu.kernels import attention
from headrace_engines.embedded.gpu.kernels.layout import Layout
from headrace_engines.embedded.gpu.kernels.rotary import Rotary, rotate_and_cache
from headrace_engines.embedded.gpu.kernels.rowwise import add_and_norm, embed, swiglu
from headrace_engines.embedded.runner import BLOCK_SIZE, Chunk

# The interpreter cannot multiply bfloat16, and float16 takes the same tiles.
NARROW = torch.float16 if rehearsing() else torch.bfloat16
TOLERANCES = {torch.float32: 5e-5, torch.float16: 2e-3, torch.bfloat16: 1.5e-2}
LONG = 150 if rehearsing() else 3000


class Heads(NamedTuple):
    queries: int
    kv: int
    dim: int
    dtype: torch.dtype
    window: int = 0


HEADS = {
    "llama": Heads(8, 2, 128, NARROW) if rehearsing() else Heads(32, 8, 128, NARROW),
    "group of 3": Heads(3, 1, 64, torch.float16),
    "window": Heads(7, 1, 80, NARROW, window=37),
    "wide": Heads(1, 1, 256, NARROW),
    "one KV head": Heads(24, 1, 16, torch.float32, window=20),
}
each_kind_of_heads = pytest.mark.parametrize("heads", HEADS.values(), ids=HEADS)


def assert_close(actual, expected):
    """Row by row, so that one wrong row cannot hide among many. NaN never passes."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    error = (actual.double() - expected.double()).norm(dim=-1)
    assert (error <= TOLERANCES[actual.dtype] * expected.double().norm(dim=-1)).all()


def paged(heads, spans, device, padding=0):
    """Chunks of these starts and lengths in scattered blocks. Every other slot holds NaN."""
    needs = [-(-(start + count) // BLOCK_SIZE) for start, count in spans]
    free = iter(torch.randperm(sum(needs) + 3).tolist())
    cache = torch.full((sum(needs) + 3, 2, heads.kv, BLOCK_SIZE, heads.dim), torch.nan)
    chunks = []
    for index, ((start, count), need) in enumerate(zip(spans, needs, strict=True)):
        blocks, at = torch.tensor(list(itertools.islice(free, need))), torch.arange(start + count)
        held = torch.randn(len(at), 2, heads.kv, heads.dim)
        cache[blocks[at // BLOCK_SIZE], :, :, at % BLOCK_SIZE] = held
        chunks.append(Chunk(index, [0] * count, start, blocks.tolist(), 1))
    batcher = Batcher(attention.tile_tokens(heads.queries // heads.kv, heads.dim, heads.dtype))
    decoded = sum(count == 1 for _, count in spans)
    batch = batcher.lay_out(chunks, {}, decoded, padding)
    fields = (batch.positions, batch.table_starts, batch.tiles, batch.tables)
    layout = Layout(*(torch.tensor(field, device=device) for field in fields), decoded + padding)
    return cache.to(device, heads.dtype), layout


def assert_attends_like_the_twin(heads, cache, layout):
    shape = (len(layout.positions), heads.queries, heads.dim)
    arguments = (torch.randn(shape).to(cache) * 2, cache, layout, heads.window)
    assert_close(attention.attend.kernel(*arguments), attention.attend.twin(*arguments))


@pytest.fixture
def few_splits(monkeypatch):
    """The interpreter runs one program at a time, and slowly."""
    if rehearsing():
        monkeypatch.setattr(attention, "_MOST_SPLITS", 4)


@each_kind_of_heads
def test_attention_serves_prompts_their_later_chunks_and_decodes_in_one_batch(
    heads, device, few_splits
):
    prompt = 5 if heads.dtype == torch.float32 and rehearsing() else LONG // 3
    spans = [(0, prompt), (LONG, 1), (LONG - 25, 3), (0, 1)]
    assert_attends_like_the_twin(heads, *paged(heads, spans, device))


@each_kind_of_heads
def test_attention_decodes_without_splits_when_streams_are_many(heads, device, monkeypatch):
    monkeypatch.setattr(attention, "_ENOUGH_PROGRAMS", 1)
    spans = [(start, 1) for start in (0, 15, 16, 63, 64, LONG)]
    assert_attends_like_the_twin(heads, *paged(heads, spans, device, padding=1))


def test_padding_beside_a_context_with_the_most_splits_gives_zeros(device):
    heads = HEADS["group of 3"]
    assert_attends_like_the_twin(heads, *paged(heads, [(LONG, 1)], device, padding=1))


@each_kind_of_heads
def test_rotation_writes_each_rows_slot_and_no_other(heads, device):
    normed = heads.window > 0
    norms = [torch.randn(heads.dim).to(device, heads.dtype) if normed else None for _ in range(2)]
    rotary = Rotary(torch.randn(40, heads.dim, device=device), *norms, 1e-5)
    for spans, padding in [([(14, 4), (31, 1)], 0), ([(16, 1)], 2)]:
        cache, layout = paged(heads, spans, device, padding)
        cache.normal_()
        twins_cache = cache.clone()
        width = (heads.queries + 2 * heads.kv) * heads.dim
        qkv = torch.randn(len(layout.positions), width).to(cache)
        queries = rotate_and_cache.kernel(qkv, cache, layout, rotary)
        assert_close(queries, rotate_and_cache.twin(qkv, twins_cache, layout, rotary))
        assert_close(cache, twins_cache)


@pytest.mark.skipif(rehearsing(), reason="it takes 5 GB")
def test_blocks_are_found_beyond_two_billion_elements(device):
    heads = HEADS["llama"]
    few, layout = paged(heads, [(100, 1), (0, 40)], device)
    skipped = 2**31 // few[0].numel()
    cache = few.new_zeros((skipped + len(few), *few.shape[1:]))
    cache[skipped:] = few
    far = layout._replace(tables=layout.tables + skipped)
    rotary = Rotary(torch.randn(128, heads.dim, device=device), None, None, 1e-5)
    qkv = torch.randn(41, (heads.queries + 2 * heads.kv) * heads.dim).to(cache)
    near_queries = rotate_and_cache.kernel(qkv, few, layout, rotary)
    far_queries = rotate_and_cache.kernel(qkv, cache, far, rotary)
    expected = attention.attend.kernel(near_queries, few, layout, 0)
    assert torch.equal(attention.attend.kernel(far_queries, cache, far, 0), expected)


each_width = pytest.mark.parametrize(
    ("width", "dtype"), [(4096, torch.bfloat16), (1100, torch.float16), (72, torch.float32)]
)


@each_width
def test_the_residual_is_added_and_normed(width, dtype, device):
    change, residual = (torch.randn(3, width).to(device, dtype) for _ in range(2))
    arguments = (change, residual, torch.randn(width).to(change), 0.1)
    results = zip(add_and_norm.kernel(*arguments), add_and_norm.twin(*arguments), strict=True)
    for actual, expected in results:
        assert_close(actual, expected)


@each_width
def test_swiglu_stays_finite_for_large_gates(width, dtype, device):
    gate_up = torch.randn(3, 2 * width).to(device, dtype)
    gate_up[0, :2] = torch.tensor([-200, 200])
    assert_close(swiglu.kernel(gate_up), swiglu.twin(gate_up))


@each_width
def test_embedding_takes_drawn_tokens_and_leaves_other_ranks_theirs(width, dtype, device):
    table = torch.randn(10, width).to(device, dtype)
    tokens = torch.tensor([20, 29, 19, 30, -1, -2, -3], dtype=torch.int32, device=device)
    drawn = torch.tensor([25, -1, 21], dtype=torch.int32, device=device)
    held = torch.tensor([1, 1, 0, 0, 1, 0, 1])[:, None].to(table)
    for operation in (embed.kernel, embed.twin):
        assert torch.equal(operation(table, 20, tokens, drawn), table[[0, 9, 0, 0, 5, 0, 1]] * held)
