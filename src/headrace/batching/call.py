"""A request from its admission to its end, and its forms on a worker's channel."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from headrace.batching.queue import Lane
from headrace.batching.rate_limiter import Claim
from headrace.core import errors
from headrace.core.inference import Buffer, InferRequest, Receiver, Tensor
from headrace.core.redaction import for_client
from headrace.core.signature import Fit
from headrace.workers.tensor_worker import TensorWorker
from headrace_backends.contract import MAX_UNREAD_BYTES

_ERRORS: dict[str, type[errors.RequestError]] = {
    "invalid": errors.InvalidRequestError,
    "not_found": errors.NotFoundError,
    "exists": errors.ConflictError,
    "unavailable": errors.UnavailableError,
    "unsupported": errors.UnimplementedError,
    "cancelled": errors.CancelledRequestError,
}


class Instance:
    def __init__(self, worker: TensorWorker, claim: Claim | None = None) -> None:
        self.worker = worker
        self.claim = claim
        self.batches: deque[list[TensorCall]] = deque()
        """Sent, and not yet run. The first is running."""
        self.calls: dict[int, TensorCall] = {}
        """All that its scheduler has open, by key."""
        self.open_calls = 0
        self.is_healthy = True
        self.has_answered = False

    @property
    def is_far_behind(self) -> bool:
        """In reading the responses to its own calls."""
        if (excess := self.worker.unread_bytes - MAX_UNREAD_BYTES) <= 0:
            return False
        return excess > sum(call.size for batch in list(self.batches)[1:] for call in batch)


class TensorCall:
    __slots__ = (
        *("_abandon", "arrived_ns", "error", "fit", "has_place", "instance", "key", "kin"),
        *("lane", "receiver", "request", "rows", "size", "timer", "deadline"),
    )

    def __init__(
        self,
        key: int,
        request: InferRequest,
        fit: Fit,
        receiver: Receiver,
        lane: Lane,
        arrived_ns: int,
        abandon: Callable[["TensorCall", errors.RequestError], None],
    ) -> None:
        self.key = key
        self.request = request
        self.fit = fit
        self.rows = fit.rows
        self.kin = fit.kin
        self.size = sum([len(tensor.data) for tensor in request.inputs])
        self.receiver = receiver
        self.lane = lane
        self.arrived_ns = arrived_ns
        self.has_place = False
        """In the order of responses, where that is preserved."""
        self.instance: Instance | None = None
        self.timer: asyncio.Handle | None = None
        self.deadline: asyncio.Handle | None = None
        self.error: errors.RequestError | None = None
        self._abandon = abandon

    def cancel(self) -> None:
        self._abandon(self, errors.CancelledRequestError("The request was cancelled."))

    def order(self, all_outputs: Sequence[str], payload: list[Buffer]) -> tuple[Any, ...]:
        """As the worker is told of it. The tensors' bytes are added to `payload`."""
        request, tensors = self.request, []
        for tensor, shape in zip(request.inputs, self.fit.model_shapes):  # noqa: B905 (for speed)
            tensors.append((tensor.name, tensor.datatype, shape, len(tensor.data)))
            payload.append(tensor.data)
        return self.key, request.id, request.parameters, request.outputs or all_outputs, tensors


def read_tensors(entries: list[Any], payload: memoryview, at: int) -> tuple[list[Tensor], int]:
    """Copies them out, and gives the place after them."""
    tensors = []
    for name, datatype, shape, size in entries:
        tensors.append(Tensor(name, datatype, tuple(shape), bytes(payload[at : at + size])))
        at += size
    return tensors, at


def read_error(code: str, message: str) -> errors.RequestError:
    return _ERRORS.get(code, errors.ModelFailedError)(for_client(message))


def code_of(error: errors.RequestError) -> str:
    if isinstance(error, errors.UnknownModelError):
        return "not_found"
    if isinstance(error, errors.QueueFullError | errors.DeadlineError):
        return "unavailable"
    codes = {kind: code for code, kind in _ERRORS.items()}
    return next((codes[kind] for kind in type(error).__mro__ if kind in codes), "internal")
