"""Starts forward passes: by replaying a graph if the pass only decodes, and else call by call."""

import bisect
import functools
from collections.abc import Sequence

import numpy as np
from torch import Tensor

from ..runner import Chunk, Progress
from .batch import Batch, Batcher
from .device import Action, HostDevice
from .kernels.layout import Layout
from .llama import Llama, Pass
from .staging import ALIGNMENT, Staging

# A larger pass takes the device so long that launching it call by call costs nothing.
_MOST_GRAPH_ROWS = 512


def graph_sizes(most_rows: int) -> list[int]:
    most = min(most_rows, _MOST_GRAPH_ROWS)
    sizes = (1, 2, 4, *range(8, 64, 8), *range(64, 256, 16), *range(256, most, 32))
    return [*(size for size in sizes if size < most), most]


class Passes:
    def __init__(
        self,
        model: Llama,
        device: HostDevice,
        batcher: Batcher,
        drawn: Tensor,
        most_rows: int,
        most_table_entries: int,
    ) -> None:
        self._model = model
        self._device = device
        self._batcher = batcher
        self._drawn = drawn
        self._most_table_entries = most_table_entries
        # A row has at most seven numbers: its own four, one as a kept row, and two as a tile.
        size = 4 * (7 * most_rows + most_table_entries) + len(Batch._fields) * ALIGNMENT
        self._staging = Staging(device, size)
        self._sizes: list[int] = []
        self._graphs: dict[tuple[int, bool], Action] = {}

    def capture(self, sizes: Sequence[int], vocab_size: int, progress: Progress) -> None:
        self._logits = self._model.cache.new_empty((sizes[-1], vocab_size))
        # The largest comes first, so that the others fit in the memory that it took.
        for done, size in enumerate(reversed(sizes)):
            progress("capturing graphs", done / len(sizes))
            batch = self._batcher.lay_out([], {}, 0, size)
            self._staging.send(batch)
            batch = batch._replace(tables=np.empty(self._most_table_entries, np.int32))
            for adapted in (False, True) if self._model.adapters else (False,):
                work = self._on_device(batch, size, adapted)._replace(kept_rows=None)
                decode = functools.partial(self._decode, work)
                self._graphs[size, adapted] = self._device.capture(decode)
        self._sizes = list(sizes)

    def launch(self, chunks: Sequence[Chunk]) -> Tensor:
        """The logits, perhaps with more rows after them. The next pass may overwrite them."""
        adapters = self._model.adapters
        digests = {chunk.adapter for chunk in chunks} - {""} if adapters else ()
        slots = adapters.place(digests) if adapters else {}
        single = [chunk.logit_count for chunk in chunks if len(chunk.token_ids) == 1]
        fitting = bisect.bisect_left(self._sizes, len(chunks))
        if sum(single) == len(chunks) and fitting < len(self._sizes):
            size = self._sizes[fitting]
            self._staging.send(
                self._batcher.lay_out(chunks, slots, len(chunks), size - len(chunks))
            )
            self._graphs[size, bool(digests)]()
            return self._logits
        batch = self._batcher.lay_out(chunks, slots, len(single), 0)
        self._staging.send(batch)
        return self._model.logits(self._on_device(batch, len(single), bool(digests)))

    def _decode(self, work: Pass) -> None:
        self._logits[: len(work.tokens)].copy_(self._model.logits(work))

    def _on_device(self, batch: Batch, decoded_rows: int, adapted: bool) -> Pass:
        tokens, slots, positions, starts, kept_rows, tiles, tables = self._staging.places(batch)
        layout = Layout(positions, starts, tiles, tables, decoded_rows)
        return Pass(tokens, self._drawn, layout, kept_rows, slots if adapted else None)
