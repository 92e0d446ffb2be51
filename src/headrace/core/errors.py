"""The one family of errors. Each message gives the cause in the user's terms."""


class HeadraceError(Exception):
    pass


class OperatorError(HeadraceError):
    """A command or a model cannot start. The message is for the operator, and may hold paths."""

    def __init__(self, message: str) -> None:
        # Messages quote libraries, whose own often run over several lines.
        super().__init__(" ".join(line.strip() for line in message.splitlines() if line.strip()))


class RequestError(HeadraceError):
    """A request gets no answer. The message is for the client, and holds no path or key."""

    def __init__(self, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.field = field


class InvalidRequestError(RequestError):
    pass


class UnsupportedOptionError(InvalidRequestError):
    """The request asks for something that would change the answer, and that is not built."""


class ContextLengthError(InvalidRequestError):
    pass


class UnauthenticatedError(RequestError):
    pass


class UnknownModelError(RequestError):
    pass


class ForbiddenError(RequestError):
    pass


class UnknownWorkerError(RequestError):
    pass


class ConflictError(RequestError):
    pass


class DeadlineError(RequestError):
    pass


class UnknownRouteError(RequestError):
    pass


class WrongMethodError(RequestError):
    def __init__(self, method: str, allowed: str) -> None:
        super().__init__(f"This path takes {allowed}, not {method}.")
        self.allowed = allowed


class BodyTooLargeError(RequestError):
    pass


class NotFoundError(RequestError):
    """Something other than a model, a worker or a route."""


class CancelledRequestError(RequestError):
    pass


class ModelFailedError(RequestError):
    """The model's own code failed on this request, and has said why."""


class UnimplementedError(ModelFailedError):
    """The model says that it cannot do what was asked."""


class QueueFullError(RequestError):
    pass


class RateLimitError(RequestError):
    def __init__(self, message: str, wait_s: int) -> None:
        super().__init__(message)
        self.wait_s = wait_s


class UnavailableError(RequestError):
    """The model cannot answer now, though it may later."""


class InternalError(RequestError):
    """The server or an engine is at fault. `detail` is for the log only."""

    def __init__(self, message: str, detail: str = "") -> None:
        super().__init__(message)
        self.detail = detail


def quoted(text: str, limit: int = 120) -> str:
    """Someone else's text, made short and printable enough to stand in a message."""
    return repr(text if len(text) <= limit else text[:limit] + "...")
