"""A request's way through the server, as plain timestamps. Times are monotonic nanoseconds.

Only a request that is watched has spans. They travel on its Caller, into pipelines too.
"""

import asyncio
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from time import monotonic_ns

from headrace.core.errors import RequestError

Attributes = dict[str, str | bool | int | float | Sequence[str]]

CANCELLED = "cancelled_request"
# An ensemble may run a step for each token.
_MAX_SPANS = 1000


@dataclass(eq=False, slots=True)
class Trace:
    """One request's spans, the root first and each after its parent."""

    id: str
    request_id: str
    on_whole: Callable[["Trace", list["Span"]], None] | None
    parent_id: str = ""
    """The client's span, if it sent one."""

    is_parent_sampled: bool = False
    state: str = ""
    """The client's tracestate."""

    _spans: list["Span"] = field(default_factory=list)
    _open: int = 0

    @property
    def log_fields(self) -> Mapping[str, str]:
        return {"request_id": self.request_id, "trace_id": self.id}

    def add(self, span: "Span") -> None:
        self._open += 1
        if self.on_whole is not None and len(self._spans) < _MAX_SPANS:
            self._spans.append(span)

    def note_end(self) -> None:
        self._open -= 1
        if not self._open:
            # Not at once: a batch's times are noted after its responses have been sent.
            asyncio.get_running_loop().call_soon(self._hand_over)

    def _hand_over(self) -> None:
        if not self._open and (on_whole := self.on_whole) is not None:
            spans, self._spans, self.on_whole = self._spans, [], None
            on_whole(self, spans)


class Span:
    __slots__ = (
        *("attributes", "awaited_ends", "end_ns", "error", "events"),
        *("name", "parent", "start_ns", "trace"),
    )

    def __init__(
        self, trace: Trace, parent: "Span | None", name: str, attributes: Attributes
    ) -> None:
        self.trace, self.parent, self.name, self.attributes = trace, parent, name, attributes
        self.start_ns = self.end_ns = monotonic_ns()
        self.events: Mapping[str, int] = {}
        self.error = ""
        """Its kind alone, as a message may quote a prompt."""
        self.awaited_ends = 1
        trace.add(self)

    def begin(self, name: str, attributes: Attributes) -> "Span":
        """A child, which its maker must `end`."""
        return Span(self.trace, self, name, attributes)

    def add(self, name: str, start_ns: int, end_ns: int, attributes: Attributes) -> "Span":
        """A child that is already over."""
        child = self.begin(name, attributes)
        child.end()
        child.start_ns, child.end_ns = start_ns, max(start_ns, end_ns)
        return child

    def end(self, error: str = "") -> None:
        """An error ends it whatever else is awaited. Once it has ended, this does nothing."""
        if self.awaited_ends:
            self.awaited_ends = 0 if error else self.awaited_ends - 1
            if not self.awaited_ends:
                self.end_ns, self.error = monotonic_ns(), error
                self.trace.note_end()


def kind_of(outcome: object) -> str:
    """Of an error, such as queue_full. Anything else has none."""
    if isinstance(outcome, RequestError):
        name = type(outcome).__name__.removesuffix("Error")
        return re.sub(r"\B(?=[A-Z])", "_", name).lower()
    if isinstance(outcome, Exception):
        return "internal"
    return CANCELLED if isinstance(outcome, BaseException) else ""
