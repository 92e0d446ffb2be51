"""Errors as the v2 protocol tells them."""

import msgspec

from headrace.api.exchange import Exchange
from headrace.api.grpc.call import Status
from headrace.api.watching import message_of
from headrace.core import errors

_STATUSES: dict[type, tuple[int, Status]] = {
    errors.InvalidRequestError: (400, Status.INVALID_ARGUMENT),
    errors.UnauthenticatedError: (401, Status.UNAUTHENTICATED),
    errors.ForbiddenError: (403, Status.PERMISSION_DENIED),
    errors.UnknownModelError: (404, Status.NOT_FOUND),
    errors.NotFoundError: (404, Status.NOT_FOUND),
    errors.UnknownRouteError: (404, Status.UNIMPLEMENTED),
    errors.WrongMethodError: (405, Status.UNIMPLEMENTED),
    errors.ConflictError: (409, Status.ALREADY_EXISTS),
    errors.BodyTooLargeError: (413, Status.RESOURCE_EXHAUSTED),
    errors.RateLimitError: (429, Status.RESOURCE_EXHAUSTED),
    errors.CancelledRequestError: (499, Status.CANCELLED),
    # Triton's clients know a full queue and a timeout in it by these.
    errors.QueueFullError: (503, Status.UNAVAILABLE),
    errors.DeadlineError: (503, Status.UNAVAILABLE),
    errors.UnavailableError: (503, Status.UNAVAILABLE),
    errors.UnimplementedError: (501, Status.UNIMPLEMENTED),
    errors.RequestError: (500, Status.INTERNAL),
}


def statuses_of(error: errors.RequestError) -> tuple[int, Status]:
    return next(_STATUSES[family] for family in type(error).__mro__ if family in _STATUSES)


def error_body(error: errors.RequestError, request_id: str) -> bytes:
    return msgspec.json.encode({"error": message_of(error, request_id)})


async def send_error(exchange: Exchange, error: errors.RequestError) -> None:
    """As the response, or as the last event of a stream that has already begun."""
    body = error_body(error, exchange.request_id)
    if exchange.has_started:
        await exchange.write(b"data: %s\n\n" % body, last=True)
        return
    headers = []
    if isinstance(error, errors.WrongMethodError):
        headers.append((b"allow", error.allowed.encode()))
    elif isinstance(error, errors.UnauthenticatedError):
        headers.append((b"www-authenticate", b"Bearer"))
    elif isinstance(error, errors.RateLimitError):
        headers.append((b"retry-after", b"%d" % error.wait_s))
    await exchange.respond(statuses_of(error)[0], body, headers)
