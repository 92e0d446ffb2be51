"""POST /v2/models/NAME/infer, with JSON or binary tensors."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

from headrace.api.exchange import Exchange, new_request_id
from headrace.api.http.request import HttpRequest
from headrace.api.services import Services
from headrace.api.v2 import http_bodies, http_messages, inference
from headrace.api.v2.inference import Asked
from headrace.api.v2.precedent import Precedent
from headrace.core.errors import InvalidRequestError, quoted
from headrace.core.inference import InferRequest, InferResponse, Outcome
from headrace.core.responses import response_in, submit_for_one
from headrace.repository.served import ServedModel

_JSON_LENGTH = b"inference-header-content-length"
_JSON_LINE = b"content-type: application/json\r\n"
_BINARY_LINES = b"content-type: application/octet-stream\r\n" + _JSON_LENGTH + b": %d\r\n"

Resume = Callable[[HttpRequest, Callable[[Exchange], Awaitable[None]] | None], None]


async def infer(services: Services, exchange: Exchange, model: str, version: str = "") -> None:
    body = await http_bodies.read_plain_body(exchange, services.settings.max_body_bytes)
    json_length = _json_length(exchange.header(_JSON_LENGTH), len(body))
    if json_length is None:
        asked = None
    elif http_messages.is_quick_to_read(body, json_length):
        asked = http_messages.read(body, json_length, services)
    else:
        asked = await asyncio.to_thread(http_messages.read, body, json_length, services)
    served = services.catalog.find(model, version)
    inference.refuse_decoupled(served, "generate_stream, or gRPC's ModelStreamInfer")
    asked = asked or http_messages.read_raw(body, served.signature, services.caller)
    served = services.catalog.route(model, version, asked.request)
    await _answer(served, asked, await one_response(exchange, served, asked.request), exchange)


class InferShortcut:
    """The usual request goes to its model and back with no task. Any other is resumed in one.

    It serves the requests of one connection, for as long as they have the same head.
    """

    def __init__(
        self,
        services: Services,
        resume: Resume,
        headers: dict[bytes, bytes],
        model: str,
        version: str,
    ) -> None:
        self._services, self._resume, self._headers = services, resume, headers
        self._model, self._version = model, version
        self._has_rates = bool(services.key.requests or services.key.tokens)
        self._is_repeated = False
        self._precedent: Precedent | None = None

    def takes_another(self) -> bool:
        self._is_repeated, services = True, self._services
        if services.key not in services.settings.keys.in_force:
            return False
        return not (services.tracer.is_on and services.tracer.watches(self._headers.get))

    def answer(self, request: HttpRequest) -> None:
        services, precedent = self._services, self._precedent
        try:
            request.parts = [body := b"".join(request.parts)]
            if precedent is None or (inference_request := precedent.request_in(body)) is None:
                self._read(request, body)
            elif services.catalog.find(self._model, self._version).signature.decoupled:
                self._resume(request, None)
            else:
                services.key.count_request()
                self._submit(request, inference_request, precedent.asked, precedent)
        except Exception as error:
            self._resume(request, partial(_raise, error))

    def _read(self, request: HttpRequest, body: bytes) -> None:
        services = self._services
        json_length = _json_length(request.headers.get(_JSON_LENGTH), len(body))
        served = services.catalog.find(self._model, self._version)
        if (
            not json_length
            or served.signature.decoupled
            or not http_messages.is_quick_to_read(body, json_length)
        ):
            self._resume(request, None)
            return
        services.key.count_request()
        asked = http_messages.read(body, json_length, services)
        if self._is_repeated:
            self._precedent = http_messages.as_precedent(body, json_length, asked)
        self._submit(request, asked.request, asked, None)

    def _submit(
        self, request: HttpRequest, given: InferRequest, asked: Asked, precedent: Precedent | None
    ) -> None:
        served = self._services.catalog.route(self._model, self._version, given)
        reply = partial(self._reply, request, served, asked, precedent)
        request.on_hang_up = served.submit(given, reply).cancel

    def _reply(
        self,
        request: HttpRequest,
        model: ServedModel,
        asked: Asked,
        precedent: Precedent | None,
        outcome: Outcome,
        last: bool,
    ) -> None:
        if request.has_ended:
            return
        request.on_hang_up = None
        try:
            response = response_in(outcome)
            if precedent is None or (parts := precedent.answer_for(model, response)) is None:
                may_compress = b"accept-encoding" in request.headers
                if may_compress or not http_messages.is_quick_to_write(asked, response):
                    self._resume(request, partial(_answer, model, asked, response))
                    return
                outputs = inference.outputs_as_wished(model, response, asked.wishes)
                parts = http_messages.write(model, asked, response, outputs)
                if precedent is not None:
                    precedent.note_answer(model, response, parts)
            lines = _BINARY_LINES % len(parts[0]) if len(parts) > 1 else _JSON_LINE
            if self._has_rates:
                rates = self._services.key.rate_headers()
                lines += b"".join([b"%b: %b\r\n" % each for each in rates])
            id = new_request_id().encode()
            request.respond(200, b"%bx-request-id: %b\r\n" % (lines, id), parts)
        except Exception as error:
            self._resume(request, partial(_raise, error))


async def one_response(
    exchange: Exchange, model: ServedModel, request: InferRequest
) -> InferResponse:
    call, outcome = submit_for_one(model, request)
    try:
        async with exchange.watching_for_hang_up():
            return response_in(await outcome)
    finally:
        call.cancel()


async def _raise(error: Exception, exchange: Exchange) -> None:
    raise error


async def _answer(
    model: ServedModel, asked: Asked, response: InferResponse, exchange: Exchange
) -> None:
    asked, response = await inference.classified_if_slow(model, asked, response)
    outputs = inference.outputs_as_wished(model, response, asked.wishes)
    if http_messages.is_quick_to_write(asked, response):
        parts = http_messages.write(model, asked, response, outputs)
    else:
        parts = await asyncio.to_thread(http_messages.write, model, asked, response, outputs)
    content = b"".join(parts)
    headers: list[tuple[bytes, bytes]] = []
    if (accepted := exchange.header(b"accept-encoding")) is not None:
        content, headers = await http_bodies.compressed(content, accepted)
    if len(parts) == 1:
        await exchange.respond(200, content, headers)
    else:
        headers.append((_JSON_LENGTH, b"%d" % len(parts[0])))
        await exchange.respond(200, content, headers, b"application/octet-stream")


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
