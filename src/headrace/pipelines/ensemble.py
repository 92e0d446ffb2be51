"""One request's way through an ensemble.

A tensor is a stream of values if a decoupled step, or a step after one, gives it. Any other has
one value. A step runs once for each place in its streams, always with the same single values, and
so does the response: it is one more step, which takes the ensemble's outputs.
"""

import copy
from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from msgspec.structs import replace

from headrace.core import errors
from headrace.core.callee import Models
from headrace.core.inference import Call, InferRequest, InferResponse, Outcome, Receiver, Tensor
from headrace.core.responses import InOrder
from headrace.core.signature import Signature, TensorSpec
from headrace.pipelines.graph import Step, needed_for, shape_for_taker

_DEFAULT_IN_FLIGHT = 256
_MAX_BACKLOG_BYTES = 256 << 20
# What a value costs beside its bytes, roughly.
_VALUE_BYTES = 256


class Plan:
    """The steps that some outputs need, and who takes each tensor."""

    def __init__(
        self, steps: Mapping[Step, Signature], outputs: Sequence[str], max_in_flight: int
    ) -> None:
        """The steps are in order."""
        self.max_in_flight = max_in_flight or _DEFAULT_IN_FLIGHT
        self.steps = needed_for(list(steps), outputs)
        self.response = Step(-1, "", "", {name: name for name in outputs}, {})
        self.takers: dict[str, list[tuple[Step, str]]] = defaultdict(list)
        self.streams: set[str] = set()
        for step in (*self.steps, self.response):
            for name, tensor in step.inputs.items():
                self.takers[tensor].append((step, name))
        self.wanted = {
            step: tuple(name for name, tensor in step.outputs.items() if tensor in self.takers)
            for step in self.steps
        }
        for step in self.steps:
            if steps[step].decoupled or not self.streams.isdisjoint(step.inputs.values()):
                self.streams.update(step.outputs.values())
        self.stream_inputs = {
            step: [name for name, tensor in step.inputs.items() if tensor in self.streams]
            for step in (*self.steps, self.response)
        }


class _Progress:
    """Of one step, in one request."""

    __slots__ = ("calls", "has_run", "in_order", "is_over", "queues", "singles", "unfinished")

    def __init__(self, step: Step, stream_inputs: Sequence[str]) -> None:
        self.singles: dict[str, Tensor] = {}
        self.queues: dict[str, deque[Tensor | None]] = {name: deque() for name in stream_inputs}
        self.unfinished = set(step.inputs)
        """The inputs to which more may come."""
        self.calls: deque[Call] = deque()
        self.in_order = InOrder() if stream_inputs else None
        self.has_run = self.is_over = False

    @property
    def is_used_up(self) -> bool:
        if not self.queues:
            return self.has_run
        return not (self.unfinished or any(self.queues.values()))

    @property
    def can_run(self) -> bool:
        if not self.queues:
            return not (self.unfinished or self.has_run)
        return any(self.queues.values()) and all(map(self.queues.get, self.unfinished))


class EnsembleCall:
    def __init__(
        self,
        models: Models,
        signature: Signature,
        plan: Plan,
        request: InferRequest,
        receiver: Receiver,
    ) -> None:
        """The request's inputs are as the steps see them. Raises RequestError."""
        self._models = models
        self._signature = signature
        self._plan = plan
        self._request = request
        self._receiver: Receiver | None = receiver
        self._backlog_bytes = 0
        self._steps = {step: _Progress(step, each) for step, each in plan.stream_inputs.items()}
        for tensor in request.inputs:
            self._give(tensor.name, tensor)
        for name in signature.inputs:
            self._finish(name)
        try:
            self._advance()
        except errors.RequestError:
            self._end()
            raise

    def cancel(self) -> None:
        self._fail(errors.CancelledRequestError("The request was cancelled."))

    def _advance(self) -> None:
        """In order, so that one pass carries a step's end to all that come after it."""
        for step in self._plan.steps:
            progress = self._steps[step]
            if progress.is_over or (progress.unfinished and not progress.queues):
                continue
            while progress.can_run and len(progress.calls) < self._plan.max_in_flight:
                if (inputs := self._take(progress)) is not None:
                    self._submit(step, progress, inputs)
            if progress.is_used_up and not progress.calls:
                progress.is_over = True
                for tensor in step.outputs.values():
                    self._finish(tensor)
        self._respond(self._steps[self._plan.response])

    def _submit(self, step: Step, progress: _Progress, given: Mapping[str, Tensor]) -> None:
        own = self._request
        receiver: Receiver = partial(self._receive, step)
        if progress.in_order is not None:
            receiver = progress.in_order.place_for(receiver)
        try:
            # So that an error names no other model that is hidden from the caller.
            models = self._models.seen_by(own.caller.allowed([step.model]))
            model = models.find(step.model, step.version)
            inputs, wanted = _fitted(given, model.signature.inputs.get), self._plan.wanted[step]
            request = replace(own, inputs=inputs, outputs=wanted)
            model = models.route(step.model, step.version, request)
            progress.calls.append(model.submit(request, receiver))
        except errors.UnknownModelError as error:
            raise _in_step(step, errors.UnavailableError(str(error))) from None
        except errors.RequestError as error:
            raise _in_step(step, error) from None

    def _receive(self, step: Step, outcome: Outcome, last: bool) -> None:
        if self._receiver is None:
            return
        if isinstance(outcome, errors.RequestError):
            self._fail(_in_step(step, outcome))
            return
        if outcome is not None:
            outputs = {tensor.name: tensor for tensor in outcome.outputs}
            for name in self._plan.wanted[step]:
                self._give(step.outputs[name], outputs.get(name))
        if last:
            self._steps[step].calls.popleft()
        try:
            if self._backlog_bytes > _MAX_BACKLOG_BYTES:
                raise errors.QueueFullError(f"The steps after {step} fell too far behind it.")
            self._advance()
        except errors.RequestError as error:
            self._fail(error)

    def _respond(self, progress: _Progress) -> None:
        while (receiver := self._receiver) is not None:
            if not (progress.can_run or progress.is_used_up):
                return
            given = self._take(progress) if progress.can_run else None
            given, progress.singles = given or progress.singles, {}
            specs = self._signature.outputs
            outputs = list(map(self._signature.as_clients_see, _fitted(given, specs.get, True)))
            if last := progress.is_used_up:
                self._end()
            if outputs or last:
                has_response = outputs or not self._signature.decoupled
                receiver(InferResponse(outputs) if has_response else None, last)

    def _give(self, tensor: str, value: Tensor | None) -> None:
        for step, name in self._plan.takers.get(tensor, ()):
            progress = self._steps[step]
            if name in progress.queues:
                progress.queues[name].append(value)
                self._backlog_bytes += _cost(value)
            elif value is not None:
                progress.singles[name] = value

    def _finish(self, tensor: str) -> None:
        for step, name in self._plan.takers.get(tensor, ()):
            self._steps[step].unfinished.discard(name)

    def _take(self, progress: _Progress) -> dict[str, Tensor] | None:
        """None if its streams have nothing at this place."""
        progress.has_run = True
        if not progress.queues:
            return progress.singles
        heads = {name: queue.popleft() for name, queue in progress.queues.items() if queue}
        self._backlog_bytes -= sum(map(_cost, heads.values()))
        given = {name: value for name, value in heads.items() if value is not None}
        return progress.singles | given if given else None

    def _fail(self, error: errors.RequestError) -> None:
        if (receiver := self._receiver) is not None:
            self._end()
            receiver(error, True)

    def _end(self) -> None:
        self._receiver = None
        for progress in self._steps.values():
            while progress.calls:
                progress.calls.pop().cancel()


def _fitted(
    given: Mapping[str, Tensor], spec_of: Callable[[str], TensorSpec | None], inner: bool = False
) -> list[Tensor]:
    tensors = []
    for name, tensor in given.items():
        shape = tensor.shape
        if (spec := spec_of(name)) is not None:
            wanted = spec.model_shape if inner and spec.model_shape is not None else spec.shape
            shape = shape if len(shape) == len(wanted) else shape_for_taker(shape, wanted)
        tensors.append(Tensor(name, tensor.datatype, shape, tensor.data))
    return tensors


def _cost(value: Tensor | None) -> int:
    return _VALUE_BYTES + (0 if value is None else len(value.data))


def _in_step(step: Step, error: errors.RequestError) -> errors.RequestError:
    named = copy.copy(error)
    named.args = (f"In {step}: {error}",)
    return named
