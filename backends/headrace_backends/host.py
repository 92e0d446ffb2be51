"""A worker's life: load the model, run batches as they come, and stop."""

from __future__ import annotations

import gc
import traceback
from collections import deque
from pathlib import Path
from time import monotonic_ns
from typing import Any, NoReturn

from . import arrays, calls
from .contract.channel import Buffer
from .exiting import run_then_exit
from .interface import Backend, ModelError, ModelSpec, Response
from .link import Link
from .loading import backend_for
from .request import OPEN, WorkerRequest, fail_batch, send_results


def serve(socket_fd: int, memory_fd: int) -> NoReturn:
    run_then_exit(_Host(socket_fd, memory_fd).run)


class _Host:
    def __init__(self, socket_fd: int, memory_fd: int) -> None:
        self._orders: deque[list[Any]] = deque()
        self._is_stateless = True
        self._link = Link(socket_fd, memory_fd, self._take)

    def run(self) -> None:
        spec = ModelSpec(**self._next_order()[1])
        try:
            backend = self._load(spec)
        except (Exception, SystemExit) as error:
            self._link.send(["failed", _reason(error, spec).encode(errors="replace").decode()])
            return
        gc.freeze()
        self._link.send(["ready"])
        while (order := self._next_order())[0] != "stop":
            self._execute(backend, order[1], order[2])
        try:
            backend.stop()
        except Exception as error:
            self._link.log("error", f"finalize failed: {_reason(error, spec)}")

    def _load(self, spec: ModelSpec) -> Backend:
        backend = backend_for(spec)
        config = backend.complete_config() if spec.completes_config else spec.config
        self._link.send(["configured", config])
        if (order := self._next_order())[0] != "start":
            raise ModelError("it was stopped while it loaded")
        self._is_stateless = "sequence_batching" not in order[1]
        backend.start(order[1])
        return backend

    def _next_order(self) -> list[Any]:
        self._link.wait_until(self._orders.__len__)
        return self._orders.popleft()

    def _take(self, message: list[Any], payload: Buffer) -> None:
        if message[0] == "execute":
            began, at, batch = monotonic_ns(), 0, []
            for key, id, parameters, outputs, tensors in message[1]:
                request = WorkerRequest(key, id, parameters, outputs, self._is_stateless)
                batch.append(request)
                try:
                    request.inputs, at = arrays.decode_all(tensors, payload, at, "Input")
                except ModelError as error:
                    request.fault = error.with_traceback(None)
                    at += sum(size for *_, size in tensors)
            self._orders.append(["execute", batch, monotonic_ns() - began])
        elif message[0] == "called":
            calls.take(message, payload)
        elif message[0] != "cancel":
            self._orders.append(message)
        elif (unwanted := OPEN.pop(message[1], None)) is not None:
            unwanted.cancelled = True

    def _execute(self, backend: Backend, batch: list[WorkerRequest], decode_ns: int) -> None:
        began = monotonic_ns()
        for request in batch:
            if request.cancelled or request.fault:
                batch = list(filter(_is_runnable, batch))
                break
        try:
            responses = backend.execute(batch) if batch else ()
        except Exception as error:
            responses = fail_batch(batch, error)
        computed = monotonic_ns()
        payload: list[Buffer] = []
        results = []
        for request, response in zip(batch, responses):
            if response is not None:
                results.append(request.result(response, payload, last=True))
        timing = began - decode_ns, decode_ns, computed - began, monotonic_ns() - computed
        send_results(results, timing, payload)
        if self._orders and computed - began > 1_000_000:
            # Those that wait here may have been cancelled meanwhile.
            self._link.catch_up()


def _is_runnable(request: WorkerRequest) -> bool:
    if request.fault is not None:
        request.send(Response({}, error=request.fault), last=True)
        return False
    return not request.cancelled


def _reason(error: BaseException, spec: ModelSpec) -> str:
    """With the last line of the model's own code that was running."""
    if isinstance(error, ModelError):
        return str(error)
    if isinstance(error, SyntaxError):
        return f"{error.filename}, line {error.lineno}: {error.msg}"
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if Path(spec.file).parent in Path(frame.filename).parents]
    where = f"{own[-1].filename}, line {own[-1].lineno}: " if own else ""
    return f"{where}{type(error).__name__}: {error}"
