"""Running a gRPC method, and turning its errors into statuses."""

import asyncio
import logging
from collections.abc import Coroutine
from functools import partial
from typing import Any, TypeVar

from google.protobuf.message import DecodeError, Message

from headrace.api.exchange import new_request_id
from headrace.api.grpc.call import GrpcCall
from headrace.api.v2.errors import message_of, statuses_of
from headrace.core.errors import InternalError, InvalidRequestError, RequestError, quoted
from headrace.core.inference import Buffer

log = logging.getLogger(__name__)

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
        error, message = told(cause)
        call.end(statuses_of(error)[1], message)
    # Its frames refer to it and to the request's tensors, which would wait for the collector.
    cause.__traceback__ = None


def told(cause: BaseException) -> tuple[RequestError, str]:
    """The error and its message for the client. What is only for the log goes there."""
    request_id = new_request_id()
    if not isinstance(cause, RequestError):
        log.error("request %s failed", request_id, exc_info=cause)
        cause = InternalError("The server failed on this request.")
    elif isinstance(cause, InternalError):
        log.error("request %s: %s", request_id, quoted(cause.detail, 2000))
    return cause, message_of(cause, request_id)


def _end(call: GrpcCall, task: asyncio.Task[Message | list[Buffer] | None]) -> None:
    if task.cancelled():
        return
    if (error := task.exception()) is not None:
        fail(call, error)
    elif (response := task.result()) is None:
        call.end()
    else:
        call.reply(response if isinstance(response, list) else [response.SerializeToString()])
