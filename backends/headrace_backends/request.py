"""A request inside a worker, and its responses' way back."""

from __future__ import annotations

import traceback
from collections.abc import Sequence
from itertools import islice
from typing import Any

from . import arrays
from .contract.channel import Buffer, ChannelError, MemoryFullError
from .interface import Array, ModelError, Request, Response
from .link import Link

OPEN: dict[int, WorkerRequest] = {}
"""A worker's requests that have not ended, by key."""


class WorkerRequest:
    __slots__ = (
        *("_may_run_again", "cancelled", "fault", "id", "inputs", "key", "outputs", "parameters"),
    )

    def __init__(
        self,
        key: int,
        id: str,
        parameters: dict[str, Any],
        outputs: list[str],
        may_run_again: bool,
    ) -> None:
        self.key = key
        self.id = id
        self.parameters = parameters
        self.outputs = outputs
        self.inputs: dict[str, Array] = {}
        self.cancelled = False
        self._may_run_again = may_run_again
        """No longer once anything has been sent."""
        self.fault: ModelError | None = None
        """Why it cannot be given to the model."""
        OPEN[key] = self

    @property
    def is_open(self) -> bool:
        return OPEN.get(self.key) is self

    def is_cancelled(self) -> bool:
        if not self.cancelled:
            Link.current.catch_up()
        return self.cancelled

    def send(self, response: Response | None, *, last: bool) -> None:
        # This and run_again each write their flag before they read the other's, so need no lock.
        self._may_run_again = False
        if not self.cancelled and self.is_open:
            payload: list[Buffer] = []
            send_results([self.result(response, payload, last=last)], None, payload)

    def run_again(self) -> bool:
        was_cancelled, self.cancelled = self.cancelled, True
        if not self._may_run_again:
            self.cancelled = was_cancelled
            return False
        OPEN.pop(self.key, None)
        Link.current.send(["again", self.key])
        return True

    def result(self, response: Response | None, payload: list[Buffer], *, last: bool) -> list[Any]:
        """As the contract has it. The tensors' bytes are added to `payload`."""
        if last:
            OPEN.pop(self.key, None)
        if response is None:
            return [self.key, None, None, None, last]
        error = response.error
        if error is None:
            try:
                tensors, parts = arrays.encode_all(response.outputs, self.outputs)
            except Exception as cause:
                error = as_model_error(cause)
            else:
                payload += parts
                return [self.key, tensors, response.parameters, None, last]
        return _failure(self.key, error, last)


def send_results(
    results: Sequence[list[Any]], timing: Sequence[int] | None, payload: Sequence[Buffer]
) -> None:
    try:
        Link.current.send(["results", results, timing], payload)
    except ChannelError as error:
        if len(results) > 1:
            # Only a response that does not fit alone fails. Each tensor is one part.
            parts = iter(payload)
            for each in results:
                send_results([each], None, list(islice(parts, len(each[1] or ()))))
            send_results([], timing, ())
            return
        is_full = isinstance(error, MemoryFullError)
        failure = ModelError(f"The response's {error}.", "unavailable" if is_full else "internal")
        ((key, *_, last),) = results
        Link.current.send(["results", [_failure(key, failure, last)], timing])


def fail_batch(batch: Sequence[Request], error: BaseException) -> list[Response | None]:
    """Only running them one by one can tell which request was the bad one."""
    is_spared = [len(batch) > 1 and request.run_again() for request in batch]
    if all(is_spared):
        Link.current.log("verbose", f"a batch is run again one by one, after {error!r}")
        return [None] * len(batch)
    failure = Response({}, error=as_model_error(error))
    return [None if spared else failure for spared in is_spared]


def as_model_error(error: BaseException) -> ModelError:
    """Of an error that nobody foresaw, the client hears the cause and the log has the stack.

    The cause may quote a request, so only a verbose log has it.
    """
    if isinstance(error, ModelError):
        return error
    summary = f"{type(error).__name__}: {error}"
    stack = "".join(traceback.format_tb(error.__traceback__))
    Link.current.log("error", f"{type(error).__name__}\n{stack}")
    Link.current.log("verbose", summary)
    if isinstance(error, OSError) and error.filename is not None:
        summary = f"{type(error).__name__}: {error.strerror}"
    return ModelError(summary)


def _failure(key: int, error: ModelError, last: bool) -> list[Any]:
    return [key, None, None, (error.code, str(error).encode(errors="replace").decode()), last]
