"""Turns one stream's tokens into the text that its client may see."""

from collections.abc import Callable, Container, Coroutine, Sequence
from typing import NamedTuple

from headrace.core.generation import Delta, FinishReason
from headrace.text.detokenizer import Detokenizer
from headrace.text.forms.scanner import Scanner
from headrace.text.stop_strings import StopMatcher
from headrace.text.transcript import Transcript


class Stops(NamedTuple):
    strings: Sequence[str]
    token_ids: Container[int]
    min_tokens: int = 0
    would_cut: bool = False
    """The text has a format, and one that a stop string ends is as unfinished as a long one."""


class Answer:
    """One that is only text."""

    def __init__(self, detokenizer: Detokenizer, stops: Stops) -> None:
        self.token_count = 0
        """Up to and including the token that ended the answer."""
        self.reasoning_tokens = 0
        self.has_more = False
        """There is another delta to be had without new tokens."""
        self._detokenizer = detokenizer
        self._stops = stops
        self._matcher = StopMatcher(stops.strings) if stops.strings else None

    def extend(self, token_ids: list[int], engine_finish: FinishReason | None) -> Delta:
        shown = self._shown(token_ids) if engine_finish == "stop" else token_ids
        text, matcher = "", self._matcher
        if matcher is None:
            self.token_count += len(shown)
            text = self._detokenizer.extend(shown)
        else:
            for token_id in shown:
                self.token_count += 1
                piece = self._detokenizer.step(token_id)
                piece, stopped = matcher.feed(piece, may_stop=self._may_stop)
                text += piece
                if stopped:
                    return self._stopped(Delta(text))
        if engine_finish is None:
            return Delta(text)

        self.token_count += len(token_ids) - len(shown)
        rest = self._detokenizer.flush()
        if matcher is not None:
            rest, stopped = matcher.feed(rest, may_stop=self._may_stop)
            if stopped:
                return self._stopped(Delta(text + rest))
            rest += matcher.flush()
        return Delta(text + rest, engine_finish)

    @property
    def _may_stop(self) -> bool:
        return self.token_count > self._stops.min_tokens

    def _shown(self, token_ids: list[int]) -> list[int]:
        """A stop token counts as generated, but is no part of the text. Without stop tokens, it is
        the end of a grammar that stops the engine."""
        return token_ids[:-1] if token_ids and token_ids[-1] in self._stops.token_ids else token_ids

    def _stopped(self, delta: Delta) -> Delta:
        delta.finish_reason = "length" if self._stops.would_cut else "stop"
        delta.stop_string = self._matcher.found if self._matcher else None
        return delta


Reader = Callable[[Scanner, Transcript], Coroutine[None, None, None]]


class ParsedAnswer(Answer):
    """One that may have reasoning and calls. Stop strings are looked for in neither."""

    def __init__(
        self, detokenizer: Detokenizer, stops: Stops, read: Reader, *, expects_calls: bool
    ) -> None:
        super().__init__(detokenizer, stops)
        self._out = Transcript(self._matcher, expects_calls=expects_calls)
        self._text = Scanner()
        self._text.start(read(self._text, self._out))

    def extend(self, token_ids: list[int], engine_finish: FinishReason | None) -> Delta:
        out = self._out
        shown = self._shown(token_ids) if engine_finish == "stop" else token_ids
        for token_id in shown:
            self.token_count += 1
            was_reasoning, out.may_stop = out.is_reasoning, self._may_stop
            self._text.feed(self._detokenizer.step(token_id))
            self.reasoning_tokens += was_reasoning or out.is_reasoning
            if out.is_over:
                self._finish("stop")
                break
        else:
            if engine_finish is not None:
                self.token_count += len(token_ids) - len(shown)
                self._text.feed(self._detokenizer.flush(), is_last=True)
                out.end_text()
                self._finish(engine_finish)
        self.has_more = len(out.deltas) > 1
        return out.deltas.popleft() if out.deltas else Delta()

    def _finish(self, reason: FinishReason) -> None:
        out = self._out
        if not out.deltas:
            out.deltas.append(Delta())
        last = out.deltas[-1]
        last.finish_reason = reason
        if self._matcher is not None and self._matcher.found is not None:
            self._stopped(last)
        if out.call_count and last.finish_reason == "stop":
            last.finish_reason, last.stop_string = "tool_calls", None
