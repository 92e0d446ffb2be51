"""Responses that are kept, so that the same request need not run again."""

import asyncio
import hashlib
from collections import OrderedDict
from time import monotonic_ns

from msgspec.structs import replace

from headrace.core.caller import Patterns
from headrace.core.errors import CancelledRequestError
from headrace.core.inference import Call, InferRequest, Inferrer, InferResponse, Outcome, Receiver
from headrace.telemetry.inference import InferStats

_ENTRY_BYTES = 512
_NOT_IN_THE_KEY = ("priority", "timeout")

_Key = tuple[object, str, tuple[Patterns, ...], bytes]


class ResponseCache:
    """One for all models. The response that was used longest ago makes room."""

    def __init__(self, size_bytes: int) -> None:
        self._free_bytes = self._size_bytes = size_bytes
        self._entries: OrderedDict[_Key, InferResponse] = OrderedDict()

    def submit(
        self, model: Inferrer, stats: InferStats, request: InferRequest, receiver: Receiver
    ) -> Call:
        """The model gives one response, which depends on nothing but the request."""
        began = monotonic_ns()
        # A pipeline's response may have come from a model that another key may not call.
        key = model, request.caller.tenant, request.caller.limits, _digest(request)
        if (response := self._entries.get(key)) is not None:
            self._entries.move_to_end(key)
            stats.cache_hits.add(took_ns := monotonic_ns() - began)
            stats.note_end(None, took_ns)
            return _Hit(receiver, response)

        def keep(outcome: Outcome, last: bool) -> None:
            if isinstance(outcome, InferResponse):
                self._keep(key, outcome)
            receiver(outcome, last)

        took_ns = monotonic_ns() - began
        call = model.submit(request, keep)
        stats.cache_misses.add(took_ns)
        return call

    def forget(self, model: Inferrer) -> None:
        for key in [key for key in self._entries if key[0] is model]:
            self._free_bytes += _size(self._entries.pop(key))

    def _keep(self, key: _Key, response: InferResponse) -> None:
        if key not in self._entries and (size := _size(response)) <= self._size_bytes:
            while self._free_bytes < size:
                self._free_bytes += _size(self._entries.popitem(last=False)[1])
            self._entries[key] = replace(response, is_cached=True)
            self._free_bytes -= size


class _Hit:
    def __init__(self, receiver: Receiver, response: InferResponse) -> None:
        self._receiver: Receiver | None = receiver
        asyncio.get_running_loop().call_soon(self._end, response)

    def cancel(self) -> None:
        self._end(CancelledRequestError("The request was cancelled."))

    def _end(self, outcome: Outcome) -> None:
        receiver, self._receiver = self._receiver, None
        if receiver is not None:
            receiver(outcome, True)


def _digest(request: InferRequest) -> bytes:
    inputs = sorted(request.inputs, key=lambda each: each.name)
    parameters = sorted(
        item for item in request.parameters.items() if item[0] not in _NOT_IN_THE_KEY
    )
    form = [(each.name, each.datatype, each.shape, len(each.data)) for each in inputs]
    digest = hashlib.sha256(ascii((form, sorted(request.outputs), parameters)).encode())
    for tensor in inputs:
        digest.update(tensor.data)
    return digest.digest()


def _size(response: InferResponse) -> int:
    tensors = sum(_ENTRY_BYTES + len(each.data) for each in response.outputs)
    return _ENTRY_BYTES + tensors + len(str(response.parameters))
