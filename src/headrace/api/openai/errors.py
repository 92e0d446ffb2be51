"""Errors in OpenAI's shape."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import msgspec

from headrace.api.exchange import Exchange
from headrace.api.http.request import Headers
from headrace.api.watching import message_of
from headrace.core import errors

_RETRY_AFTER = (b"retry-after", b"1")


@dataclass(frozen=True)
class _Kind:
    status: int
    type: str
    code: str | None = None
    headers: tuple[tuple[bytes, bytes], ...] = ()


_INVALID = "invalid_request_error"
_KINDS: dict[type, _Kind] = {
    errors.InvalidRequestError: _Kind(400, _INVALID),
    errors.UnsupportedOptionError: _Kind(400, _INVALID, "unsupported_parameter"),
    errors.ContextLengthError: _Kind(400, _INVALID, "context_length_exceeded"),
    errors.UnauthenticatedError: _Kind(
        401, _INVALID, "invalid_api_key", ((b"www-authenticate", b"Bearer"),)
    ),
    errors.UnknownModelError: _Kind(404, _INVALID, "model_not_found"),
    errors.ForbiddenError: _Kind(403, _INVALID, "forbidden"),
    errors.UnknownWorkerError: _Kind(404, _INVALID, "worker_not_found"),
    errors.NotFoundError: _Kind(404, _INVALID, "not_found"),
    errors.ConflictError: _Kind(409, _INVALID, "conflict"),
    errors.DeadlineError: _Kind(504, "server_error", "deadline_exceeded"),
    errors.UnknownRouteError: _Kind(404, _INVALID, "unknown_url"),
    errors.WrongMethodError: _Kind(405, _INVALID, "method_not_allowed"),
    errors.BodyTooLargeError: _Kind(413, _INVALID, "request_too_large"),
    errors.QueueFullError: _Kind(429, "rate_limit_error", "queue_full", (_RETRY_AFTER,)),
    errors.RateLimitError: _Kind(429, "rate_limit_error", "rate_limit_exceeded"),
    errors.UnavailableError: _Kind(503, "server_error", "model_unavailable", (_RETRY_AFTER,)),
    errors.RequestError: _Kind(500, "server_error"),
}


class ErrorDetail(msgspec.Struct):
    message: str
    type: str
    param: str | None
    code: str | None


class ErrorBody(msgspec.Struct):
    error: ErrorDetail


def describe(error: errors.RequestError, request_id: str) -> tuple[int, Headers, ErrorDetail]:
    kind = next(_KINDS[family] for family in type(error).__mro__ if family in _KINDS)
    message = message_of(error, request_id)
    headers = list(kind.headers)
    if isinstance(error, errors.WrongMethodError):
        headers.append((b"allow", error.allowed.encode()))
    elif isinstance(error, errors.RateLimitError):
        headers.append((b"retry-after", b"%d" % error.wait_s))
    return kind.status, headers, ErrorDetail(message, kind.type, error.field, kind.code)


async def _send_error(exchange: Exchange, error: errors.RequestError) -> None:
    """As the response, or as the last event of a stream that has already begun."""
    status, headers, detail = describe(error, exchange.request_id)
    body = msgspec.json.encode(ErrorBody(detail))
    if not exchange.has_started:
        await exchange.respond(status, body, headers)
    elif exchange.failure_events is not None:
        await exchange.write(exchange.failure_events(detail.message), last=True)
    else:
        await exchange.write(b"data: %s\n\ndata: [DONE]\n\n" % body, last=True)


@dataclass(frozen=True)
class ErrorShape:
    body: type
    send: Callable[[Exchange, errors.RequestError], Awaitable[None]]


OPENAI_ERRORS = ErrorShape(ErrorBody, _send_error)
