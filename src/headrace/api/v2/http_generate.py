"""generate and generate_stream: a flat JSON object stands for the tensors."""

import asyncio
from functools import partial
from typing import Any, TypedDict

import msgspec

from headrace.api.exchange import INLINE_BYTES, Exchange
from headrace.api.services import Services
from headrace.api.v2 import http_bodies, inference, tensors
from headrace.api.v2.errors import error_body
from headrace.api.v2.http_infer import one_response
from headrace.api.v2.http_messages import response_head
from headrace.api.write_pacer import EVENT_STREAM_HEADERS, PACER
from headrace.core.caller import Caller
from headrace.core.errors import InternalError, InvalidRequestError, RequestError, quoted
from headrace.core.inference import InferRequest, InferResponse
from headrace.core.responses import Inbox
from headrace.core.signature import Signature, shape_for
from headrace.repository.served import ServedModel

_DECODER = msgspec.json.Decoder(dict[str, Any])


class GenerateBody(TypedDict, total=False):
    """Any other key is one of the model's inputs, or else a parameter. text_input is an LLM's."""

    id: str
    parameters: dict[str, Any]
    text_input: str


async def generate(services: Services, exchange: Exchange, model: str, version: str = "") -> None:
    served, request = await _read(services, exchange, model, version)
    response = await one_response(exchange, served, request)
    await exchange.respond(200, await _written(served, request, response))


async def generate_stream(
    services: Services, exchange: Exchange, model: str, version: str = ""
) -> None:
    served, request = await _read(services, exchange, model, version)
    inbox: Inbox[None] = Inbox()
    call = served.submit(request, partial(inbox.put, None))
    try:
        async with exchange.watching_for_hang_up():
            await _send_events(exchange, served, request, inbox)
    finally:
        call.cancel()


async def _send_events(
    exchange: Exchange, model: ServedModel, request: InferRequest, inbox: Inbox[None]
) -> None:
    events: list[bytes] = []
    last = False
    while not last:
        _, outcome, last = await inbox.get()
        if exchange.has_started and not events:
            await PACER.turn()
        if isinstance(outcome, RequestError):
            # Until the first event, an error can still have its proper status.
            if not (exchange.has_started or events) or isinstance(outcome, InternalError):
                raise outcome
            events.append(error_body(outcome, exchange.request_id))
        elif outcome is not None:
            events.append(await _written(model, request, outcome))
        if last or not inbox:
            if not exchange.has_started:
                await exchange.start(200, EVENT_STREAM_HEADERS)
            await exchange.write(b"".join([b"data: %s\n\n" % each for each in events]), last=last)
            events.clear()


async def _read(
    services: Services, exchange: Exchange, model: str, version: str
) -> tuple[ServedModel, InferRequest]:
    body = await http_bodies.read_plain_body(exchange, services.settings.max_body_bytes)
    signature = services.catalog.find(model, version).signature
    if len(body) <= INLINE_BYTES:
        request = _request(body, signature, services.caller)
    else:
        request = await asyncio.to_thread(_request, body, signature, services.caller)
    return services.catalog.route(model, version, request), request


def _request(body: bytes, signature: Signature, caller: Caller) -> InferRequest:
    """A key is an input if the model has one of that name, and else a parameter."""
    fields = http_bodies.decode(body, _DECODER)
    if "parameters" not in signature.inputs:
        if not isinstance(nested := fields.pop("parameters", {}), dict):
            raise InvalidRequestError("'parameters' must be a JSON object.", "parameters")
        fields |= nested
    if not isinstance(id := "" if "id" in signature.inputs else fields.pop("id", ""), str):
        raise InvalidRequestError("'id' must be a string.", "id")
    inputs, parameters = [], {}
    for name, value in fields.items():
        if (spec := signature.inputs.get(name)) is not None:
            values = tensors.flattened(name, value if isinstance(value, list) else [value])
            shape = shape_for(name, len(values), spec.shape)
            inputs.append(tensors.from_values(name, spec.datatype, shape, values))
        elif isinstance(value, str | int | float):
            parameters[name] = value
        else:
            raise InvalidRequestError(
                f"{quoted(name)} is not one of the inputs, {', '.join(signature.inputs)}. "
                "As a parameter, it must be a string, a number, true or false."
            )
    return inference.infer_request(inputs, (), id, parameters, caller)


async def _written(model: ServedModel, request: InferRequest, response: InferResponse) -> bytes:
    if sum([len(each.data) for each in response.outputs]) <= inference.INLINE_OUTPUT_BYTES:
        return _write(model, request, response)
    return await asyncio.to_thread(_write, model, request, response)


def _write(model: ServedModel, request: InferRequest, response: InferResponse) -> bytes:
    outputs = {each.name: tensors.to_json(each, bare_if_one=True) for each in response.outputs}
    return msgspec.json.encode(
        {**response_head(model, request), **(response.parameters or {}), **outputs}
    )
