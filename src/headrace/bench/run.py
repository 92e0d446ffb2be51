"""What becomes of each request. Moments are on the clock of `time.perf_counter`."""

from collections.abc import Awaitable, Callable, Iterable

import msgspec

from headrace.core.errors import OperatorError

UNREACHABLE = "cannot connect"
LOST = "connection lost"
MALFORMED = "malformed answer"
_MESSAGE_CHARACTERS = 300


class FailedRequestError(OperatorError):
    def __init__(self, cause: str, message: str) -> None:
        """Failures are counted by `cause`, so it holds nothing that varies."""
        self.cause = cause
        self.message = " ".join(message[:_MESSAGE_CHARACTERS].split())
        super().__init__(f"{cause}: {self.message}" if self.message else cause)


class Reply(msgspec.Struct, gc=False):
    sent_at: float
    total_s: float
    first_token_s: float | None = None
    prompt_tokens: int = 0
    cached_tokens: int | None = None
    output_tokens: int = 0
    pauses_s: tuple[float, ...] = ()
    """Between the events that bring text."""

    text: str = ""
    worker: str | None = None
    """Where the first token came from, if the server says."""

    is_counted: bool = True
    """The server has told its usage. If not, an event stands for a token."""

    late_s: float = 0
    """The part of the times above that passed before the request was sent."""

    def count_from(self, due_at: float) -> None:
        self.late_s, self.sent_at = self.sent_at - due_at, due_at
        self.total_s += self.late_s
        if self.first_token_s is not None:
            self.first_token_s += self.late_s

    @property
    def between_tokens_s(self) -> float | None:
        if self.first_token_s is None or self.output_tokens < 2:
            return None
        return (self.total_s - self.first_token_s) / (self.output_tokens - 1)


class Failure(msgspec.Struct, gc=False):
    sent_at: float
    total_s: float
    cause: str
    message: str


class Run(msgspec.Struct):
    wall_s: float = 0
    replies: list[Reply] = []
    failures: list[Failure] = []
    began_at: float = 0
    client_cpu_s: float = 0
    is_open: bool = False
    """Requests were sent on a schedule, whatever became of those before."""

    @property
    def ended(self) -> int:
        return len(self.replies) + len(self.failures)


Request = Callable[[], Awaitable[Reply]]
"""It may be sent many times. Raises FailedRequestError."""

Session = Iterable[Request]
"""Each is sent when the one before has ended, and a failure ends the session."""
