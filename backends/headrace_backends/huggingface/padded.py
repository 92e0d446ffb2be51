"""Runs any model on sequences, with those of like length together so that little is padding."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import torch

from .checkpoint import Checkpoint
from .texts import Tokens

# The padding that costs about as much as a further pass would.
_PASS_TOKENS = {"cpu": 64, "cuda": 2048}


class Padded:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        self._padding_id = getattr(checkpoint.config, "pad_token_id", None) or 0

    def run(self, sequences: Sequence[Tokens]) -> list[Any]:
        """For each, a classifier's logits or else its tokens' states, in float32 on the CPU."""
        checkpoint, results = self._checkpoint, {}
        lengths = [len(each.ids) for each in sequences]
        for group in by_length(lengths, _PASS_TOKENS[checkpoint.model.device.type]):
            rows = [sequences[at] for at in group]
            features = {
                "input_ids": _padded([each.ids for each in rows], self._padding_id),
                "attention_mask": _padded([[1] * len(each.ids) for each in rows], 0),
            }
            if any(each.types for each in rows):
                types = [each.types or [0] * len(each.ids) for each in rows]
                features["token_type_ids"] = _padded(types, 0)
            result = checkpoint.run(features)
            whole = result.logits if checkpoint.classifies else result.last_hidden_state
            for at, row in zip(group, whole.cpu().float()):
                results[at] = row if checkpoint.classifies else row[: lengths[at]]
        return [results[at] for at in range(len(sequences))]


def by_length(lengths: Sequence[int], most_padding: int) -> Iterator[list[int]]:
    """Groups of places in `lengths`."""
    group: list[int] = []
    padding = 0
    for at in sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True):
        padding += lengths[group[0]] - lengths[at] if group else 0
        if padding > most_padding:
            yield group
            group, padding = [], 0
        group.append(at)
    yield group


def _padded(rows: list[list[int]], filler: int) -> Any:
    """On the right, where it moves no token's position. The first row is the longest."""
    return torch.tensor([row + [filler] * (len(rows[0]) - len(row)) for row in rows])
