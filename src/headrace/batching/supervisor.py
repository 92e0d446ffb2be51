"""Keeps one instance of a tensor model behind its scheduler, replacing it if it dies or hangs."""

import asyncio
import dataclasses
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from headrace.batching.call import Instance
from headrace.batching.policy import BatchPolicy
from headrace.batching.rate_limiter import Claim
from headrace.batching.scheduler import BatchScheduler
from headrace.batching.warmup import Sample, warm_up
from headrace.batching.watchdog import Patience, Watchdog
from headrace.core.errors import OperatorError
from headrace.core.inference import Buffer
from headrace.core.signature import Signature
from headrace.telemetry.custom_metrics import CustomMetrics
from headrace.telemetry.inference import InferStats
from headrace.workers.background import put_in_background
from headrace.workers.python_environment import Interpreter
from headrace.workers.restarts import FAILED_STARTS_TO_WAIT_FOR, STABLE_AFTER_S, restart_delay_s
from headrace.workers.tensor_worker import TensorWorker

log = logging.getLogger(__name__)

_LEVELS = {"verbose": logging.DEBUG, "warning": logging.WARNING, "error": logging.ERROR}
# A replacement may take this many times as long to load as the first, and a minute more.
_START_SLACK = 3
_START_GRACE_S = 60.0

Config = dict[str, Any]


@dataclass(frozen=True)
class Settled:
    """What is known of a model once its configuration is complete."""

    config: Config
    signature: Signature
    samples: Sequence[Sample]
    scheduler: BatchScheduler
    stats: InferStats


class OwnCalls(Protocol):
    """Those that an instance makes to other models."""

    @property
    def is_waiting(self) -> bool: ...

    def take(self, message: list[Any], payload: Buffer) -> None: ...

    def close(self) -> None: ...


@dataclass(frozen=True)
class InstancePlan:
    title: str
    spec: Mapping[str, Any]
    """The fields of the worker's ModelSpec."""

    interpreter: Interpreter
    settle: Callable[[Config], Settled]
    """Given the configuration as a worker has completed it. Only the first one counts."""

    metrics: CustomMetrics
    metrics_owner: object
    own_calls: Callable[[Instance], OwnCalls]
    claim: Claim | None
    is_background: bool
    patience: Patience


class InstanceSupervisor:
    """Whoever makes one must `stop` it."""

    def __init__(self, plan: InstancePlan) -> None:
        self.worker: TensorWorker | None = None
        self._plan = plan
        self._instance: Instance | None = None
        self._scheduler: BatchScheduler | None = None
        self._replies: asyncio.Queue[list[Any]] = asyncio.Queue()
        self._task: asyncio.Task[None] | None = None
        self._own_calls: OwnCalls | None = None
        self._watchdog = Watchdog(plan.patience)
        self._is_serving = False

    async def start(self) -> None:
        """A first worker that cannot start is not tried again: its error is raised here."""
        began, load_s = time.monotonic(), self._plan.patience.load_s
        try:
            async with asyncio.timeout(load_s):
                settled = await self._bring_up()
        except TimeoutError:
            raise OperatorError(
                f"it was not ready in {load_s:g} s: if it needs longer, "
                "set load_timeout_secs in its serving.toml"
            ) from None
        timeout_s = _START_SLACK * (time.monotonic() - began) + _START_GRACE_S
        self._task = asyncio.create_task(self._keep_up(settled, timeout_s))

    async def finish_work(self) -> None:
        """Takes no more batches, and returns when those that it has are answered."""
        while (instance := self._instance) and (scheduler := self._scheduler):
            scheduler.withdraw(instance)
            if not (instance.batches or instance.open_calls):
                return
            scheduler.progress.clear()
            await scheduler.progress.wait()

    async def stop(self) -> None:
        if self._task is not None:
            self._task.cancel()
            await asyncio.wait([self._task])
        await self._take_down("The model was unloaded.")

    async def _keep_up(self, settled: Settled, start_timeout_s: float) -> None:
        spec = {**self._plan.spec, "config": settled.config, "completes_config": False}
        self._plan = dataclasses.replace(self._plan, spec=spec)
        recent_failures = 0
        while True:
            began, instance = time.monotonic(), self._instance
            assert instance is not None
            ending = await self._watch(instance)
            log.error("%s %s; starting another", self._plan.title, ending)
            is_proven = instance.has_answered or time.monotonic() - began >= STABLE_AFTER_S
            recent_failures = 0 if is_proven else recent_failures + 1
            await self._restart(settled, recent_failures, start_timeout_s)

    async def _watch(self, instance: Instance) -> str:
        """Takes it down when it has died or hangs, and says which."""
        own_calls = self._own_calls
        assert own_calls is not None
        losing = asyncio.create_task(instance.worker.lost.wait())
        hanging = asyncio.create_task(
            self._watchdog.wait_for_hang(instance, lambda: own_calls.is_waiting)
        )
        try:
            await asyncio.wait([losing, hanging], return_when=asyncio.FIRST_COMPLETED)
        finally:
            losing.cancel()
            hanging.cancel()
        if instance.worker.lost.is_set():
            return await self._take_down("The model's process ended while it ran this request.")
        silence = f"gave no response for {self._plan.patience.stall_s:g} s"
        self._is_serving = False
        await self._take_down(f"The model {silence}, so its process was ended.")
        return f"{silence} (stall_timeout_secs in serving.toml sets that)"

    async def _restart(self, settled: Settled, recent_failures: int, timeout_s: float) -> None:
        failed_starts = 0
        while True:
            await asyncio.sleep(restart_delay_s(recent_failures + failed_starts))
            settled.stats.worker_restarts += 1
            try:
                async with asyncio.timeout(timeout_s):
                    await self._bring_up()
            except (OperatorError, TimeoutError) as error:
                reason = str(error) or f"it was not ready in {timeout_s:.0f} s"
                log.error("%s cannot start again: %s", self._plan.title, reason)
                await self._take_down("")
            else:
                log.info("%s is ready again", self._plan.title)
                return
            failed_starts += 1
            if failed_starts >= FAILED_STARTS_TO_WAIT_FOR and not settled.scheduler.instances:
                settled.scheduler.refuse("The model's instances stopped and cannot start again.")

    async def _bring_up(self) -> Settled:
        plan = self._plan
        self._replies = asyncio.Queue()
        self.worker = worker = TensorWorker(plan.interpreter, plan.spec["threads"], self._take)
        self._instance = instance = Instance(worker)
        self._own_calls = plan.own_calls(instance)
        await worker.connect()
        starting = asyncio.create_task(self._load(instance))
        losing = asyncio.create_task(worker.lost.wait())
        try:
            await asyncio.wait([starting, losing], return_when=asyncio.FIRST_COMPLETED)
            if not starting.done():
                ending = await worker.stop(finalize=False)
                # Its last words may have been a reason.
                if not starting.done():
                    raise OperatorError(f"the worker {ending} while loading")
            settled = starting.result()
        finally:
            starting.cancel()
            losing.cancel()
        self._scheduler, self._is_serving = settled.scheduler, True
        instance.claim = plan.claim
        settled.scheduler.attach(instance)
        return settled

    async def _load(self, instance: Instance) -> Settled:
        settled = self._plan.settle((await self._ask(instance, "load", self._plan.spec))[1])
        await self._ask(instance, "start", settled.config)
        if settled.samples:
            policy = BatchPolicy(settled.signature.max_batch_size)
            self._scheduler = BatchScheduler(settled.signature, policy, InferStats())
            self._scheduler.attach(instance)
            await warm_up(self._scheduler, settled.samples)
            await self.finish_work()
            instance.has_answered = False
        if self._plan.is_background:
            # Only now, or on a busy machine it might never finish loading.
            await put_in_background(instance.worker.pid)
        return settled

    async def _ask(self, instance: Instance, *message: object) -> list[Any]:
        instance.worker.send(message)
        if (reply := await self._replies.get())[0] == "failed":
            raise OperatorError(reply[1])
        return reply

    async def _take_down(self, reason: str) -> str:
        instance, scheduler, was_serving = self._instance, self._scheduler, self._is_serving
        self._instance, self._scheduler, self._is_serving = None, None, False
        if instance is None:
            return ""
        # A worker in mid-batch would finalize only after it, which may be never.
        is_idle = was_serving and not instance.batches and not instance.worker.lost.is_set()
        if scheduler is not None:
            scheduler.lose(instance, reason)
        try:
            return await instance.worker.stop(finalize=is_idle)
        finally:
            own_calls, self._own_calls = self._own_calls, None
            if own_calls is not None:
                own_calls.close()

    def _take(self, message: list[Any], payload: Buffer) -> None:
        kind, plan = message[0], self._plan
        if kind == "results":
            if message[1]:
                self._watchdog.has_news = True
            if self._scheduler is not None and self._instance is not None:
                self._scheduler.on_results(self._instance, message, payload)
        elif kind in ("call", "drop", "control"):
            self._watchdog.has_news = True
            if self._own_calls is not None:
                self._own_calls.take(message, payload)
        elif kind == "again":
            if self._scheduler is not None and self._instance is not None:
                self._scheduler.run_alone(self._instance, message[1])
        elif kind == "log":
            # Indented, so that no line of a model's can pass for one of the server's.
            text = message[2].rstrip().replace("\n", "\n    ")
            log.log(_LEVELS.get(message[1], logging.INFO), "%s: %s", plan.title, text)
        elif kind == "metric":
            _, number, series, operation, amount = message
            value = plan.metrics.apply(plan.metrics_owner, series, operation, float(amount))
            if number is not None and self.worker is not None:
                self.worker.send(("answer", number, [isinstance(value, str), str(value)]))
        elif kind != "health":
            self._replies.put_nowait(message)
        elif self._instance is not None:
            self._instance.is_healthy = message[1]
