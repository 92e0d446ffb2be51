"""ModelInfer and ModelStreamInfer."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from headrace.access.rights import READ
from headrace.api.gate import Gate
from headrace.api.grpc.call import GrpcCall
from headrace.api.services import Services
from headrace.api.v2 import grpc_calls, grpc_messages, inference
from headrace.api.v2.inference import Asked
from headrace.api.v2.precedent import Precedent
from headrace.api.v2.raw_contents import INFER_RESPONSE_TAG, field_head
from headrace.api.watching import watch_message
from headrace.core.errors import CancelledRequestError, RequestError, UnavailableError
from headrace.core.http2 import Headers
from headrace.core.inference import Buffer, Call, InferResponse, Outcome, Parameters
from headrace.core.protos.inference_pb2 import (
    ModelInferRequest,
    ModelStreamInferResponse,
)
from headrace.core.responses import Inbox, InOrder, response_in, submit_for_one
from headrace.core.spans import Span
from headrace.repository.served import ServedModel

_FINAL = "triton_final_response"
# Beyond these, a stream's further requests wait in the client.
_MAX_OPEN_REQUESTS = 1024
_MAX_OPEN_BYTES = 256 << 20


class InferShortcut:
    """The usual ModelInfer goes to its model and back with no task.

    It serves the calls of one connection, for as long as they have the same headers.
    """

    def __init__(self, services: Services, headers: Headers) -> None:
        self._services, self._headers = services, headers
        self._size = 0
        """Of the last message that was parsed."""
        self._precedent: Precedent | None = None
        self._model = self._version = ""
        """Those that the precedent names."""

    def takes(self, call: GrpcCall) -> bool:
        """As the gate would, which is left to refuse and to trace."""
        services = self._services
        if call.headers is not self._headers or services.tracer.is_on:
            return False
        if services.key not in services.settings.keys.in_force:
            return False
        try:
            services.key.count_request()
        except RequestError:
            return False
        call.on_message = self.answer
        return True

    def answer(self, call: GrpcCall, data: Buffer | None) -> None:
        services, precedent = self._services, self._precedent
        try:
            if data is None:
                grpc_calls.run(call, _infer_in_a_task(services, call, None, None))
            elif (
                precedent is None
                or (request := precedent.request_in(data)) is None
                or services.catalog.find(self._model, self._version).signature.decoupled
            ):
                self._read(call, data)
            else:
                model = services.catalog.route(self._model, self._version, request)
                reply = partial(_reply, call, model, precedent.asked, precedent)
                call.on_cancel = model.submit(request, reply).cancel
        except Exception as error:
            grpc_calls.fail(call, error)

    def _read(self, call: GrpcCall, data: Buffer) -> None:
        services = self._services
        if parsed := grpc_messages.parse_if_quick(data):
            message, raw = parsed
            name, version = message.model_name, message.model_version
            is_decoupled = services.catalog.find(name, version).signature.decoupled
            if not (is_decoupled or grpc_messages.is_slow_to_read(len(data), message, raw)):
                asked = grpc_messages.read(message, raw, services)
                # A client that mixes its requests would pay for one precedent after another.
                if len(data) == self._size:
                    self._precedent = grpc_messages.as_precedent(data, asked)
                    self._model, self._version = name, version
                self._size = len(data)
                model = services.catalog.route(name, version, asked.request)
                reply = partial(_reply, call, model, asked, None)
                call.on_cancel = model.submit(asked.request, reply).cancel
                return
        grpc_calls.run(call, _infer_in_a_task(services, call, data, parsed))


def _reply(
    call: GrpcCall,
    model: ServedModel,
    asked: Asked,
    precedent: Precedent | None,
    outcome: Outcome,
    last: bool,
) -> None:
    if call.has_ended:
        return
    try:
        response = response_in(outcome)
        if precedent is None or (parts := precedent.answer_for(model, response)) is None:
            if inference.is_slow_to_classify(asked, response):
                grpc_calls.run(call, _written(model, asked, response, response.parameters))
                return
            parts = grpc_messages.write(model, asked, response, response.parameters)
            if precedent is not None:
                precedent.note_answer(model, response, parts)
        call.reply(parts)
    except Exception as error:
        grpc_calls.fail(call, error)


async def _infer_in_a_task(
    services: Services, call: GrpcCall, data: Buffer | None, parsed: grpc_messages.Parsed | None
) -> list[Buffer]:
    if data is None:
        parsed = await _parse(data := await grpc_calls.only_message(call))
    parsed = parsed or await asyncio.to_thread(grpc_messages.parse_in_pieces, data)
    model, asked = await _read(services, len(data), *parsed)
    inference.refuse_decoupled(model, "ModelStreamInfer")
    running, outcome = submit_for_one(model, asked.request)
    try:
        response = response_in(await outcome)
    finally:
        running.cancel()
    return await _written(model, asked, response, response.parameters)


async def _written(
    model: ServedModel, asked: Asked, response: InferResponse, parameters: Parameters | None
) -> list[Buffer]:
    asked, response = await inference.classified_if_slow(model, asked, response)
    return grpc_messages.write(model, asked, response, parameters)


async def _parse(data: Buffer) -> grpc_messages.Parsed:
    parsed = grpc_messages.parse_if_quick(data)
    return parsed or await asyncio.to_thread(grpc_messages.parse_in_pieces, data)


async def _read(
    services: Services, size: int, message: ModelInferRequest, raw: Sequence[Buffer]
) -> tuple[ServedModel, Asked]:
    if grpc_messages.is_slow_to_read(size, message, raw):
        asked = await asyncio.to_thread(grpc_messages.read, message, raw, services)
    else:
        asked = grpc_messages.read(message, raw, services)
    return services.catalog.route(message.model_name, message.model_version, asked.request), asked


async def stream_infer(gate: Gate, stopping: asyncio.Event, call: GrpcCall) -> None:
    stream = _Stream(gate, call)
    reading = asyncio.create_task(stream.read())
    stopper = asyncio.create_task(stopping.wait())
    stopper.add_done_callback(lambda _: reading.cancel())
    try:
        await stream.write(reading)
        if reading.cancelled():
            raise UnavailableError("The server is stopping.")
        reading.result()
    finally:
        stopper.cancel()
        stream.cancel_calls()


@dataclass(eq=False, slots=True)
class _Open:
    """A request of a stream, until its last response has been written."""

    size: int
    id: str = ""
    span: Span | None = None
    accepted: tuple[ServedModel, Asked, Call] | None = None


class _Stream:
    def __init__(self, gate: Gate, call: GrpcCall) -> None:
        self._gate = gate
        self._call = call
        self._ends_on_error = call.headers.get(b"triton_grpc_error") == b"true"
        self._inbox: Inbox[_Open | None] = Inbox()
        self._in_order = InOrder()
        self._open: set[_Open] = set()
        self._open_bytes = 0
        self._written = asyncio.Event()

    async def read(self) -> None:
        async for data in self._call:
            # Each time, as a stream may outlast its key.
            services = self._gate.admit(READ, self._call.headers.get)
            message = ModelInferRequest()
            span = watch_message(services.tracer, self._call)
            try:
                message, raw = await _parse(data)
                services.key.count_request()
                model, asked = await _read(services.within(span), len(data), message, raw)
            except RequestError as error:
                receiver = partial(self._inbox.put, self._add(0, message.id, span))
                self._in_order.place_for(receiver)(error, True)
            else:
                self._submit(self._add(len(data), message.id, span), model, asked)
            while self._is_full:
                self._written.clear()
                await self._written.wait()

    async def write(self, reading: asyncio.Task[None]) -> None:
        """Until the reading has ended, and all that it took in is answered."""
        reading.add_done_callback(lambda _: self._inbox.put(None, None, True))
        while self._open or not reading.done():
            request, outcome, last = await self._inbox.get()
            if request is None:
                continue
            if parts := await self._message(request, outcome, last):
                await self._call.write(*parts)
            if last:
                grpc_calls.end_span(request.span, None)
                self._open.remove(request)
                self._open_bytes -= request.size
            self._written.set()

    def cancel_calls(self) -> None:
        for request in self._open:
            grpc_calls.end_span(request.span, CancelledRequestError("The call has ended."))
            if request.accepted is not None:
                request.accepted[2].cancel()
                request.accepted = None

    @property
    def _is_full(self) -> bool:
        has_many = len(self._open) >= _MAX_OPEN_REQUESTS or self._open_bytes > _MAX_OPEN_BYTES
        return has_many or self._inbox.is_half_full

    def _add(self, size: int, id: str, span: Span | None) -> _Open:
        self._open.add(request := _Open(size, id, span))
        self._open_bytes += size
        return request

    def _submit(self, request: _Open, model: ServedModel, asked: Asked) -> None:
        """As in Triton, only a decoupled model's responses may pass one another."""
        receiver = partial(self._inbox.put, request)
        place = receiver if model.signature.decoupled else self._in_order.place_for(receiver)
        try:
            request.accepted = model, asked, model.submit(asked.request, place)
        except Exception as error:
            place(
                error
                if isinstance(error, RequestError)
                else grpc_calls.told(error, request.span)[0],
                True,
            )

    async def _message(self, request: _Open, outcome: Outcome, last: bool) -> list[Buffer]:
        """The parts of a ModelStreamInferResponse, if there is to be one."""
        if request.accepted is not None:
            model, asked, _ = request.accepted
            # The call refers to the request through its receiver, and both hold tensors.
            request.accepted = None if last else request.accepted
            if outcome is None and not (last and asked.wants_empty_final):
                return []
            if not isinstance(outcome, RequestError):
                response = outcome or InferResponse(())
                try:
                    parameters = {**(response.parameters or {}), _FINAL: last}
                    parts = await _written(model, asked, response, parameters)
                    return [field_head(INFER_RESPONSE_TAG, sum(map(len, parts))), *parts]
                except RequestError as error:
                    outcome = error.with_traceback(None)
        assert isinstance(outcome, RequestError)
        grpc_calls.end_span(request.span, outcome)
        if self._ends_on_error:
            raise outcome
        failure = ModelStreamInferResponse(
            error_message=grpc_calls.told(outcome, request.span)[1] or "The model failed."
        )
        failure.infer_response.id = request.id
        failure.infer_response.parameters[_FINAL].bool_param = last
        return [failure.SerializeToString()]
