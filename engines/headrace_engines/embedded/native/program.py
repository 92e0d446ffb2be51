"""A forward pass as a list of kernel operations: built once, and run in one call.

It has two routes. A batch with adapters takes one that has their operations too, so that other
batches pay nothing for them.
"""

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ...contract.shards import tuned_head_bytes
from ..runner import BLOCK_SIZE
from . import abi
from .arena import Arena, Bytes, Floats
from .batch import FlatBatch
from .library import Kernels
from .rope import Rope
from .route import Pause, Route
from .weights import Packed

# An extra cache line, which keeps the rows of a tile out of each other's cache sets.
_ROW_GAP = 16
_MOST_MODULES_IN_SITE = 3
# For threads that share a long context. A step that would need more is not shared so.
_MOST_PARTS = 1 << 15
# It cannot follow max_model_len, since workers that differ in that exchange blocks.
_CENTRED_POSITIONS = 4096


@dataclass(frozen=True)
class Capacity:
    tokens: int
    positions: int
    blocks: int
    adapter_rank: int = 0


@dataclass(frozen=True)
class Heads:
    queries: int
    kv: int
    dim: int

    def block_bytes(self, element_bytes: int) -> int:
        """Of one layer."""
        return self.kv * tuned_head_bytes(self.dim, element_bytes) * BLOCK_SIZE


@dataclass(frozen=True)
class Site:
    """A matrix that adapters can change."""

    weights: Packed
    modules: Sequence[str]
    """The names of the layers that are packed in it."""


class Program:
    def __init__(self, kernels: Kernels, capacity: Capacity, rope: Rope, epsilon: float) -> None:
        self._kernels = kernels
        self._capacity = capacity
        self._rope = rope
        self._epsilon = epsilon
        self._arena = Arena()
        self._plain, self._adapted = Route(), Route()
        self._scratch: dict[int, Floats] = {}
        self._ungated: dict[int, Floats] = {}
        self._attention_scratch: dict[Heads, Floats] = {}
        self._kept_only = False
        self._vocab_size = 0
        self._cos = self._arena.floats(capacity.tokens, len(rope.frequencies))
        self._sin = self._arena.floats(capacity.tokens, len(rope.frequencies))
        # The factors of a site's layers lie side by side.
        self._low = self.buffer(_MOST_MODULES_IN_SITE * capacity.adapter_rank)
        self.sites: list[Site] = []
        self.caches: list[Bytes] = []
        """Of each attention layer: [block, bytes], the same on every instruction set."""

    def buffer(self, width: int) -> Floats:
        """A row for each token. The kernels rely on the padding behind it staying zero."""
        return self._arena.floats(self._capacity.tokens, abi.padded(width) + _ROW_GAP)[:, :width]

    def embed(self, table: Packed, vocab_size: int, out: Floats) -> None:
        self._vocab_size = vocab_size
        self._add(abi.Embed(table.matrix, _rows(out, table.matrix.depth)))

    def linear(
        self,
        weights: Packed,
        source: Floats,
        out: Floats,
        finish: abi.Finish = abi.Finish.store,
        norm: Floats | None = None,
        modules: Sequence[str] = (),
    ) -> None:
        """Adapters can change it if its `modules` are named."""
        whole = self._linear(weights, source, out, finish, norm)
        if not modules:
            self._add(whole)
            return
        self._plain.add(whole)
        if finish is abi.Finish.swiglu:
            # A delta belongs before the activation, which therefore becomes a step of its own.
            columns = weights.matrix.columns
            if columns not in self._ungated:
                self._ungated[columns] = self.buffer(columns)
            base = self._linear(weights, source, self._ungated[columns], abi.Finish.store, norm)
            after = [abi.Gate(base.out, whole.out, columns, self._kept_only)]
        else:
            base, after = whole, []
        depth = abi.padded(self._low.shape[1])
        low, scratch = _rows(self._low, depth), self._scratch_for(depth)
        adapt = abi.Adapt(ctypes.pointer(base), low, scratch, len(self.sites))
        self._adapted.add(base, adapt, *after)
        self.sites.append(Site(weights, modules))

    def attention(
        self,
        heads: Heads,
        element_bytes: int,
        qkv: Floats,
        out: Floats,
        window: int = 0,
        query_norm: Floats | None = None,
        key_norm: Floats | None = None,
        *,
        key_bias: Floats | None = None,
    ) -> None:
        blocks = self._capacity.blocks
        cache = self._arena.take(blocks * heads.block_bytes(element_bytes)).reshape(blocks, -1)
        self.caches.append(cache)
        queries, width = self._capacity.tokens * heads.queries, abi.ROW_HEADER + heads.dim
        if heads not in self._attention_scratch:
            self._attention_scratch[heads] = self._arena.floats(queries + _MOST_PARTS, width)
        scratch = self._attention_scratch[heads]
        centre = None
        if key_bias is not None and key_norm is None and element_bytes < 4:
            # A bias can dwarf the rest of a key, as in Qwen2, and would take most of its bits.
            centre = self._arena.floats(heads.kv, heads.dim)
            centre[:] = self._rope.mean_rotation(key_bias.reshape(centre.shape), _CENTRED_POSITIONS)
        self._add(
            abi.Attention(
                qkv=_rows(qkv, (heads.queries + 2 * heads.kv) * heads.dim),
                out=_rows(out, heads.queries * heads.dim),
                cos=_rows(self._cos, heads.dim // 2),
                sin=_rows(self._sin, heads.dim // 2),
                cache=cache.ctypes.data,
                query_norm=_address(query_norm),
                key_norm=_address(key_norm),
                key_centre=_address(centre),
                queries=_rows(scratch[:queries], width),
                parts=_rows(scratch[queries:], width),
                part_count=_MOST_PARTS,
                element_bytes=element_bytes,
                heads=heads.queries,
                kv_heads=heads.kv,
                head_dim=heads.dim,
                window=window,
                epsilon=self._epsilon,
            )
        )

    def keep_rows_with_logits(self, *buffers: Floats) -> None:
        """Moves those rows to the top of the buffers. Later linear layers see no others."""
        self._add(*(abi.Keep(_rows(buffer, 0)) for buffer in buffers))
        self._kept_only = True

    def pause(self, action: Callable[[FlatBatch, int], None]) -> None:
        """Calls Python with the batch and its rows in use. The buffers are ordinary arrays."""
        kept_only = self._kept_only
        self._add(
            lambda batch: action(batch, len(batch.kept_rows if kept_only else batch.token_ids))
        )

    def run(self, batch: FlatBatch) -> None:
        self._check(batch)
        self._turn_to(batch)
        (self._adapted if batch.native.segment_count else self._plain).run(self._kernels, batch)

    def _add(self, *steps: ctypes.Structure | Pause) -> None:
        self._plain.add(*steps)
        self._adapted.add(*steps)

    def _linear(
        self, weights: Packed, source: Floats, out: Floats, finish: abi.Finish, norm: Floats | None
    ) -> abi.Linear:
        depth, columns = weights.matrix.depth, weights.matrix.columns
        return abi.Linear(
            weights=weights.matrix,
            source=_rows(source, depth),
            out=_rows(out, columns // 2 if finish is abi.Finish.swiglu else columns),
            bias=_address(weights.bias),
            norm=_address(norm),
            scratch=self._scratch_for(depth),
            epsilon=self._epsilon,
            norm_width=weights.width,
            finish=finish,
            kept_only=self._kept_only,
        )

    def _scratch_for(self, depth: int) -> int:
        if depth not in self._scratch:
            self._scratch[depth] = self._arena.floats(self._capacity.tokens, depth + abi.PADDING)
        return self._scratch[depth].ctypes.data

    def _check(self, batch: FlatBatch) -> None:
        """The kernels check nothing, and an index out of range would corrupt memory."""
        capacity = self._capacity
        if (
            len(batch.token_ids) > capacity.tokens
            or max(batch.positions) >= capacity.positions
            or max(batch.blocks) >= capacity.blocks
            or (self._vocab_size and max(batch.token_ids) >= self._vocab_size)
        ):
            raise ValueError(f"the batch is outside the vocabulary or {capacity}")

    def _turn_to(self, batch: FlatBatch) -> None:
        # In fp32, as transformers has it: far into a context, more precision gives other angles.
        angles = np.array(batch.positions, np.float32)[:, None] * self._rope.frequencies
        np.multiply(np.cos(angles), self._rope.amplitude, out=self._cos[: len(angles)])
        np.multiply(np.sin(angles), self._rope.amplitude, out=self._sin[: len(angles)])


def _rows(buffer: Floats, least_width: int) -> abi.Rows:
    stride = buffer.strides[0] // buffer.itemsize
    if stride < least_width:
        raise ValueError(f"a buffer is {stride} wide where {least_width} is needed")
    return abi.Rows(buffer.ctypes.data, stride)


def _address(vector: Floats | None) -> int | None:
    return None if vector is None else vector.ctypes.data
