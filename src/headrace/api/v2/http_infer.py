"""POST /v2/models/NAME/infer, with JSON or binary tensors."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import msgspec

from headrace.access.keys import Key
from headrace.api.exchange import Exchange, new_request_id
from headrace.api.http.request import HttpRequest
from headrace.api.services import Services
from headrace.api.v2 import http_bodies, inference, tensors
from headrace.api.v2.inference import INLINE_BYTES, PLAIN, Wish
from headrace.api.v2.shared_memory import REGION
from headrace.core.caller import Caller
from headrace.core.errors import InvalidRequestError, quoted
from headrace.core.inference import Buffer, InferRequest, InferResponse, Outcome, Tensor
from headrace.core.responses import response_in, submit_for_one
from headrace.core.signature import Signature, shape_for
from headrace.repository.served import ServedModel
from headrace_backends.contract.datatypes import ITEM_BYTES, join_strings

_JSON_LENGTH = b"inference-header-content-length"
_JSON_LINE = b"content-type: application/json\r\n"
_BINARY_LINES = b"content-type: application/octet-stream\r\n" + _JSON_LENGTH + b": %d\r\n"
_BINARY_SIZE = "binary_data_size"

_Parameters = dict[str, bool | int | float | str]


class InferInput(msgspec.Struct, gc=False):
    name: str
    datatype: str
    shape: tuple[int, ...]
    parameters: _Parameters | None = None
    data: list[Any] | None = None


class InferOutput(msgspec.Struct, gc=False):
    name: str
    parameters: _Parameters | None = None


class InferBody(msgspec.Struct, gc=False):
    inputs: list[InferInput]
    outputs: list[InferOutput] | None = None
    id: str | None = None
    parameters: _Parameters | None = None


class _Asked(msgspec.Struct, gc=False):
    request: InferRequest
    wishes: dict[str, Wish]
    is_binary: bool
    """For the outputs that do not say."""


_DECODER = msgspec.json.Decoder(InferBody)
_encode = msgspec.json.Encoder().encode


Resume = Callable[[HttpRequest, Callable[[Exchange], Awaitable[None]] | None], None]


async def infer(services: Services, exchange: Exchange, model: str, version: str = "") -> None:
    body = await http_bodies.read_plain_body(exchange, services.settings.max_body_bytes)
    json_length = _json_length(exchange.header(_JSON_LENGTH), len(body))
    if json_length is None:
        asked = None
    elif _is_quick_to_read(body, json_length):
        asked = _read(body, json_length, services)
    else:
        asked = await asyncio.to_thread(_read, body, json_length, services)
    served = services.catalog.find(model, version)
    inference.refuse_decoupled(served, "generate_stream, or gRPC's ModelStreamInfer")
    asked = asked or _read_raw(body, served.signature, services.caller)
    await _answer(served, asked, await one_response(exchange, served, asked.request), exchange)


def infer_at_once(
    services: Services, resume: Resume, model: str, version: str, request: HttpRequest
) -> None:
    """The usual request goes to its model and back with no task. Any other is resumed in one."""
    try:
        request.parts = [body := b"".join(request.parts)]
        json_length = _json_length(request.headers.get(_JSON_LENGTH), len(body))
        served = services.catalog.find(model, version)
        if (
            not json_length
            or served.signature.decoupled
            or not _is_quick_to_read(body, json_length)
        ):
            resume(request, None)
            return
        services.key.count_request()
        asked = _read(body, json_length, services)
        reply = partial(_reply, resume, request, services.key, served, asked)
        request.on_hang_up = served.submit(asked.request, reply).cancel
    except Exception as error:
        resume(request, partial(_raise, error))


async def one_response(
    exchange: Exchange, model: ServedModel, request: InferRequest
) -> InferResponse:
    call, outcome = submit_for_one(model, request)
    try:
        async with exchange.watching_for_hang_up():
            return response_in(await outcome)
    finally:
        call.cancel()


def _reply(
    resume: Resume,
    request: HttpRequest,
    key: Key,
    model: ServedModel,
    asked: _Asked,
    outcome: Outcome,
    last: bool,
) -> None:
    if request.has_ended:
        return
    request.on_hang_up = None
    try:
        response = response_in(outcome)
        if b"accept-encoding" in request.headers or not _is_quick_to_write(asked, response):
            resume(request, partial(_answer, model, asked, response))
            return
        outputs = inference.outputs_as_wished(model, response, asked.wishes)
        parts = _write(model, asked, response, outputs)
        lines = _BINARY_LINES % len(parts[0]) if len(parts) > 1 else _JSON_LINE
        if key.requests or key.tokens:
            lines += b"".join([b"%b: %b\r\n" % each for each in key.rate_headers()])
        request.respond(200, b"%bx-request-id: %b\r\n" % (lines, new_request_id().encode()), parts)
    except Exception as error:
        resume(request, partial(_raise, error))


async def _raise(error: Exception, exchange: Exchange) -> None:
    raise error


async def _answer(
    model: ServedModel, asked: _Asked, response: InferResponse, exchange: Exchange
) -> None:
    outputs = inference.outputs_as_wished(model, response, asked.wishes)
    if _is_quick_to_write(asked, response):
        parts = _write(model, asked, response, outputs)
    else:
        parts = await asyncio.to_thread(_write, model, asked, response, outputs)
    content = b"".join(parts)
    headers: list[tuple[bytes, bytes]] = []
    if (accepted := exchange.header(b"accept-encoding")) is not None:
        content, headers = await http_bodies.compressed(content, accepted)
    if len(parts) == 1:
        await exchange.respond(200, content, headers)
    else:
        headers.append((_JSON_LENGTH, b"%d" % len(parts[0])))
        await exchange.respond(200, content, headers, b"application/octet-stream")


def _is_quick_to_read(body: bytes, json_length: int) -> bool:
    if len(body) <= INLINE_BYTES:
        return True
    return json_length <= INLINE_BYTES and b"BYTES" not in body[:json_length]


def _is_quick_to_write(asked: _Asked, response: InferResponse) -> bool:
    text_bytes = 0
    for tensor in response.outputs:
        if not _is_binary(asked.wishes.get(tensor.name, PLAIN), asked.is_binary):
            text_bytes += len(tensor.data)
    return text_bytes <= INLINE_BYTES // 4


def _json_length(header: bytes | None, body_bytes: int) -> int | None:
    """None stands for a body that is one input's bytes, and has no JSON."""
    if header is None:
        return body_bytes
    if not header.isdigit() or len(header) > 18 or int(header) > body_bytes:
        raise InvalidRequestError(
            f"Inference-Header-Content-Length must be from 0 to the body's {body_bytes} bytes; "
            f"got {quoted(header.decode('latin-1'))}."
        )
    return int(header) or None


def _read(body: bytes, at: int, services: Services) -> _Asked:
    view, json_length, memory = memoryview(body), at, services.memory
    document = http_bodies.decode(view[:at], _DECODER)
    inputs: list[Tensor] = []
    for each in document.inputs:
        name, parameters = each.name, each.parameters or {}
        size = parameters.get(_BINARY_SIZE)
        if (size is not None) + (each.data is not None) + (REGION in parameters) != 1:
            raise InvalidRequestError(
                f"Input {quoted(name)} must have one of data, {_BINARY_SIZE} and {REGION}.", name
            )
        if each.data is not None:
            inputs.append(tensors.from_values(name, each.datatype, each.shape, each.data))
        elif size is None:
            span = memory.span(name, parameters)
            inputs.append(inference.shared_input(name, each.datatype, each.shape, span, inputs))
        elif type(size) is int and 0 <= size <= len(body) - at:
            inputs.append(tensors.from_bytes(name, each.datatype, each.shape, view[at : at + size]))
            at += size
        else:
            raise InvalidRequestError(
                f"Input {quoted(name)} has a {_BINARY_SIZE} of {str(size)[:40]}, "
                f"but the body has {len(body) - at} bytes left for it.",
                name,
            )
    if at != len(body):
        raise InvalidRequestError(
            f"The inputs account for {at - json_length} bytes of binary data; "
            f"got {len(body) - json_length}."
        )
    outputs = [(each.name, each.parameters or {}) for each in document.outputs or ()]
    wishes, parameters = inference.read_wishes(outputs, memory), document.parameters or {}
    request = inference.infer_request(
        inputs, wishes, document.id or "", parameters, services.caller
    )
    return _Asked(request, wishes, bool(inference.switch(parameters, inference.BINARY_OUTPUTS)))


def _read_raw(body: bytes, signature: Signature, caller: Caller) -> _Asked:
    if len(signature.inputs) != 1:
        raise InvalidRequestError(
            f"A body with no JSON needs a model with 1 input; this has {len(signature.inputs)}."
        )
    (spec,) = signature.inputs.values()
    if spec.datatype == "BYTES":
        count, body = 1, join_strings([body])
    else:
        count = math.ceil(len(body) / ITEM_BYTES[spec.datatype])
    batch = (1,) * (signature.max_batch_size > 0)
    shape = batch + shape_for(spec.name, count, spec.shape[len(batch) :])
    tensor = tensors.from_bytes(spec.name, spec.datatype, shape, body)
    return _Asked(InferRequest([tensor], caller=caller), {}, is_binary=True)


def _is_binary(wish: Wish, by_default: bool) -> bool:
    return by_default if wish.is_binary is None else wish.is_binary


def _write(
    model: ServedModel, asked: _Asked, response: InferResponse, outputs: list[tuple[Tensor, Wish]]
) -> list[Buffer]:
    """The JSON, and then the binary data."""
    entries, binary = [], []
    for tensor, wish in outputs:
        entry: dict[str, object]
        entry = {"name": tensor.name, "datatype": tensor.datatype, "shape": tensor.shape}
        if wish.span is not None:
            pass
        elif _is_binary(wish, asked.is_binary):
            entry["parameters"] = {_BINARY_SIZE: len(tensor.data)}
            binary.append(tensor.data)
        else:
            entry["data"] = tensors.to_json(tensor)
        entries.append(entry)
    document = response_head(model, asked.request)
    if response.parameters:
        document["parameters"] = response.parameters
    document["outputs"] = entries
    return [_encode(document), *binary]


def response_head(model: ServedModel, request: InferRequest) -> dict[str, object]:
    head: dict[str, object] = {"model_name": model.name, "model_version": str(model.version)}
    return {"id": request.id, **head} if request.id else head
