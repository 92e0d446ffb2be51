"""A served ensemble. It has no process of its own, and looks its steps up as it comes to them."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from functools import partial
from time import monotonic_ns

import msgspec

from headrace.core.callee import Callee, Models, models_under
from headrace.core.errors import OperatorError, RequestError
from headrace.core.inference import Call, InferRequest, Outcome, Receiver, Tensor
from headrace.core.protos.model_config_pb2 import ModelConfig
from headrace.core.signature import Signature
from headrace.core.tap import Tap
from headrace.pipelines import graph
from headrace.pipelines.ensemble import EnsembleCall, Plan
from headrace.repository.layout.tensors import EnsembleSource
from headrace.repository.neighbours import Neighbours
from headrace.telemetry.inference import InferStats, Timing
from headrace.telemetry.model_spans import submit_in_span

_REMEMBERED_PLANS = 64


class EnsembleModel:
    missing_replicas = 0

    def __init__(self, source: EnsembleSource, neighbours: Neighbours) -> None:
        """Its steps must be serving. Raises OperatorError."""
        self.name, self.version = source.name, source.version
        self.steps = source.steps
        self.tap = Tap()
        self.stats = InferStats(read_ready=lambda: self.is_ready)
        self.pids: list[int] = []
        self.config = config = ModelConfig()
        config.CopyFrom(source.config_file.config)
        self._models = neighbours.models
        in_order = graph.in_order(graph.steps_of(config))
        callees = {step: _callee(source, step, self._models) for step in in_order}
        signatures = {step: callee.signature for step, callee in callees.items()}
        config.name, config.platform = self.name, "ensemble"
        if config.version_policy.WhichOneof("policy_choice") is None:
            config.version_policy.latest.num_versions = 1
        if any(each.decoupled for each in signatures.values()):
            config.model_transaction_policy.decoupled = True
        self.signature = Signature.of(config, source.labels)
        self.may_answer_once = all(callee.may_answer_once for callee in callees.values())
        for field, fault in graph.faults_of_joins(self.signature, signatures):
            raise OperatorError(f"{source.config_file.where(*field)}: {fault}")
        self._signatures = signatures
        self._plans: dict[Sequence[str], Plan] = {}
        self._open_calls = 0
        self._progress = asyncio.Event()
        self._runner = _Runner(self._run)
        is_cached = config.response_cache.enable and not self.signature.decoupled
        self._cache = neighbours.cache if is_cached else None
        self._cached_for: list[Callee] = []

    @property
    def is_ready(self) -> bool:
        with contextlib.suppress(RequestError):
            return all(self._models.find(*step).is_ready for step in self.steps)
        return False

    def submit(self, request: InferRequest, receiver: Receiver) -> Call:
        submit = partial(self.tap.submit, self._submit) if self.tap.listeners else self._submit
        if request.caller.span is None:
            return submit(request, receiver)
        return submit_in_span(self, submit, request, receiver)

    def _submit(self, request: InferRequest, receiver: Receiver) -> Call:
        if self._cache is None:
            return self._run(request, receiver)
        if (under := models_under(self, self._models)) != self._cached_for:
            # What other versions of the steps have answered must not be served.
            self.stop()
            self._runner, self._cached_for = _Runner(self._run), under
        return self._cache.submit(self._runner, self.stats, request, receiver)

    async def add_replica(self) -> None:
        raise OperatorError("an ensemble has no replicas")

    remove_replica = add_replica

    async def drain(self) -> None:
        while self._open_calls:
            self._progress.clear()
            await self._progress.wait()

    def stop(self) -> None:
        if self._cache is not None:
            self._cache.forget(self._runner)

    def _run(self, request: InferRequest, receiver: Receiver) -> Call:
        try:
            fit = self.signature.check(request)
            inputs = [
                Tensor(each.name, each.datatype, shape, each.data)
                for each, shape in zip(request.inputs, fit.model_shapes, strict=True)
            ]
            call = EnsembleCall(
                self._models,
                self.signature,
                self._plan(tuple(request.outputs)),
                msgspec.structs.replace(request, inputs=inputs),
                partial(self._receive, receiver, fit.rows, monotonic_ns()),
            )
        except RequestError as error:
            self.stats.note_end(error, 0)
            raise
        self._open_calls += 1
        return call

    def _plan(self, outputs: Sequence[str]) -> Plan:
        if outputs not in self._plans:
            if len(self._plans) >= _REMEMBERED_PLANS:
                self._plans.clear()
            limit = self.config.ensemble_scheduling.max_inflight_requests
            wanted = outputs or self.signature.output_names
            self._plans[outputs] = Plan(self._signatures, wanted, limit)
        return self._plans[outputs]

    def _receive(
        self, receiver: Receiver, rows: int, arrived_ns: int, outcome: Outcome, last: bool
    ) -> None:
        if last:
            self._open_calls -= 1
            self._progress.set()
            timing = Timing(arrived_ns, 0, monotonic_ns() - arrived_ns, 0)
            error = outcome if isinstance(outcome, RequestError) else None
            self.stats.note_end(error, timing.infer)
            if error is None:
                self.stats.note_batch(1, rows, 0, timing)
        receiver(outcome, last)


class _Runner:
    """The ensemble as the cache knows it."""

    def __init__(self, submit: Callable[[InferRequest, Receiver], Call]) -> None:
        self._submit = submit

    def submit(self, request: InferRequest, receiver: Receiver) -> Call:
        return self._submit(request, receiver)


def _callee(source: EnsembleSource, step: graph.Step, models: Models) -> Callee:
    where = source.config_file.where(*step.field("model_name"))
    try:
        callee = models.find(step.model, step.version)
    except RequestError as error:
        raise OperatorError(f"{where}: {step} is not being served. {error}") from None
    if any(each.name == source.name for each in (callee, *models_under(callee, models))):
        raise OperatorError(f"{where}: {step} leads back to this ensemble: take one of them out")
    return callee
