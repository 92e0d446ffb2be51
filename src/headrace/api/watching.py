"""What traces and the log keep of a request, on either wire."""

import logging
import re
from functools import partial

from headrace.api.exchange import Exchange, new_request_id
from headrace.api.grpc.call import GrpcCall, Status
from headrace.core.errors import InternalError, RequestError, quoted
from headrace.core.spans import CANCELLED, Attributes, Span
from headrace.telemetry.request_spans import GRPC_STATUS, HTTP_STATUS, PEER
from headrace.telemetry.tracing import Tracer

log = logging.getLogger(__name__)

_MODEL_IN_PATH = re.compile(r"^/v2/models/.+/", re.DOTALL)


def logged(cause: BaseException, request_id: str, span: Span | None) -> RequestError:
    """The error for the client. What is only for the log goes there."""
    ids = {"fields": {"request_id": request_id} if span is None else span.trace.log_fields}
    if not isinstance(cause, RequestError):
        log.error("request %s failed", request_id, exc_info=cause, extra=ids)
        return InternalError("The server failed on this request.")
    if isinstance(cause, InternalError):
        log.error("request %s: %s", request_id, quoted(cause.detail, 2000), extra=ids)
    return cause


def message_of(error: RequestError, request_id: str) -> str:
    """For the client, in any format."""
    message = str(error).encode(errors="replace").decode()
    if isinstance(error, InternalError):
        return f"{message} The server's log has the cause, under request id {request_id}."
    return message


def watch_exchange(tracer: Tracer, exchange: Exchange) -> None:
    """Whoever answers the exchange ends its span."""
    route = _MODEL_IN_PATH.sub("/v2/models/{model}/", exchange.scope["path"])
    method = exchange.scope["method"]
    attributes: Attributes = {
        "http.request.method": method,
        "http.route": route,
        "url.scheme": exchange.scope["scheme"],
        PEER: exchange.scope["client"][0],
    }
    name = f"{method} {route}"
    exchange.span = tracer.begin(name, attributes, exchange.header, exchange.request_id)


def end_exchange(span: Span, status: int, error: str) -> None:
    """A status of 0 was never sent."""
    if status:
        span.attributes[HTTP_STATUS] = status
    span.end(error)


def watch_message(tracer: Tracer, call: GrpcCall) -> Span | None:
    """For one request of a call. Its maker must end it."""
    if not (tracer.is_on and tracer.watches(call.headers.get)):
        return None
    method = call.headers[b":path"][1:].decode()
    attributes: Attributes = {"rpc.system.name": "grpc", "rpc.method": method, PEER: call.peer}
    return tracer.begin(method, attributes, call.headers.get, new_request_id())


def watch_call(tracer: Tracer, call: GrpcCall) -> None:
    """For a call that is one request."""
    if (span := watch_message(tracer, call)) is not None:
        call.span, call.on_end = span, partial(end_message, span)
        call.add_header(b"x-request-id", span.trace.request_id.encode())


def end_message(span: Span, status: Status | None, error: str = "") -> None:
    span.attributes.setdefault(GRPC_STATUS, "OK" if status is None else status.name)
    if status is not None and not error:
        error = CANCELLED if status is Status.CANCELLED else status.name.lower()
    span.end(error)
