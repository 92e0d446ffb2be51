"""A request from its admission to its end, and its forms on a worker's channel."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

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


class TensorCall(msgspec.Struct, eq=False):
    key: int
    request: InferRequest
    fit: Fit
    rows: int
    kin: object
    size: int
    receiver: Receiver
    lane: Lane
    arrived_ns: int
    abandon: Callable[["TensorCall", errors.RequestError], None]
    has_place: bool = False
    """In the order of responses, where that is preserved."""

    instance: Instance | None = None
    timer: asyncio.Handle | None = None
    deadline: asyncio.Handle | None = None
    error: errors.RequestError | None = None

    def cancel(self) -> None:
        self.abandon(self, errors.CancelledRequestError("The request was cancelled."))


def orders_for(
    batch: Sequence[TensorCall], all_outputs: Sequence[str]
) -> tuple[list[Any], list[Buffer]]:
    """As the worker is told of it, and the tensors' bytes."""
    orders, payload = [], []
    for call in batch:
        request, shapes = call.request, call.fit.model_shapes
        entries: list[Any] = []
        for each in request.inputs:
            entries.append((each.name, each.datatype, shapes[len(entries)], len(each.data)))
            payload.append(each.data)
        outputs = request.outputs or all_outputs
        orders.append((call.key, request.id, request.parameters, outputs, entries))
    return orders, payload


def read_tensors(entries: list[Any], payload: Buffer, at: int) -> tuple[list[Tensor], int]:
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
