"""Attention models: keys and values live in blocks, and sequences share forward passes.

transformers wants each layer's past as one [sequences, heads, positions, head_dim] tensor. A layer
gathers it from the blocks, padded on the left, when the model asks, so only one layer's copy
exists at a time. Window layers keep every position too, and the model's own mask narrows them.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from transformers.cache_utils import (
    DummyLayer,
    DynamicCache,
    DynamicLayer,
    DynamicSlidingWindowLayer,
)

from headrace_engines.embedded.general.model import CausalModel
from headrace_engines.embedded.runner import BLOCK_SIZE, Chunk

# Up to this length, padding costs less than a second pass over the weights.
FREELY_PADDED_TOKENS = 512


def is_pageable(cache: Any) -> bool:
    """Whether a cache holds nothing but a key and a value for each position."""
    plain = (DynamicLayer, DynamicSlidingWindowLayer, DummyLayer)
    return type(cache) is DynamicCache and all(type(layer) in plain for layer in cache.layers)


class SlotStore:
    """One layer's keys, or its values. Row slot * heads + head holds one vector."""

    def __init__(self, sample: torch.Tensor, slots: int) -> None:
        _, self._heads, _, head_dim = sample.shape
        # Left uninitialised, so that a page costs nothing until a sequence reaches it.
        self._rows = torch.empty(slots * self._heads, head_dim, dtype=sample.dtype)
        self.blocks = self._rows.view(torch.uint8).view(slots // BLOCK_SIZE, -1).numpy()
        """The same memory, as [block, bytes]."""

    def extend(self, slots: torch.Tensor, new: torch.Tensor) -> torch.Tensor:
        """Writes `new` to the last of slots [sequences, positions], and returns them all."""
        rows = slots[:, None, :] * self._heads + torch.arange(self._heads)[:, None]
        self._rows[rows[:, :, -new.shape[2] :]] = new
        return self._rows.index_select(0, rows.flatten()).view(*rows.shape, -1)


class PagedLayer(DynamicLayer):
    """What the model sees as one layer of its cache, during one pass."""

    def __init__(self, keys: SlotStore, values: SlotStore, slots: torch.Tensor, past: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._keys, self._values, self._slots, self._length = keys, values, slots, past

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, *args: Any, **kwargs: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        self._length = self._slots.shape[1]
        return (
            self._keys.extend(self._slots, key_states),
            self._values.extend(self._slots, value_states),
        )

    def get_seq_length(self) -> int:
        return self._length


class PagedPasses:
    def __init__(self, model: CausalModel, sample: Any, blocks: int) -> None:
        """`sample` is a cache that the model has filled. It gives each layer's shape."""
        self._model = model
        slots = blocks * BLOCK_SIZE
        # A layer that borrows another's keys and values has none of its own.
        self._stores = [
            (SlotStore(layer.keys, slots), SlotStore(layer.values, slots))
            if getattr(layer, "keys", None) is not None
            else None
            for layer in sample.layers
        ]
        self.caches = [store.blocks for stores in self._stores for store in stores or ()]

    def run(self, chunks: Sequence[Chunk]) -> list[torch.Tensor]:
        groups: defaultdict[tuple[int, int, int], list[int]] = defaultdict(list)
        for index, chunk in enumerate(chunks):
            groups[self._group_of(chunk)].append(index)
        logits: dict[int, torch.Tensor] = {}
        for indices in groups.values():
            logits.update(zip(indices, self._pass([chunks[i] for i in indices]), strict=True))
        return [logits[index] for index in range(len(chunks))]

    def forget(self, sequence_id: int) -> None:
        """All of a sequence's state is in its blocks, which the scheduler owns."""

    def _group_of(self, chunk: Chunk) -> tuple[int, int, int]:
        """Long pasts share a pass only within a factor of two, which bounds the padding."""
        size_class = (chunk.start // FREELY_PADDED_TOKENS).bit_length()
        past = size_class if self._model.allows_padding else chunk.start
        return len(chunk.token_ids), chunk.logit_count, past

    def _pass(self, chunks: list[Chunk]) -> torch.Tensor:
        starts = [chunk.start for chunk in chunks]
        past = max(starts)
        slots = torch.stack([_padded_slots(chunk, past) for chunk in chunks])
        cache: Any = DynamicCache()
        cache.layers = [
            PagedLayer(*stores, slots, past) if stores else DummyLayer()  # type: ignore[no-untyped-call]
            for stores in self._stores
        ]
        token_ids, media = [chunk.token_ids for chunk in chunks], [chunk.media for chunk in chunks]
        return self._model(token_ids, starts, cache, chunks[0].logit_count, media).logits


def _padded_slots(chunk: Chunk, past: int) -> torch.Tensor:
    # Padding repeats position 0. A mask only multiplies by zero, so a slot that was never
    # written could still bring in a NaN.
    positions = torch.arange(chunk.start - past, chunk.start + len(chunk.token_ids)).clamp(min=0)
    return torch.tensor(chunk.blocks)[positions // BLOCK_SIZE] * BLOCK_SIZE + positions % BLOCK_SIZE
