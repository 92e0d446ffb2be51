"""Guesses from a smaller model. It draws with the stream's seed, and goes on while it is sure."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from ..draws import Draw
from ..runner import Chunk, Logits, Runner
from ..sampling import draw_rows
from .draft_cache import DraftCache
from .guesser import Asked, Reserve
from .pace import Mean, Pace, RowCost

_CONFIDENCE_BINS = 5
# Reading a sequence's past must pay within this many tokens, as its answer may end early.
_HORIZON_TOKENS = 128
# While the draft does not pay, this share of the time goes to seeing whether it would.
_TRIAL_SHARE = 0.01
_TRIAL_STEPS = 16
_MOST_TRIAL_S = 10.0


@dataclass
class _Guessed:
    position: int
    tokens: list[int] = field(default_factory=list)
    bins: list[int] = field(default_factory=list)
    chance: float = 1
    paying: int = 0
    """How many of the tokens are worth checking."""


class Draft:
    def __init__(
        self, runner: Runner, vocab_size: int, max_batch_tokens: int, clock: Callable[[], float]
    ) -> None:
        self._runner, self._clock = runner, clock
        self._vocab_size, self._max_batch_tokens = vocab_size, max_batch_tokens
        self._cache = DraftCache(runner.facts.vocab_size)
        self._guessed: dict[int, _Guessed] = {}
        # That a guess is right: any, and one to which the draft gave each probability.
        self._chance = Mean(0.8, 0.02)
        self._chances = [Mean((n + 1.5) / 6, 0.05) for n in range(_CONFIDENCE_BINS)]
        self._row, self._guess_s = RowCost(), Mean(0, 0.2)
        self._trial_s = 0.0

    def guess(self, asked: list[Asked], pace: Pace, reserve: Reserve) -> list[list[int]]:
        for each in asked:
            self._learn(each)
        saving_s = pace.saving_s(self._chance.value) - self._guess_s.value
        chosen = [each for each in asked if each.most and self._repays(each, saving_s)]
        began = self._clock()
        if not chosen and pace.saving_s(1) > 0:
            earned_s = _TRIAL_SHARE * pace.token_s * len(asked)
            self._trial_s = min(self._trial_s + earned_s, _MOST_TRIAL_S)
            self._draft([each for each in asked[-1:] if self._may_try(each)], pace, reserve)
            self._trial_s -= self._clock() - began
        else:
            self._draft(chosen, pace, reserve)
        found = (self._guessed.get(each.sequence.id) for each in asked)
        return [guessed.tokens[: guessed.paying] if guessed else [] for guessed in found]

    def forget(self, sequence_id: int) -> None:
        self._cache.forget(sequence_id)
        self._guessed.pop(sequence_id, None)

    def _learn(self, asked: Asked) -> None:
        if guessed := self._guessed.pop(asked.sequence.id, None):
            drawn = asked.sequence.tokens[guessed.position :]
            for guess, confidence, token in zip(guessed.tokens, guessed.bins, drawn, strict=False):
                self._chance.add(guess == token)
                self._chances[confidence].add(guess == token)
                if guess != token:
                    break

    def _reading_s(self, asked: Asked) -> float:
        return (self._cache.unread(asked.sequence) - 1) * self._row.seconds

    def _repays(self, asked: Asked, saving_s: float) -> bool:
        if not self._guess_s.value:  # Nothing has been measured yet.
            return saving_s > 0
        return saving_s * min(asked.tokens_left, _HORIZON_TOKENS) > self._reading_s(asked)

    def _may_try(self, asked: Asked) -> bool:
        steps = 1 if self._cache.unread(asked.sequence) <= 2 else _TRIAL_STEPS
        return self._trial_s > self._reading_s(asked) + steps * self._guess_s.value

    def _draft(self, going: list[Asked], pace: Pace, reserve: Reserve) -> None:
        if not going:
            return
        # The last tokens of all of them fit in one pass. What comes before is read a pass each
        # step, as a prompt is, so that no step is long.
        share = min(self._max_batch_tokens // len(going), 4)
        if behind := next((s for s, *_ in going if self._cache.unread(s) > share), None):
            most = min(self._cache.unread(behind) - 1, self._max_batch_tokens)
            self._forward([self._cache.read_on(behind, most)])
        going = [each for each in going if self._cache.unread(each.sequence) <= share]
        for sequence, *_ in going:
            self._guessed[sequence.id] = _Guessed(len(sequence.tokens))
        chunks = [self._cache.read_on(each.sequence, share) for each in going]
        while chunks:
            began = self._clock()
            rows = self._forward(chunks)[:, : self._vocab_size]
            going = [
                each
                for index, each in enumerate(going)
                if self._take(each, rows[index : index + 1], pace, reserve)
            ]
            self._guess_s.add((self._clock() - began) / len(chunks))
            chunks = [self._next_chunk(each) for each in going]

    def _take(self, asked: Asked, row: Logits, pace: Pace, reserve: Reserve) -> bool:
        """Draws one guess. True if another would pay."""
        guessed = self._guessed[asked.sequence.id]
        count = len(guessed.tokens) + 1
        drawn = draw_rows(row, [Draw(asked.sampler, guessed.position + count - 1, top_logprobs=0)])
        if (token := drawn.tokens[0]) is None:
            return False
        confidence = int(math.exp(drawn.logprobs[0].logprob) * 0.999 * _CONFIDENCE_BINS)
        guessed.tokens.append(token)
        guessed.bins.append(confidence)
        guessed.chance *= self._chances[confidence].value
        if count > asked.most or pace.saving_s(guessed.chance) <= 0:
            return False
        guessed.paying = reserve(asked.sequence, count)
        next_saving_s = pace.saving_s(guessed.chance * self._chance.value)
        return count == guessed.paying < asked.most and next_saving_s > self._guess_s.value

    def _next_chunk(self, asked: Asked) -> Chunk:
        guessed = self._guessed[asked.sequence.id]
        position = guessed.position + len(guessed.tokens) - 1
        return self._cache.chunk(asked.sequence, guessed.tokens[-1:], position)

    def _forward(self, chunks: list[Chunk]) -> Logits:
        began = self._clock()
        logits = self._runner.forward(chunks)
        self._row.note(sum(len(chunk.token_ids) for chunk in chunks), self._clock() - began)
        return logits
