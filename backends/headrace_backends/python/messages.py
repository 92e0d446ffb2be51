"""pb_utils's requests, responses and response senders."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ..calls import Call, note_response_to
from ..interface import Array, Request, Response
from .errors import TritonError, TritonModelException
from .scripting import Caller, as_text, only_response, only_response_later
from .tensor import Tensor

SEQUENCE_START = 1
SEQUENCE_END = 2
COMPLETE_FINAL = 1
RELEASE_ALL = 1

# These have methods of their own.
_RESERVED = ("sequence_id", "sequence_start", "sequence_end", "priority", "timeout")


class InferenceResponse:
    __slots__ = ("_error", "_parameters", "_tensors")

    def __init__(
        self,
        output_tensors: Iterable[Tensor] | None = (),
        error: TritonError | str | None = None,
        parameters: dict[str, Any] | None = None,
    ) -> None:
        self._tensors = list(output_tensors or ())
        for tensor in self._tensors:
            if not isinstance(tensor, Tensor):
                raise TritonModelException(
                    f"output_tensors must be pb_utils.Tensor, not {type(tensor).__name__}"
                )
        if not (error is None or isinstance(error, TritonError)):
            error = TritonError(str(error))
        self._error = error
        self._parameters = parameters and _checked(parameters)

    @classmethod
    def of(cls, response: Response | None) -> InferenceResponse:
        if response is None:
            return cls()
        tensors = [Tensor(name, array) for name, array in response.outputs.items()]
        error = None if response.error is None else TritonError.of(response.error)
        return cls(tensors, error, response.parameters)

    def output_tensors(self) -> list[Tensor]:
        return self._tensors

    def has_error(self) -> bool:
        return self._error is not None

    def error(self) -> TritonError | None:
        return self._error

    def parameters(self) -> str:
        return json.dumps(self._parameters or {})

    def as_response(self) -> Response:
        if self._error is not None:
            return Response({}, error=self._error.as_model_error())
        outputs = {}
        for each in self._tensors:
            outputs[each.name()] = each.array
        return Response(outputs, self._parameters)


class InferenceResponseSender:
    def __init__(self, request: Request, is_decoupled: bool) -> None:
        self._request = request
        self._is_decoupled = is_decoupled
        self._is_closed = False

    def send(self, response: InferenceResponse | None = None, flags: int = 0) -> None:
        if self._is_closed:
            raise TritonModelException("the response sender is closed: its final flag was sent")
        if flags not in (0, COMPLETE_FINAL) or (response is None and not flags):
            raise TritonModelException("send needs a response, the final flag, or both")
        self._is_closed = flags == COMPLETE_FINAL
        last = self._is_closed or not self._is_decoupled
        note_response_to(self._request)
        self._request.send(None if response is None else response.as_response(), last=last)

    def is_cancelled(self) -> bool:
        return self._request.is_cancelled()


@dataclass
class _Trace:
    key: int | None
    """Of the request that it belongs to."""

    def get_context(self) -> None:
        """Spans get their ids only when the request has ended, so there is none to give."""


class InferenceRequest:
    __slots__ = ("_is_decoupled", "_request", "_sender")
    _request: Request
    _is_decoupled: bool
    _sender: InferenceResponseSender | None

    def __init__(
        self,
        request_id: str = "",
        correlation_id: int | str = 0,
        inputs: Iterable[Tensor] = (),
        requested_output_names: Iterable[str] = (),
        model_name: str = "",
        model_version: int = -1,
        flags: int = 0,
        timeout: int = 0,
        preferred_memory: object = None,
        trace: object = None,
        parameters: dict[str, Any] | None = None,
    ) -> None:
        """One that the model makes, to call another."""
        given = {"sequence_id": correlation_id, "timeout": max(int(timeout), 0)}
        self._request = _Outgoing(
            as_text(model_name, "model_name"),
            str(model_version) if int(model_version) > 0 else "",
            as_text(request_id, "request_id"),
            _checked(
                {**(parameters or {}), **{key: v for key, v in given.items() if v}}, "request"
            ),
            {as_text(each.name(), "an input's name"): each.array for each in inputs},
            [as_text(name, "an output's name") for name in requested_output_names],
            trace.key if isinstance(trace, _Trace) else None,
        )
        self._is_decoupled, self._sender = False, None
        self.set_flags(flags)

    @classmethod
    def of(cls, request: Request, is_decoupled: bool) -> InferenceRequest:
        self = cls.__new__(cls)
        self._request, self._is_decoupled, self._sender = request, is_decoupled, None
        return self

    @property
    def has_sender(self) -> bool:
        return self._sender is not None

    def input(self, name: str) -> Tensor | None:
        array = self._request.inputs.get(name)
        return None if array is None else Tensor(name, array)

    def inputs(self) -> list[Tensor]:
        return [Tensor(name, array) for name, array in self._request.inputs.items()]

    def request_id(self) -> str:
        return self._request.id

    def correlation_id(self) -> int | str:
        sequence: int | str = self._request.parameters.get("sequence_id", 0)
        return sequence

    def flags(self) -> int:
        given = self._request.parameters
        starts, ends = bool(given.get("sequence_start")), bool(given.get("sequence_end"))
        return SEQUENCE_START * starts | SEQUENCE_END * ends

    def set_flags(self, flags: int) -> None:
        for key, flag in (("sequence_start", SEQUENCE_START), ("sequence_end", SEQUENCE_END)):
            self._request.parameters.pop(key, None)
            if flags & flag:
                self._request.parameters[key] = True

    def exec(self, decoupled: bool = False) -> InferenceResponse | ResponseIterator:
        call = self._call()
        return ResponseIterator(call) if decoupled else InferenceResponse.of(only_response(call))

    async def async_exec(self, decoupled: bool = False) -> InferenceResponse | ResponseIterator:
        if decoupled:
            return self.exec(decoupled)
        return InferenceResponse.of(await only_response_later(self._call()))

    def timeout(self) -> int:
        return int(self._request.parameters.get("timeout", 0))

    def parameters(self) -> str:
        given = self._request.parameters
        return json.dumps({key: value for key, value in given.items() if key not in _RESERVED})

    def requested_output_names(self) -> set[str]:
        return set(self._request.outputs)

    def trace(self) -> _Trace:
        return _Trace(getattr(self._request, "key", None))

    def is_cancelled(self) -> bool:
        return self._request.is_cancelled()

    def get_response_sender(self) -> InferenceResponseSender:
        if self._sender is None:
            self._sender = InferenceResponseSender(self._request, self._is_decoupled)
        return self._sender

    def set_release_flags(self, flags: int) -> None:
        if flags != RELEASE_ALL:
            raise TritonModelException("rescheduling a request is not supported")

    def _call(self) -> Call:
        if not isinstance(own := self._request, _Outgoing):
            raise TritonModelException("only a request that the model has made can be executed")
        arguments = own.trace_key, own.model, own.version, own.id, own.parameters, own.outputs
        return Caller.call(arguments, own.inputs)


@dataclass
class _Outgoing:
    model: str
    version: str
    id: str
    parameters: dict[str, Any]
    inputs: dict[str, Array]
    outputs: list[str]
    trace_key: int | None

    def is_cancelled(self) -> bool:
        return False

    def send(self, response: Response | None, *, last: bool) -> None:
        raise TritonModelException("a request that the model has made has no response sender")

    def run_again(self) -> bool:
        return False


class ResponseIterator:
    """As in Triton, its last response is empty if the model ended with only its final flag."""

    def __init__(self, call: Call) -> None:
        self._call = call

    def __iter__(self) -> ResponseIterator:
        return self

    def __next__(self) -> InferenceResponse:
        if self._call.has_ended:
            raise StopIteration
        return InferenceResponse.of(self._call.next())

    def cancel(self) -> None:
        self._call.cancel()


def _checked(parameters: dict[str, Any], side: str = "response") -> dict[str, Any]:
    for key, value in parameters.items():
        is_number = isinstance(value, float) and math.isfinite(value)
        is_whole = isinstance(value, int) and -(2**63) <= value < 2 ** (
            64 if side == "request" else 63
        )
        if not isinstance(key, str) or not (is_number or is_whole or isinstance(value, str)):
            raise TritonModelException(
                f"{side} parameter {key!r} must be a string, a bool or a finite 64-bit number"
            )
        f"{key}{value}".encode()  # Raises on a lone surrogate, which the channel cannot carry.
    return dict(parameters)
