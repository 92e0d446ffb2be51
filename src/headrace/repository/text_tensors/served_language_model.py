"""An LLM as a model of the repository, which answers tensor requests too."""

import asyncio
import dataclasses
import time
from functools import partial

from headrace.core import errors
from headrace.core.caller import Caller
from headrace.core.inference import Call, InferRequest, Outcome, Receiver
from headrace.core.protos.model_config_pb2 import DataType, ModelConfig
from headrace.repository.language.model import LanguageModel
from headrace.repository.source import ModelSource
from headrace.repository.text_tensors.answer import respond
from headrace.repository.text_tensors.dialect import Dialect, TextCall
from headrace.repository.text_tensors.tensorrt_llm import PREFIX, TensorRtLlmDialect
from headrace.repository.text_tensors.vllm import VllmDialect
from headrace.telemetry.inference import InferStats, Timing
from headrace.telemetry.model_spans import submit_in_span
from headrace_backends.contract.datatypes import config_type_of


class ServedLanguageModel:
    may_answer_once = True
    steps = ()

    def __init__(self, source: ModelSource, language: LanguageModel) -> None:
        self.name, self.version = source.name, source.version
        self.language, self.tap = language, language.tap
        self._dialect = _dialect_of(source)
        self.signature = self._dialect.signature
        self.config = self._config(source)
        self.stats = InferStats(
            read_ready=lambda: self.is_ready, read_pending=lambda: language.load().queued
        )
        self._tasks: set[asyncio.Task[Outcome]] = set()

    @property
    def is_ready(self) -> bool:
        return self.language.is_ready

    @property
    def pids(self) -> list[int]:
        return self.language.replicas.pids

    @property
    def missing_replicas(self) -> int:
        return self.language.replicas.missing

    async def add_replica(self) -> None:
        try:
            await self.language.replicas.add()
        except errors.InternalError as error:
            raise errors.OperatorError(error.detail) from None

    async def remove_replica(self) -> None:
        try:
            await self.language.replicas.remove_one()
        except errors.ConflictError as error:
            raise errors.OperatorError(str(error)) from None

    async def drain(self) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks)
        await self.language.drain()

    def submit(self, request: InferRequest, receiver: Receiver) -> Call:
        if request.caller.span is not None:
            return submit_in_span(self, self._submit, request, receiver)
        return self._submit(request, receiver)

    def _submit(self, request: InferRequest, receiver: Receiver) -> Call:
        try:
            self.signature.check(request)
            call = self._dialect.read(request)
            self._check_adapter(call.request.adapter, request.caller)
        except errors.RequestError as error:
            self.stats.note_end(error, 0)
            raise
        arrived_ns = time.monotonic_ns()
        task = asyncio.create_task(self._answer(request, call, receiver, arrived_ns))
        self._tasks.add(task)
        task.add_done_callback(partial(self._end, receiver, arrived_ns))
        return _TaskCall(task)

    def _check_adapter(self, name: str | None, caller: Caller) -> None:
        """The fleet's own refusal would list the adapters that are hidden from the caller."""
        if name is None or not caller.limits:
            return
        if not (
            name in self.language.scheduler.adapters and caller.may_call(f"{self.name}:{name}")
        ):
            message = f"The model has no adapter {errors.quoted(name)}."
            raise errors.UnknownModelError(message, "lora_name")

    async def _answer(
        self, request: InferRequest, call: TextCall, receiver: Receiver, arrived_ns: int
    ) -> Outcome:
        """Gives the last response."""
        wanted = request.outputs or self.signature.outputs
        asked = dataclasses.replace(call.request, caller=request.caller)
        async with self.language.generate(asked) as generation:
            response = await respond(generation, self._dialect, call, wanted, receiver)
        timing = Timing(arrived_ns, 0, time.monotonic_ns() - arrived_ns, 0)
        self.stats.note_batch(1, 1, 0, timing)
        return response

    def _end(self, receiver: Receiver, arrived_ns: int, task: asyncio.Task[Outcome]) -> None:
        self._tasks.discard(task)
        outcome: Outcome
        if task.cancelled():
            outcome = errors.CancelledRequestError("The request was cancelled.")
        elif (error := task.exception()) is None:
            outcome = task.result()
        elif isinstance(error, errors.RequestError):
            outcome = error
        else:
            outcome = errors.InternalError("The server failed on this request.", repr(error))
        failure = outcome if isinstance(outcome, errors.RequestError) else None
        self.stats.note_end(failure, time.monotonic_ns() - arrived_ns)
        receiver(outcome, True)

    def _config(self, source: ModelSource) -> ModelConfig:
        config = ModelConfig(
            name=self.name,
            backend=source.groups[0].engine,
            instance_group=source.config.instance_group,
            parameters=source.config.parameters,
            metric_tags=source.config.metric_tags,
        )
        config.version_policy.latest.num_versions = 1
        if source.config.HasField("version_policy"):
            config.version_policy.CopyFrom(source.config.version_policy)
        config.model_transaction_policy.decoupled = True
        for side, specs in (("input", self.signature.inputs), ("output", self.signature.outputs)):
            for spec in specs.values():
                data_type = DataType.Value(config_type_of(spec.datatype))
                entry = getattr(config, side).add(name=spec.name, data_type=data_type)
                entry.dims.extend(spec.shape)
                if side == "input":
                    entry.optional = spec.optional
        return config


class _TaskCall:
    def __init__(self, task: asyncio.Task[Outcome]) -> None:
        self._task = task

    def cancel(self) -> None:
        self._task.cancel()


def _dialect_of(source: ModelSource) -> Dialect:
    """By the inputs that config.pbtxt lists, so that clients outlast a change of engine."""
    names = [each.name for each in source.config.input]
    if "stream" in names or "sampling_parameters" in names:
        return VllmDialect()
    is_listed = any(n == "streaming" or n.startswith(PREFIX) for n in names)
    is_its_engine = source.groups[0].engine == "tensorrtllm"
    return TensorRtLlmDialect() if is_listed or is_its_engine else VllmDialect()
