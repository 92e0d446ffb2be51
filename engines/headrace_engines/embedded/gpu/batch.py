"""Lays a pass's chunks out as flat arrays. Its loop is on every token's way."""

from array import array
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..runner import JUST_DRAWN, Chunk
from .kernels.layout import PADDING
from .staging import Array

NO_ADAPTER = -1


class Batch(NamedTuple):
    """All are int32. The first four have an entry for each row; see `Layout` for the rest."""

    tokens: Array
    """-1 - r stands for the token drawn from row r of the last pass's logits."""

    adapter_slots: Array
    positions: Array
    table_starts: Array
    kept_rows: Array
    """Those whose logits are wanted, in the order of the chunks."""

    tiles: Array
    tables: Array
    """Last, since in a graph it alone changes its size."""


class Batcher:
    def __init__(self, tile_tokens: int) -> None:
        self._tile_tokens = tile_tokens
        self._tables: dict[int, array[int]] = {}
        self._drawn_rows: dict[int, int] = {}

    def forget(self, sequence_id: int) -> None:
        self._tables.pop(sequence_id, None)

    def lay_out(
        self, chunks: Sequence[Chunk], slots: Mapping[str, int], decoded_rows: int, padding: int
    ) -> Batch:
        """`decoded_rows` counts the chunks of one token. Only such chunks may have padding."""
        # Four numbers a row: its token, its adapter's slot, its position, and its table's start.
        decoded: list[int] = []
        prefilled: list[Array] = []
        kept_rows: list[int] = []
        tiles: list[int] = []
        tables = array("i")
        next_row, drawn_rows = decoded_rows, {}
        for chunk in chunks:
            table = self._tables.get(chunk.sequence_id)
            if table is None:
                table = self._tables[chunk.sequence_id] = array("i", chunk.blocks)
            elif len(table) < len(chunk.blocks):
                table.extend(chunk.blocks[len(table) :])
            slot = slots[chunk.adapter] if chunk.adapter else NO_ADAPTER
            if len(chunk.token_ids) == 1:
                if (token := chunk.token_ids[0]) == JUST_DRAWN:
                    token = -1 - self._drawn_rows[chunk.sequence_id]
                if chunk.logit_count:
                    kept_rows.append(len(decoded) // 4)
                decoded += (token, slot, chunk.start, len(tables))
            else:
                prefilled.append(_rows_of(chunk, slot, len(tables)))
                end = next_row + len(chunk.token_ids)
                for first in range(next_row, end, self._tile_tokens):
                    tiles += (first, min(self._tile_tokens, end - first))
                kept_rows += range(end - chunk.logit_count, end)
                next_row = end
            drawn_rows[chunk.sequence_id] = len(kept_rows) - 1
            tables += table
        self._drawn_rows = drawn_rows
        decoded += (0, NO_ADAPTER, PADDING, 0) * padding
        kept_rows += [0] * padding
        rows = np.concatenate([np.array(decoded, np.int32).reshape(-1, 4).T, *prefilled], axis=1)
        return Batch._make(
            (
                *np.ascontiguousarray(rows),
                np.array(kept_rows, np.int32),
                np.array(tiles, np.int32).reshape(-1, 2),
                np.frombuffer(tables, np.int32),
            )
        )


def _rows_of(chunk: Chunk, slot: int, table_start: int) -> Array:
    rows = np.empty((4, len(chunk.token_ids)), np.int32)
    rows[0], rows[1], rows[3] = chunk.token_ids, slot, table_start
    rows[2] = np.arange(chunk.start, chunk.start + len(chunk.token_ids))
    return rows
