"""Paged attention.

A program takes one KV head and a tile of query lanes. A lane is a token and one of the query heads
that share that KV head, so keys are read once for all of them. It walks the context KEYS at a time
with a running softmax, in base 2.

In prefill a tile has many tokens. In decode it has one, and if such tiles are too few to fill the
GPU, the context is split among several programs, whose results a second kernel merges.
"""

import functools
import math
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from ...runner import BLOCK_SIZE
from . import Twinned, padded
from .layout import PADDING, SLOTS, Layout, key_offset

# Eight for each of an H100's multiprocessors.
_ENOUGH_PROGRAMS = 1056
_MOST_SPLITS = 32
# Finite, so that a lane that has seen no key yet computes no infinity minus infinity.
_NO_SCORE = tl.constexpr(-1e30)


class Tiling(NamedTuple):
    lanes: int
    keys: int
    warps: int
    stages: int


@functools.cache
def tiling(group: int, head_dim: int, element_bytes: int, *, prefill: bool) -> Tiling:
    """Each fits the 99 KB of shared memory that the smaller GPUs have."""
    if element_bytes == 4:
        chosen = Tiling(16, 16, 4, 2)
    elif head_dim > 128:
        chosen = Tiling(64, 32, 8, 2) if prefill else Tiling(16, 32, 4, 3)
    else:
        chosen = Tiling(128, 64, 8, 3) if prefill else Tiling(16, 64, 4, 3)
    return chosen._replace(lanes=max(chosen.lanes, padded(group)))


def tile_tokens(group: int, head_dim: int, dtype: torch.dtype) -> int:
    """The most that one of `Layout.tiles` may have."""
    return tiling(group, head_dim, dtype.itemsize, prefill=True).lanes // group


@triton.jit
def _attend_tile(
    queries: tl.tensor,
    cache: tl.tensor,
    positions: tl.tensor,
    table_starts: tl.tensor,
    tables: tl.tensor,
    tiles: tl.tensor,
    out: tl.tensor,
    log_totals: tl.tensor,
    SCALE: tl.constexpr,
    WINDOW: tl.constexpr,
    KV_HEADS: tl.constexpr,
    GROUP: tl.constexpr,
    DIM: tl.constexpr,
    PADDED_DIM: tl.constexpr,
    LANES: tl.constexpr,
    KEYS: tl.constexpr,
) -> None:
    """`tiles` is None in decode. `out` is [rows, heads, splits, DIM]."""
    kv_head = tl.program_id(0) % KV_HEADS
    # Later tiles have more keys, so they start first.
    tile = (tl.num_programs(0) - 1 - tl.program_id(0)) // KV_HEADS
    split = tl.program_id(1)
    splits = tl.num_programs(1)
    if tiles is None:
        first_row = tile
        tokens = 1
    else:
        first_row = tl.load(tiles + 2 * tile)
        tokens = tl.load(tiles + 2 * tile + 1)
    start = tl.load(positions + first_row)
    table = tables + tl.load(table_starts + first_row)

    lanes = tl.arange(0, LANES)
    dims = tl.arange(0, PADDED_DIM)
    real_dims = dims[None, :] < DIM
    token = lanes // GROUP
    live = token < tokens
    head = ((first_row + token).to(tl.int64) * KV_HEADS + kv_head) * GROUP + lanes % GROUP
    query = tl.load(queries + head[:, None] * DIM + dims[None, :], live[:, None] & real_dims, 0.0)

    begin = tl.maximum(start - WINDOW + 1, 0) // KEYS * KEYS if WINDOW else 0
    share = tl.cdiv(tl.cdiv(start + tokens - begin, splits), KEYS) * KEYS
    begin += split * share
    end = tl.minimum(begin + share, start + tokens)

    peak = tl.full([LANES], _NO_SCORE, tl.float32)
    total = tl.zeros([LANES], tl.float32)
    mixed = tl.zeros([LANES, PADDED_DIM], tl.float32)
    for first_key in range(begin, end, KEYS):
        at = first_key + tl.arange(0, KEYS)
        block = tl.load(table + at // SLOTS, at < end, 0)
        where = cache + key_offset(block, at, kv_head, KV_HEADS, DIM)[:, None] + dims[None, :]
        # Slots past the end hold what another sequence left, which may not even be finite.
        written = (at < end)[:, None] & real_dims
        keys = tl.load(where, written, 0.0)
        values = tl.load(where + KV_HEADS * SLOTS * DIM, written, 0.0)

        scores = tl.dot(query, tl.trans(keys), input_precision="ieee") * SCALE
        distance = (start + token)[:, None] - at[None, :]
        seen = distance >= 0
        if WINDOW:
            seen &= distance < WINDOW
        scores = tl.where(seen, scores, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights = tl.exp2(scores - new_peak[:, None])
        fade = tl.exp2(peak - new_peak)
        total = total * fade + tl.sum(weights, 1)
        mixed = tl.dot(
            weights.to(values.dtype), values, mixed * fade[:, None], input_precision="ieee"
        )
        peak = new_peak

    # It is at least 1 where any key was seen.
    total = tl.maximum(total, 1e-30)
    part = head * splits + split
    result = (mixed / total[:, None]).to(out.dtype.element_ty)
    tl.store(out + part[:, None] * DIM + dims[None, :], result, live[:, None] & real_dims)
    if log_totals is not None:
        tl.store(log_totals + part, peak + tl.log2(total), live)


@triton.jit(do_not_specialize=["splits"])
def _merge_splits(
    parts: tl.tensor,
    log_totals: tl.tensor,
    out: tl.tensor,
    splits: tl.tensor,
    MOST_SPLITS: tl.constexpr,
    DIM: tl.constexpr,
    PADDED_DIM: tl.constexpr,
) -> None:
    """A program for each head of each row."""
    head = tl.program_id(0)
    dims = tl.arange(0, PADDED_DIM)
    used = tl.arange(0, MOST_SPLITS) < splits
    part = head * splits + tl.arange(0, MOST_SPLITS)
    logs = tl.load(log_totals + part, used, float("-inf"))
    real = used[:, None] & (dims[None, :] < DIM)
    values = tl.load(parts + part[:, None] * DIM + dims[None, :], real, 0.0)
    weights = tl.exp2(logs - tl.max(logs, 0))
    merged = tl.sum(values * weights[:, None], 0) / tl.sum(weights, 0)
    tl.store(out + head * DIM + dims, merged.to(out.dtype.element_ty), dims < DIM)


def _attend(queries: Tensor, cache: Tensor, layout: Layout, window: int) -> Tensor:
    """`queries` and the result are [rows, heads, head_dim]. A window of 0 is none."""
    _, heads, dim = queries.shape
    kv_heads = cache.shape[2]
    out = torch.empty_like(queries)

    def run(tiles: Tensor | None, count: int, splits: int, to: Tensor, logs: Tensor | None) -> None:
        chosen = tiling(heads // kv_heads, dim, queries.itemsize, prefill=tiles is not None)
        _attend_tile[count * kv_heads, splits](
            queries,
            cache,
            layout.positions,
            layout.table_starts,
            layout.tables,
            tiles,
            to,
            logs,
            SCALE=math.log2(math.e) / math.sqrt(dim),
            WINDOW=window,
            KV_HEADS=kv_heads,
            GROUP=heads // kv_heads,
            DIM=dim,
            PADDED_DIM=padded(dim),
            LANES=chosen.lanes,
            KEYS=chosen.keys,
            num_warps=chosen.warps,
            num_stages=chosen.stages,
        )

    if len(layout.tiles):
        run(layout.tiles, len(layout.tiles), 1, out, None)
    if not (rows := layout.decoded_rows):
        return out
    # It cannot depend on the contexts' lengths, since a graph fixes it.
    splits = min(_ENOUGH_PROGRAMS // (rows * kv_heads), _MOST_SPLITS)
    if splits < 2:
        run(None, rows, 1, out, None)
        return out
    parts = queries.new_empty((rows, heads, splits, dim), dtype=torch.float32)
    log_totals = parts.new_empty((rows, heads, splits))
    run(None, rows, splits, parts, log_totals)
    _merge_splits[(rows * heads,)](parts, log_totals, out, splits, _MOST_SPLITS, dim, padded(dim))
    return out


def _attend_twin(queries: Tensor, cache: Tensor, layout: Layout, window: int) -> Tensor:
    out = torch.zeros_like(queries)
    real = layout.positions != PADDING
    for table_start in set(layout.table_starts[real].tolist()):
        rows = real & (layout.table_starts == table_start)
        positions = layout.positions[rows]
        at = torch.arange(int(positions.max()) + 1, device=cache.device)
        held = cache[layout.tables[table_start + at // BLOCK_SIZE], :, :, at % BLOCK_SIZE].float()
        keys, values = held.repeat_interleave(queries.shape[1] // cache.shape[2], 2).unbind(1)
        scores = torch.einsum("qhd,khd->hqk", queries[rows].float(), keys)
        distance = positions[:, None] - at
        scores[:, (distance < 0) | (distance >= (window or len(at)))] = -math.inf
        weights = (scores / math.sqrt(queries.shape[2])).softmax(-1)
        out[rows] = torch.einsum("hqk,khd->qhd", weights, values).to(out.dtype)
    return out


attend = Twinned(_attend, _attend_twin)
