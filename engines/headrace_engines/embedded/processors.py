"""Logits processors. They depend on the tokens alone, so a resumed stream is the same."""

from array import array
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..contract import engine_pb2 as pb
from .draws import Edits, TokenIds

Processor = Callable[[Edits, list[int]], None]
"""Adds to the edits of the next row, given the prompt and all that has been generated."""


class _Tally:
    """Of a stream's tokens from a position on. A stream only grows, so each token is read once."""

    def __init__(self, start: int) -> None:
        self.token_ids, self.counts = array("q"), array("q")
        self._places: dict[int, int] = {}
        self._read = start

    def catch_up(self, tokens: list[int]) -> None:
        for token in tokens[self._read :]:
            place = self._places.setdefault(token, len(self.counts))
            if place == len(self.counts):
                self.token_ids.append(token)
                self.counts.append(0)
            self.counts[place] += 1
        self._read = len(tokens)


class RepetitionPenalty:
    """Scales the logits of all tokens seen so far, in the prompt too."""

    def __init__(self, penalty: float) -> None:
        self._penalty, self._seen = penalty, _Tally(0)

    def __call__(self, edits: Edits, tokens: list[int]) -> None:
        self._seen.catch_up(tokens)
        edits.scaled = np.array(self._seen.token_ids, np.int64), self._penalty


class OccurrencePenalty:
    """OpenAI's presence and frequency penalties, which count generated tokens only."""

    def __init__(self, presence: float, frequency: float, prompt_length: int) -> None:
        self._presence, self._frequency, self._seen = presence, frequency, _Tally(prompt_length)

    def __call__(self, edits: Edits, tokens: list[int]) -> None:
        self._seen.catch_up(tokens)
        if self._seen.counts:
            penalties = self._presence + self._frequency * np.array(self._seen.counts)
            _add(edits, np.array(self._seen.token_ids, np.int64), -penalties.astype(np.float32))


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
