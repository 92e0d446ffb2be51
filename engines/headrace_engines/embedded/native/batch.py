"""Lays a step's chunks out as the flat arrays that the kernels index by."""

import itertools
from array import array
from collections.abc import Mapping, Sequence
from ctypes import Array
from operator import attrgetter

import numpy as np

from ..runner import BLOCK_SIZE, Chunk
from . import abi

# With any number of heads, their queries fill whole tiles.
_SPAN_TOKENS = 6


class FlatBatch:
    def __init__(
        self, chunks: Sequence[Chunk], adapters: Mapping[str, "Array[abi.Factors]"] | None = None
    ) -> None:
        """Neighbours with the same adapter share one pass over its weights."""
        # Unsigned, so that a negative index fails here.
        self.token_ids, self.positions, self.blocks = array("I"), array("I"), array("I")
        self._spans, self.kept_rows = array("I"), array("I")
        segments = []
        for adapter, neighbours in itertools.groupby(chunks, attrgetter("adapter")):
            row, kept_row = len(self.token_ids), len(self.kept_rows)
            for chunk in neighbours:
                self._add(chunk)
            if adapter:
                tokens, kept = len(self.token_ids) - row, len(self.kept_rows) - kept_row
                sites = (adapters or {})[adapter]
                segments.append(abi.Segment(sites, row, tokens, kept_row, kept))
        arrays = (self.token_ids, self._spans, self.blocks, self.kept_rows)
        self.native = abi.Batch(
            *(values.buffer_info()[0] for values in arrays),
            len(self.token_ids),
            len(self._spans) // 4,
            len(self.kept_rows),
        )
        if segments:
            self.native.segment_count = len(segments)
            self.native.segments = (abi.Segment * len(segments))(*segments)

    def narrow_to(self, vocabulary: range) -> None:
        """Token ids come to count from its start, and the rows of other tokens are noted."""
        ids = np.frombuffer(self.token_ids, np.uint32)
        self.foreign_rows = np.flatnonzero((ids < vocabulary.start) | (ids >= vocabulary.stop))
        ids -= vocabulary.start
        ids[self.foreign_rows] = 0

    def _add(self, chunk: Chunk) -> None:
        row, table, count = len(self.token_ids), len(self.blocks), len(chunk.token_ids)
        position, end = chunk.start, chunk.start + count
        if end > len(chunk.blocks) * BLOCK_SIZE or chunk.logit_count > count:
            raise ValueError("a chunk reaches past its blocks or its tokens")
        self.token_ids.extend(chunk.token_ids)
        self.positions.extend(range(position, end))
        self.blocks.extend(chunk.blocks)
        self.kept_rows.extend(range(row + count - chunk.logit_count, row + count))
        for done in range(0, count, _SPAN_TOKENS):
            self._spans.extend(
                (row + done, min(_SPAN_TOKENS, count - done), position + done, table)
            )
