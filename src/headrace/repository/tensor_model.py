"""A served tensor model: its configuration, its scheduler and its instances."""

import asyncio
import contextlib
import dataclasses
from collections.abc import AsyncIterator
from functools import partial
from typing import Any

from headrace.batching.call import TensorCall
from headrace.batching.policy import BatchPolicy
from headrace.batching.rate_limiter import Claim
from headrace.batching.scheduler import BatchScheduler
from headrace.batching.sequences import Sequences
from headrace.batching.supervisor import InstancePlan, InstanceSupervisor, Settled
from headrace.batching.warmup import read_samples
from headrace.core.config_json import config_from_json, config_to_json
from headrace.core.errors import OperatorError
from headrace.core.inference import Call, InferRequest, Receiver
from headrace.core.signature import Signature
from headrace.core.tap import Tap
from headrace.pipelines.scripting import NestedCalls
from headrace.repository.layout.config_rules import faults_of_tensor_model
from headrace.repository.layout.serving_file import patience_of
from headrace.repository.layout.tensors import TensorSource
from headrace.repository.neighbours import Neighbours
from headrace.repository.placement.allocator import Allocator
from headrace.repository.served import LoadSettings
from headrace.repository.tensor_instances import instances_of, with_defaults
from headrace.telemetry.inference import InferStats, Timing
from headrace.telemetry.model_spans import note_run, submit_in_span
from headrace.workers.devices import cuda_view, gpu_count
from headrace.workers.environments import find_interpreter
from headrace.workers.python_environment import Interpreter, environment_at
from headrace_engines.contract.machine import usable_cores


@contextlib.asynccontextmanager
async def serving_tensors(
    source: TensorSource,
    settings: LoadSettings,
    neighbours: Neighbours,
    allocator: Allocator,
    *,
    models: int,
    one_replica: bool = False,
) -> AsyncIterator["TensorModel"]:
    """Raises OperatorError. The cores are shared out among `models`, this one included."""
    async with contextlib.AsyncExitStack() as held:
        held.enter_context(allocator.holding(source))
        interpreter = Interpreter()
        if source.environment is not None:
            interpreter = await held.enter_async_context(environment_at(source.environment))
        elif source.serving.python is not None:
            interpreter = Interpreter((find_interpreter(source.serving.python, source.name),))
        model = TensorModel(source, settings, neighbours, interpreter, models)
        held.push_async_callback(model.stop)
        # The first alone completes the configuration.
        await model.add_replica()
        others = [model.add_replica() for _ in range(0 if one_replica else model.missing_replicas)]
        for outcome in await asyncio.gather(*others, return_exceptions=True):
            if outcome is not None:
                raise outcome
        yield model


class TensorModel:
    signature: Signature
    may_answer_once: bool
    steps = ()
    _scheduler: BatchScheduler | Sequences

    def __init__(
        self,
        source: TensorSource,
        settings: LoadSettings,
        neighbours: Neighbours,
        interpreter: Interpreter,
        models: int,
    ) -> None:
        self.name, self.version = source.name, source.version
        self.config = with_defaults(source, gpu_count())
        self.tap = Tap()
        self.stats = InferStats(read_ready=lambda: self.is_ready)
        self._source = source
        self._settings = settings
        self._interpreter = interpreter
        self._instances = instances_of(self.config)
        self.threads = max(1, usable_cores() // (models * len(self._instances)))
        self._supervisors: dict[int, InstanceSupervisor] = {}
        self._settled: Settled | None = None
        self._neighbours = neighbours
        self._cache = neighbours.cache if self.config.response_cache.enable else None
        self._claims: dict[int, Claim] = {}
        self._patience = patience_of(source.serving, settings.fleet.tensor_stall_timeout_s)

    @property
    def is_ready(self) -> bool:
        return any(each.is_healthy for lane in self._lanes for each in lane.instances)

    @property
    def pids(self) -> list[int]:
        return [each.worker.pid for each in self._supervisors.values() if each.worker]

    @property
    def missing_replicas(self) -> int:
        return len(self._instances) - len(self._supervisors)

    @property
    def _lanes(self) -> list[BatchScheduler]:
        own = self._scheduler
        return list(own.lanes.values()) if isinstance(own, Sequences) else [own]

    def submit(self, request: InferRequest, receiver: Receiver) -> Call:
        submit = self._scheduler.submit if self._cache is None else self._submit_to_cache
        if self.tap.listeners:
            submit = partial(self.tap.submit, submit)
        if request.caller.span is None:
            return submit(request, receiver)
        # A decoupled model may send its last response while its batch still runs.
        awaits_run = self.signature.decoupled and self._cache is None
        return submit_in_span(self, submit, request, receiver, awaits_run=awaits_run)

    def _submit_to_cache(self, request: InferRequest, receiver: Receiver) -> Call:
        assert self._cache is not None
        return self._cache.submit(self._scheduler, self.stats, request, receiver)

    async def add_replica(self) -> None:
        place = min(set(range(len(self._instances))) - self._supervisors.keys())
        supervisor = self._supervisors[place] = InstanceSupervisor(self._plan(place))
        try:
            await supervisor.start()
        except BaseException:
            await self._supervisors.pop(place).stop()
            raise

    async def remove_replica(self) -> None:
        place = min(self._supervisors)
        if isinstance(self._scheduler, Sequences):
            await self._scheduler.vacate(place)
        await self._supervisors[place].finish_work()
        await self._supervisors[place].stop()
        del self._supervisors[place]

    async def drain(self) -> None:
        await self._scheduler.drain()
        await asyncio.gather(*(each.finish_work() for each in self._supervisors.values()))

    async def stop(self) -> None:
        if self._settled is not None:
            for lane in self._lanes:
                lane.refuse("The model is being unloaded.", running_too=True)
            if isinstance(self._scheduler, Sequences):
                self._neighbours.sequences[self.name].discard(self._scheduler)
            if self._cache is not None:
                self._cache.forget(self._scheduler)
        await asyncio.gather(*(each.stop() for each in self._supervisors.values()))
        self._settings.custom_metrics.forget(self)
        for claim in self._claims.values():
            claim.limiter.close(claim)

    def _plan(self, place: int) -> InstancePlan:
        source, settings, instance = self._source, self._settings, self._instances[place]
        shared = self._neighbours
        if shared.limiter is not None and instance.needs and place not in self._claims:
            self._claims[place] = shared.limiter.claim(instance.needs, instance.rate.priority)
        variables, gpu = cuda_view(instance.gpu)
        variables |= self._interpreter.variables
        spec = {
            "backend": source.backend,
            "name": self.name,
            "version": self.version,
            "folder": str(source.folder),
            "file": str(source.file),
            "config": config_to_json(self.config),
            "completes_config": settings.completes_configs and self._settled is None,
            "default_max_batch_size": settings.default_max_batch_size,
            "instance": instance.name,
            "kind": instance.kind,
            "gpu": gpu,
            "threads": self.threads,
        }
        title = f"{self.name}: instance {instance.name} of version {self.version}"
        return InstancePlan(
            title,
            spec,
            dataclasses.replace(self._interpreter, variables=variables),
            partial(self._settle_for, place),
            settings.custom_metrics,
            self,
            partial(
                NestedCalls, shared.models, shared.loader, shared.waits, self, source.serving.calls
            ),
            self._claims.get(place),
            source.serving.background,
            self._patience,
        )

    def _settle_for(self, place: int, completed: dict[str, Any]) -> Settled:
        self._settled = settled = self._settled or self._settle(place, completed)
        if isinstance(self._scheduler, Sequences):
            return dataclasses.replace(settled, scheduler=self._scheduler.lane(place))
        return settled

    def _settle(self, place: int, completed: dict[str, Any]) -> Settled:
        source = self._source
        try:
            config = config_from_json(completed)
        except OperatorError as error:
            raise OperatorError(f"the model completed its configuration wrongly: {error}") from None
        for field, fault in faults_of_tensor_model(config, is_complete=True):
            raise OperatorError(f"{source.config_file.where(*field)}: {fault}")
        batching = config.dynamic_batching
        if config.HasField("dynamic_batching") and config.max_batch_size:
            batching.preferred_batch_size[:] = batching.preferred_batch_size or [
                config.max_batch_size
            ]
        self.config, self.signature = config, Signature.of(config, source.labels)
        self.may_answer_once = not self.signature.decoupled
        samples, signature = read_samples(config, source.folder), self.signature
        scheduler: BatchScheduler
        if config.HasField("sequence_batching"):
            versions = self._neighbours.sequences[self.name]
            self._scheduler = Sequences(config, source.folder, self.stats, versions, _trace)
            versions.add(self._scheduler)
            scheduler = self._scheduler.lane(place)
            signature = Signature.of(self._scheduler.inner_config)
        else:
            self._scheduler = scheduler = BatchScheduler(
                signature,
                BatchPolicy.of(config),
                self.stats,
                is_alone=len(self._instances) == 1 and not self._claims,
                keeps_turns=bool(self._claims),
                default_deadline_s=self._settings.fleet.default_deadline_s,
                on_run=_trace,
            )
        return Settled(config_to_json(config), signature, samples, scheduler, self.stats)


def _trace(batch: list[TensorCall], timing: Timing) -> None:
    for call in batch:
        if (span := call.request.caller.span) is not None:
            note_run(span, timing, len(batch))
