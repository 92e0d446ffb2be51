"""Logits processors. They depend on the tokens alone, so a resumed stream is the same."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..contract import engine_pb2 as pb
from .draws import Edits, TokenIds

Processor = Callable[[Edits, list[int]], None]
"""Adds to the edits of the next row, given the prompt and all that has been generated."""


@dataclass(frozen=True)
class RepetitionPenalty:
    """Scales the logits of all tokens seen so far, in the prompt too."""

    penalty: float

    def __call__(self, edits: Edits, tokens: list[int]) -> None:
        edits.scaled = np.fromiter(set(tokens), np.int64), self.penalty


@dataclass(frozen=True)
class OccurrencePenalty:
    """OpenAI's presence and frequency penalties, which count generated tokens only."""

    presence: float
    frequency: float
    prompt_length: int

    def __call__(self, edits: Edits, tokens: list[int]) -> None:
        if generated := tokens[self.prompt_length :]:
            seen, counts = np.unique(generated, return_counts=True)
            _add(edits, seen, -(self.presence + self.frequency * counts).astype(np.float32))


@dataclass(frozen=True)
class LogitBias:
    token_ids: TokenIds
    amounts: NDArray[np.float32]

    def __call__(self, edits: Edits, tokens: list[int]) -> None:
        _add(edits, self.token_ids, self.amounts)


@dataclass(frozen=True)
class MinimumLength:
    stop_token_ids: TokenIds
    total_length: int

    def __call__(self, edits: Edits, tokens: list[int]) -> None:
        if len(tokens) < self.total_length:
            _add(edits, self.stop_token_ids, np.full(len(self.stop_token_ids), -np.inf, np.float32))


def processors_for(
    sampling: pb.Sampling, prompt_length: int, grammar: Processor | None = None
) -> tuple[Processor, ...]:
    processors: list[Processor] = []
    if sampling.repetition_penalty != 1:
        processors.append(RepetitionPenalty(sampling.repetition_penalty))
    if sampling.presence_penalty or sampling.frequency_penalty:
        processors.append(
            OccurrencePenalty(sampling.presence_penalty, sampling.frequency_penalty, prompt_length)
        )
    if sampling.logit_bias:
        token_ids, amounts = zip(*sampling.logit_bias.items(), strict=True)
        processors.append(LogitBias(np.array(token_ids, np.int64), np.array(amounts, np.float32)))
    if grammar:
        # It keeps to min_tokens itself, as only it knows when a stream cannot go on.
        processors.append(grammar)
    elif sampling.min_tokens and sampling.stop_token_ids:
        stops = np.fromiter(set(sampling.stop_token_ids), np.int64)
        processors.append(MinimumLength(stops, prompt_length + sampling.min_tokens))
    return tuple(processors)


def _add(edits: Edits, token_ids: TokenIds, amounts: NDArray[np.float32]) -> None:
    if edits.added:
        token_ids, places = np.unique(np.append(edits.added[0], token_ids), return_inverse=True)
        amounts = np.bincount(places, np.append(edits.added[1], amounts)).astype(np.float32)
    edits.added = token_ids, amounts
