"""Recurrent and hybrid models: each sequence keeps the model's own cache, and runs alone."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from headrace_engines.embedded.general.model import CausalModel
from headrace_engines.embedded.runner import Chunk


@dataclass
class _State:
    token_ids: list[int] = field(default_factory=list)
    cache: Any = None


class UnpagedPasses:
    def __init__(self, model: CausalModel) -> None:
        self._model = model
        self._states: dict[int, _State] = {}

    def run(self, chunks: Sequence[Chunk]) -> list[torch.Tensor]:
        return [self._pass(chunk) for chunk in chunks]

    def forget(self, sequence_id: int) -> None:
        self._states.pop(sequence_id, None)

    def _pass(self, chunk: Chunk) -> torch.Tensor:
        if chunk.start == 0:
            self._states[chunk.sequence_id] = _State()
        state = self._states[chunk.sequence_id]
        state.token_ids += chunk.token_ids
        if len(chunk.token_ids) > 1 and not self._model.resumes_prefill:
            state.cache = None
        # Without a cache, which some families never have, the whole sequence is read again.
        start = 0 if state.cache is None else chunk.start
        tokens = state.token_ids[start:]
        output = self._model([tokens], [start], state.cache, chunk.logit_count, [chunk.media])
        state.cache = output.cache
        return output.logits[0]
