"""The calls that one instance's Python code makes to other models: business logic scripting."""

import asyncio
import contextlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

from msgspec.structs import replace

from headrace.access.audit import Deed
from headrace.batching.call import Instance, TensorCall, code_of, read_tensors
from headrace.core import errors
from headrace.core.callee import Callee, Models, models_under
from headrace.core.caller import Caller, jointly
from headrace.core.inference import Buffer, Call, InferRequest, InferResponse, Outcome
from headrace.pipelines.waits import Wait, Waits
from headrace_backends.contract import UNREAD
from headrace_backends.contract.channel import ChannelError

log = logging.getLogger(__name__)


class Loader(Protocol):
    """Its methods raise RequestError."""

    async def load(self, name: str, config: str | None, files: dict[str, bytes]) -> None: ...

    async def unload(self, name: str, *, with_steps: bool) -> None: ...


@dataclass(slots=True)
class _Open:
    call: Call
    wait: Wait


class NestedCalls:
    """Whoever makes one must `close` it."""

    def __init__(
        self,
        models: Models,
        loader: Loader,
        waits: Waits,
        model: Callee,
        named: Sequence[str],
        instance: Instance,
    ) -> None:
        """`named` are the models that it may call for anyone."""
        self._models, self._loader, self._waits = models, loader, waits
        self._model, self._named, self._instance = model, named, instance
        self._open: dict[int, _Open] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        waits.add_instance(model, instance)

    @property
    def is_waiting(self) -> bool:
        return bool(self._open or self._tasks)

    def take(self, message: list[Any], payload: Buffer) -> None:
        kind, number, *rest = message
        try:
            if kind == "call":
                self._call(number, payload, *rest)
            elif kind != "drop":
                operation, name, option, entries = rest
                files = {t.name: bytes(t.data) for t in read_tensors(entries, payload, 0)[0]}
                caller = jointly({call.request.caller for call in self._running})
                control = self._control(number, caller, operation, name, option, files)
                task = asyncio.create_task(control)
                self._tasks.add(task)
                task.add_done_callback(self._tasks.discard)
            elif number in self._open:
                self._open[number].call.cancel()
        except errors.RequestError as error:
            self._send(number, error, True)

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        for each in list(self._open.values()):
            each.call.cancel()
        self._open.clear()
        self._waits.remove_instance(self._model, self._instance)

    @property
    def _running(self) -> Sequence[TensorCall]:
        return self._instance.batches[0] if self._instance.batches else ()

    def _caller_for(self, owners: Sequence[int]) -> Caller:
        """A call that no request is left for is the model's own: its answer reaches no client."""
        calls = self._instance.calls
        found = [calls[key] for key in owners if key in calls]
        if len(found) < len(owners):
            # One that was cancelled is still in its batch.
            keys = set(owners)
            found += [call for call in self._running if call.key in keys]
        return jointly({call.request.caller for call in found})

    def _call(
        self,
        number: int,
        payload: Buffer,
        blocks: bool,
        owners: list[int],
        traced: int | None,
        name: str,
        version: str,
        id: str,
        parameters: dict[str, Any],
        outputs: list[str],
        entries: list[Any],
    ) -> None:
        caller = self._caller_for(owners)
        if traced in owners and (span := self._caller_for([traced]).span):
            caller = replace(caller, span=span)
        inputs, timeout_us = read_tensors(entries, payload, 0)[0], parameters.get("timeout", 0)
        models = self._models.seen_by(caller.allowed(self._named))
        model = models.route(name, version, InferRequest(inputs, (), id, parameters, caller=caller))
        # Of its leave, only that for this model's adapters goes further.
        caller = caller.allowed([each for each in self._named if each.startswith(f"{name}:")])
        wait = Wait(
            self._instance,
            [model, *models_under(model, self._models)],
            [call.request.origin for call in self._running],
        )
        if blocks and not self._waits.begin(wait):
            raise errors.UnavailableError(
                f"The call could never be answered: each instance that {name!r} needs is waiting, "
                f"in the end, for {self._model.name!r}. Give one of them more instances."
            )
        if type(timeout_us) is not int or timeout_us < 0:
            # It is then a parameter of the model's own.
            timeout_us = 0
        request = InferRequest(
            inputs, outputs, id, parameters, timeout_us=timeout_us, origin=wait, caller=caller
        )
        try:
            self._open[number] = _Open(model.submit(request, partial(self._receive, number)), wait)
        except errors.RequestError:
            self._waits.end(wait)
            raise
        if blocks and (claim := self._instance.claim) is not None:
            # The model that is called may need the same resources.
            claim.limiter.release(claim)

    async def _control(
        self,
        number: int,
        caller: Caller,
        operation: str,
        name: str,
        option: Any,
        files: dict[str, bytes],
    ) -> None:
        outcome: Outcome = None
        caller = caller.allowed(self._named)
        try:
            if operation == "is_ready":
                is_ready = False
                with contextlib.suppress(errors.RequestError):
                    is_ready = self._models.seen_by(caller).find(name, option).is_ready
                outcome = InferResponse((), {"ready": is_ready})
            else:
                tenant, peer = caller.tenant.rpartition("\n")[0], f"model {self._model.name}"
                with Deed(f"model.{operation}", name, caller.key_name, tenant, peer, ""):
                    await self._change(caller, operation, name, option, files)
        except errors.RequestError as error:
            outcome = error.with_traceback(None)
        except Exception as error:
            # The caller waits for an answer, whatever has happened.
            outcome = errors.InternalError(f"The server failed to {operation} it.", repr(error))
        self._send(number, outcome, True)

    async def _change(
        self, caller: Caller, operation: str, name: str, option: Any, files: dict[str, bytes]
    ) -> None:
        if name == self._model.name:
            raise errors.InvalidRequestError(f"A model cannot {operation} itself.")
        if not caller.may_call(name):
            raise errors.ForbiddenError(f"This key may not {operation} {errors.quoted(name)}.")
        if operation == "load":
            await self._loader.load(name, option or None, files)
        else:
            await self._loader.unload(name, with_steps=option)

    def _receive(self, number: int, outcome: Outcome, last: bool) -> None:
        if not last and number in self._open and self._instance.is_far_behind:
            call = self._open[number].call
            self._receive(number, errors.UnavailableError(UNREAD), True)
            # Not now: the model that is called is in the middle of answering.
            asyncio.get_running_loop().call_soon(call.cancel)
        elif number in self._open:
            if last:
                self._waits.end(self._open.pop(number).wait)
            self._send(number, outcome, last)

    def _send(self, number: int, outcome: Outcome, last: bool) -> None:
        worker = self._instance.worker
        if isinstance(outcome, errors.InternalError):
            log.error(
                "%s: a call failed: %s", self._model.name, errors.quoted(outcome.detail, 2000)
            )
        if not isinstance(outcome, InferResponse):
            failure = outcome and (code_of(outcome), str(outcome))
            worker.send(("called", number, None, None, failure, last))
            return
        tensors = outcome.outputs
        entries = [(each.name, each.datatype, each.shape, len(each.data)) for each in tensors]
        try:
            message = "called", number, entries, outcome.parameters, None, last
            worker.send(message, [each.data for each in tensors])
        except ChannelError as error:
            self._send(number, errors.BodyTooLargeError(f"The response's {error}."), last)
