"""Collects the parts of an answer as deltas, in the order in which the model wrote them."""

import secrets
from collections import deque

from headrace.core.generation import Delta, ToolCallDelta
from headrace.text.stop_strings import StopMatcher


class Transcript:
    """Whitespace waits for what follows it: before a call, or after reasoning, it is dropped."""

    def __init__(self, stops: StopMatcher | None, *, expects_calls: bool) -> None:
        self.deltas: deque[Delta] = deque()
        self.call_count = 0
        self.is_reasoning = False
        self.may_stop = True
        self.is_over = False
        """By a stop string, or by the last call that is allowed. Nothing more is taken."""
        self._stops = stops
        self._expects_calls = expects_calls
        self._space = ""

    def add_reasoning(self, piece: str) -> None:
        if not self.is_over and (piece := self._without_last_space(piece)):
            self._delta(0).reasoning += piece

    def begin_reasoning(self) -> None:
        self.end_text()
        self.is_reasoning = True

    def end_reasoning(self) -> None:
        self.is_reasoning, self._space = False, ""

    def add_text(self, piece: str) -> None:
        if self.is_over:
            return
        if self._stops is not None:
            piece, self.is_over = self._stops.feed(piece, may_stop=self.may_stop)
        if self.is_over:
            piece, self._space = self._space + piece, ""
        elif self._expects_calls:
            piece = self._without_last_space(piece)
        self._write(piece)

    def end_text(self, *, keeps_space: bool = True) -> None:
        held, self._space = self._space + (self._stops.flush() if self._stops else ""), ""
        if not self.is_over:
            self._write(held if keeps_space else held.rstrip())

    def begin_call(self, name: str) -> None:
        self.end_text(keeps_space=False)
        if not self.is_over:
            call = ToolCallDelta(self.call_count, "", f"call_{secrets.token_hex(12)}", name)
            delta = self._delta(2)
            delta.tool_calls = [*delta.tool_calls, call]
            self.call_count += 1

    def add_arguments(self, piece: str) -> None:
        if piece and not self.is_over:
            delta = self._delta(2)
            *earlier, last = delta.tool_calls or [ToolCallDelta(self.call_count - 1, "")]
            delta.tool_calls = [*earlier, last._replace(arguments=last.arguments + piece)]

    def _write(self, text: str) -> None:
        if text:
            self._delta(1).text += text

    def _without_last_space(self, piece: str) -> str:
        if not (solid := piece.rstrip()):
            self._space += piece
            return ""
        earlier, self._space = self._space, piece[len(solid) :]
        return earlier + solid

    def _delta(self, part: int) -> Delta:
        """The one to add to. Its parts are reasoning, text and calls, in that order."""
        last = self.deltas[-1] if self.deltas else None
        if last is None or any((last.reasoning, last.text, last.tool_calls)[part + 1 :]):
            self.deltas.append(last := Delta())
        return last
