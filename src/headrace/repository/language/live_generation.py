"""An LLM's answer under way: one of the fleet's streams for each choice."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from headrace.core.generation import (
    Delta,
    FinishReason,
    GenerateRequest,
    LiveChoice,
    Logprob,
    TokenLogprobs,
    Usage,
)
from headrace.fleet.scheduler import FleetScheduler
from headrace.fleet.stream import TokenStream
from headrace.text.answer import Answer
from headrace.text.codec import TextCodec
from headrace_engines.contract import engine_pb2


class LiveGeneration:
    def __init__(
        self,
        request: GenerateRequest,
        streams: Sequence[TokenStream],
        answers: Sequence[Answer],
        codec: TextCodec,
        scheduler: FleetScheduler,
    ) -> None:
        kind = _Choice if request.top_logprobs is None else _ScoredChoice
        if request.sampling.max_tokens == 0:
            kind = _EmptyChoice
        self.choices = [
            kind(stream, answer, codec.spell, scheduler)
            for stream, answer in zip(streams, answers, strict=True)
        ]
        self.arrived_at = streams[0].arrived_at
        self._request = request
        self._streams = streams
        self._answers = answers
        self._codec = codec

    @property
    def finish_reason(self) -> FinishReason | None:
        """The first choice's, once all have one."""
        reasons = [choice.finish_reason for choice in self.choices]
        return reasons[0] if all(reasons) else None

    @property
    def worker(self) -> str:
        return next((stream.author.name for stream in self._streams if stream.author), "")

    @property
    def prompt_tokens(self) -> int:
        return self._streams[0].prompt_tokens

    @property
    def usage(self) -> Usage:
        return Usage(
            self.prompt_tokens,
            self._streams[0].cached_tokens,
            sum(answer.token_count for answer in self._answers),
            sum(answer.reasoning_tokens for answer in self._answers),
        )

    def tell(self, on_delta: Callable[[int, Delta], None]) -> None:
        """Of each delta that is read, with the number of its choice."""
        for number, choice in enumerate(self.choices):
            choice.on_delta = partial(on_delta, number)

    def prompt_text(self) -> str:
        if isinstance(self._request.prompt, str):
            return self._request.prompt
        return self._codec.decode(self._streams[0].submit.prompt_token_ids)

    def prompt_logprobs(self) -> Sequence[TokenLogprobs]:
        if self._request.prompt_top_logprobs is None:
            return ()
        stream = self._streams[0]
        scores = [engine_pb2.TokenLogprobs(logprob=math.nan), *stream.prompt_logprobs]
        return _spelt(stream.submit.prompt_token_ids, scores, self._codec.spell)


class _Choice(LiveChoice):
    __slots__ = ("_answer", "_scheduler", "_spell", "_stream", "finish_reason", "on_delta")

    def __init__(
        self,
        stream: TokenStream,
        answer: Answer,
        spell: Callable[[int], bytes],
        scheduler: FleetScheduler,
    ) -> None:
        self.finish_reason: FinishReason | None = None
        self.on_delta: Callable[[Delta], None] | None = None
        self._stream = stream
        self._answer = answer
        self._spell = spell
        self._scheduler = scheduler

    @property
    def token_count(self) -> int:
        return self._answer.token_count

    async def read(self) -> Delta:
        if not self._answer.has_more:
            await self._stream.wait_for_news()
        return self.read_now()

    def watch(self, on_news: Callable[[], object]) -> None:
        if self._answer.has_more:
            on_news()
        else:
            self._stream.watch(on_news)

    def read_now(self) -> Delta:
        answer = self._answer
        token_ids, ending = ([], None) if answer.has_more else self._stream.read_now()
        delta = answer.extend(token_ids, ending)
        if delta.finish_reason is not None:
            self._finish(delta.finish_reason)
        if self.on_delta is not None:
            self.on_delta(delta)
        return delta

    def _finish(self, reason: FinishReason) -> None:
        self.finish_reason = reason
        # The engine knows nothing of stop strings, and must not wait for a slow client.
        self._scheduler.release(self._stream)


class _ScoredChoice(_Choice):
    """Every token that counts in the usage has its logprobs, whether or not it shows as text."""

    def read_now(self) -> Delta:
        told = self.token_count
        delta = super().read_now()
        new = slice(told, self.token_count)
        delta.logprobs = _spelt(
            self._stream.token_ids[new], self._stream.logprobs[new], self._spell
        )
        return delta


class _EmptyChoice(_Choice):
    def read_now(self) -> Delta:
        self._stream.read_now()
        self._finish("length")
        return Delta(finish_reason="length")


def _spelt(
    token_ids: Sequence[int],
    scores: Sequence[engine_pb2.TokenLogprobs],
    spell: Callable[[int], bytes],
) -> list[TokenLogprobs]:
    return [
        TokenLogprobs(
            Logprob(token_id, spell(token_id), score.logprob, score.rank),
            [
                Logprob(other, spell(other), logprob, rank)
                for rank, (other, logprob) in enumerate(
                    zip(score.top_token_ids, score.top_logprobs, strict=True), 1
                )
            ],
        )
        for token_id, score in zip(token_ids, scores, strict=True)
    ]
