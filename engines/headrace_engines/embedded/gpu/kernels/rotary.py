"""From the merged projection to attention's inputs: head norms, RoPE, and the write to the cache.

A program takes one row, and one KV head with its query heads. Dimension d turns with d + DIM / 2,
so a head is held as two halves.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from ...runner import BLOCK_SIZE
from . import Twinned, padded
from .layout import PADDING, SLOTS, Layout, key_offset
from .rowwise import rms_norm


class Rotary(NamedTuple):
    turns: Tensor
    """[positions, head_dim] in fp32: the cosines, and then the sines."""

    query_norm: Tensor | None
    key_norm: Tensor | None
    epsilon: float


@triton.jit
def _turn_heads(
    source: tl.tensor,
    target: tl.tensor,
    turns: tl.tensor,
    norm: tl.tensor,
    stored: tl.tensor,
    EPSILON: tl.constexpr,
    HEADS: tl.constexpr,
    PADDED_HEADS: tl.constexpr,
    HALF: tl.constexpr,
    PADDED_HALF: tl.constexpr,
) -> None:
    pairs = tl.arange(0, PADDED_HALF)[None, :]
    heads = tl.arange(0, PADDED_HEADS)[:, None]
    at = heads * (2 * HALF) + pairs
    real = (heads < HEADS) & (pairs < HALF)
    low = tl.load(source + at, real, 0.0).to(tl.float32)
    high = tl.load(source + at + HALF, real, 0.0).to(tl.float32)
    if norm is not None:
        scale = tl.rsqrt(tl.sum(low * low + high * high, 1) / (2 * HALF) + EPSILON)[:, None]
        low *= scale * tl.load(norm + pairs, pairs < HALF, 0.0).to(tl.float32)
        high *= scale * tl.load(norm + pairs + HALF, pairs < HALF, 0.0).to(tl.float32)
    cos = tl.load(turns + pairs, pairs < HALF, 0.0)
    sin = tl.load(turns + pairs + HALF, pairs < HALF, 0.0)
    dtype = target.dtype.element_ty
    tl.store(target + at, (low * cos - high * sin).to(dtype), real & stored)
    tl.store(target + at + HALF, (high * cos + low * sin).to(dtype), real & stored)


@triton.jit
def _rotate_row(
    qkv: tl.tensor,
    queries: tl.tensor,
    cache: tl.tensor,
    positions: tl.tensor,
    table_starts: tl.tensor,
    tables: tl.tensor,
    turns: tl.tensor,
    query_norm: tl.tensor,
    key_norm: tl.tensor,
    EPSILON: tl.constexpr,
    KV_HEADS: tl.constexpr,
    GROUP: tl.constexpr,
    PADDED_GROUP: tl.constexpr,
    DIM: tl.constexpr,
    PADDED_DIM: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    kv_head = tl.program_id(1)
    position = tl.load(positions + row)
    real = position >= 0
    position = tl.maximum(position, 0)
    block = tl.load(tables + tl.load(table_starts + row) + position // SLOTS, real, 0)
    slot = cache + key_offset(block, position, kv_head, KV_HEADS, DIM)
    turns += position.to(tl.int64) * DIM

    qkv += row * ((GROUP + 2) * KV_HEADS * DIM)
    key = qkv + (GROUP * KV_HEADS + kv_head) * DIM
    dims = tl.arange(0, PADDED_DIM)
    value = tl.load(key + KV_HEADS * DIM + dims, dims < DIM)
    query = qkv + kv_head * (GROUP * DIM)
    out = queries + (row * KV_HEADS + kv_head) * (GROUP * DIM)
    _turn_heads(
        query, out, turns, query_norm, True, EPSILON, GROUP, PADDED_GROUP, DIM // 2, PADDED_DIM // 2
    )
    _turn_heads(key, slot, turns, key_norm, real, EPSILON, 1, 1, DIM // 2, PADDED_DIM // 2)
    tl.store(slot + KV_HEADS * SLOTS * DIM + dims, value, (dims < DIM) & real)


def _rotate_and_cache(qkv: Tensor, cache: Tensor, layout: Layout, rotary: Rotary) -> Tensor:
    """`qkv` is [rows, (heads + 2 * kv_heads) * head_dim]. Returns [rows, heads, head_dim]."""
    rows, width = qkv.shape
    _, _, kv_heads, _, dim = cache.shape
    group = width // (kv_heads * dim) - 2
    queries = qkv.new_empty((rows, group * kv_heads, dim))
    _rotate_row[rows, kv_heads](
        qkv,
        queries,
        cache,
        layout.positions,
        layout.table_starts,
        layout.tables,
        *rotary,
        KV_HEADS=kv_heads,
        GROUP=group,
        PADDED_GROUP=padded(group),
        DIM=dim,
        PADDED_DIM=padded(dim),
        num_warps=1 if group * dim <= 1024 else 4,
    )
    return queries


def _rotate_and_cache_twin(qkv: Tensor, cache: Tensor, layout: Layout, rotary: Rotary) -> Tensor:
    _, _, kv_heads, _, dim = cache.shape
    heads = qkv.view(len(qkv), -1, dim)
    cos, sin = rotary.turns[layout.positions.clamp(min=0), None].chunk(2, -1)

    def turned(part: Tensor, norm: Tensor | None) -> Tensor:
        normed = part.float() if norm is None else rms_norm(part, norm, rotary.epsilon)
        low, high = normed.chunk(2, -1)
        return torch.cat([low * cos - high * sin, high * cos + low * sin], -1).to(qkv.dtype)

    keys = turned(heads[:, -2 * kv_heads : -kv_heads], rotary.key_norm)
    real = layout.positions != PADDING
    at = layout.positions[real]
    blocks = layout.tables[layout.table_starts[real] + at // BLOCK_SIZE]
    cache[blocks, :, :, at % BLOCK_SIZE] = torch.stack([keys, heads[:, -kv_heads:]], 1)[real]
    return turned(heads[:, : -2 * kv_heads], rotary.query_norm)


rotate_and_cache = Twinned(_rotate_and_cache, _rotate_and_cache_twin)
