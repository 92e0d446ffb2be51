"""The table of gRPC methods, each with the right that it needs."""

import asyncio
import contextlib
import inspect
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, NamedTuple

from google.protobuf import json_format
from google.protobuf.message import Message

from headrace.access.audit import Deed
from headrace.access.rights import INSPECT, OPEN, READ, RUN, Rule
from headrace.api.exchange import new_request_id
from headrace.api.gate import Gate
from headrace.api.grpc.call import GrpcCall
from headrace.api.services import Services
from headrace.api.v2 import grpc_calls, grpc_infer
from headrace.api.v2.grpc_control import CONTROLS, Control
from headrace.api.v2.grpc_standard import HEALTH, INFERENCE, REFLECTION, Health, Reflection
from headrace.api.watching import watch_call
from headrace.core.errors import RequestError, UnknownRouteError, quoted
from headrace.core.protos import inference_pb2

# Or anyone, with no key, could fill the memory through a health check.
_MAX_OPEN_CALL_BYTES = 1024


class Method(NamedTuple):
    rule: Rule
    run: Callable[[GrpcCall], Coroutine[Any, Any, Any]] | None
    """None is ModelInfer, which needs no task."""

    refused_as: Rule | None = None
    """In the audit log. A refused call's message is never read."""


class GrpcMethods:
    def __init__(self, services: Services, stopping: asyncio.Event) -> None:
        self._gate = gate = Gate(services)
        health, reflection = Health(services.catalog, stopping), Reflection()
        stream_infer = partial(grpc_infer.stream_infer, gate, stopping)
        methods = {
            f"{INFERENCE}/ModelInfer": Method(RUN, None),
            f"{INFERENCE}/ModelStreamInfer": Method(READ, stream_infer),
            f"{HEALTH}/Check": Method(OPEN, health.check),
            f"{HEALTH}/Watch": Method(OPEN, health.watch),
        }
        for service in REFLECTION:
            methods[f"{service}/ServerReflectionInfo"] = Method(INSPECT, reflection.info)
        for name, control in CONTROLS.items():
            run = partial(self._answer, name, control)
            methods[f"{INFERENCE}/{name}"] = Method(control.rule, run, control.change)
        self.by_path = {f"/{name}".encode(): method for name, method in methods.items()}

    def for_connection(self) -> Callable[[GrpcCall], None]:
        """What takes its calls."""
        shortcut: grpc_infer.InferShortcut | None = None

        def on_call(call: GrpcCall) -> None:
            nonlocal shortcut
            if shortcut is None or not shortcut.takes(call):
                shortcut = self._begin(call)

        return on_call

    def _begin(self, call: GrpcCall) -> grpc_infer.InferShortcut | None:
        rule, run, refused_as = self.by_path.get(call.headers.get(b":path", b""), _UNKNOWN)
        if (tracer := self._gate.tracer).is_on and run is None:
            watch_call(tracer, call)
        try:
            services = self._gate.admit(rule, call.headers.get)
        except RequestError as error:
            if (rule := refused_as or rule).action:
                self._deed(rule, call, "").end(error)
            grpc_calls.fail(call, error)
            return None
        if run is None:
            shortcut = grpc_infer.InferShortcut(services.within(call.span), call.headers)
            call.on_message = shortcut.answer
            return shortcut if call.span is None else None
        if rule is OPEN:
            call.room_bytes = _MAX_OPEN_CALL_BYTES
        grpc_calls.run(call, run(call))
        return None

    async def _answer(self, method: str, control: Control, call: GrpcCall) -> Message:
        data = await grpc_calls.only_message(call)
        request = grpc_calls.parse(getattr(inference_pb2, f"{method}Request"), data)
        rule = control.change if control.change and request.settings else control.rule
        target = getattr(request, "model_name", "") or getattr(request, "name", "")
        with self._deed(rule, call, target) if rule.action else contextlib.nullcontext():
            result = control.answer(self._gate.admit(rule, call.headers.get), request)
            document = await result if inspect.isawaitable(result) else result
        response: Message = getattr(inference_pb2, f"{method}Response")()
        return json_format.ParseDict(document, response)

    def _deed(self, rule: Rule, call: GrpcCall, target: str) -> Deed:
        return self._gate.deed(rule, call.headers.get, target, call.peer, new_request_id())


async def _unknown(call: GrpcCall) -> None:
    path = call.headers.get(b":path", b"").decode("latin-1")
    raise UnknownRouteError(f"There is no method {quoted(path)}.")


_UNKNOWN = Method(INSPECT, _unknown)
