"""Running a gRPC method, and turning its errors into statuses."""

import asyncio
from collections.abc import Coroutine
from functools import partial
from typing import Any, TypeVar

from google.protobuf.message import DecodeError, Message

from headrace.api.exchange import new_request_id
from headrace.api.grpc.call import GrpcCall
from headrace.api.v2.errors import statuses_of
from headrace.api.watching import end_message, logged, message_of
from headrace.core.errors import InvalidRequestError, RequestError
from headrace.core.inference import Buffer
from headrace.core.spans import Span, kind_of

_M = TypeVar("_M", bound=Message)


def run(call: GrpcCall, method: Coroutine[Any, Any, Message | list[Buffer] | None]) -> None:
    """The call owns the task. A method gives its one response, or None at a stream's end."""
    task = asyncio.create_task(method)
    call.on_cancel = task.cancel
    task.add_done_callback(partial(_end, call))


async def only_message(call: GrpcCall) -> Buffer:
    async for message in call:
        return message
    raise InvalidRequestError("The request has no message.")


def parse(kind: type[_M], data: Buffer) -> _M:
    try:
        return kind.FromString(bytes(data))
    except DecodeError:
        raise not_a(kind) from None


def not_a(kind: type[Message]) -> InvalidRequestError:
    return InvalidRequestError(f"The message is not a {kind.DESCRIPTOR.name}.")


def fail(call: GrpcCall, cause: BaseException) -> None:
    if not call.has_ended:
        error, message = told(cause, call.span)
        end_span(call.span, error)
        call.end(statuses_of(error)[1], message)
    # Its frames refer to it and to the request's tensors, which would wait for the collector.
    cause.__traceback__ = None


def told(cause: BaseException, span: Span | None) -> tuple[RequestError, str]:
    """The error and its message for the client."""
    request_id = new_request_id() if span is None else span.trace.request_id
    error = logged(cause, request_id, span)
    return error, message_of(error, request_id)


def end_span(span: Span | None, outcome: object) -> None:
    if span is not None:
        status = statuses_of(outcome)[1] if isinstance(outcome, RequestError) else None
        end_message(span, status, kind_of(outcome))


def _end(call: GrpcCall, task: asyncio.Task[Message | list[Buffer] | None]) -> None:
    if task.cancelled():
        return
    if (error := task.exception()) is not None:
        fail(call, error)
    elif (response := task.result()) is None:
        call.end()
    else:
        call.reply(response if isinstance(response, list) else [response.SerializeToString()])
