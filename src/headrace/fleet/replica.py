"""One place behind the scheduler, which a worker fills: a process here, or one that has joined."""

import abc
import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from headrace.core.errors import OperatorError
from headrace.fleet.scheduler import FleetScheduler
from headrace.fleet.split import unpaired
from headrace.fleet.worker import Worker
from headrace.telemetry.metrics import ModelMetrics
from headrace.workers.connection import WorkerConnection
from headrace_engines.contract.engine_pb2 import Step
from headrace_engines.contract.launch import Progress, Role

log = logging.getLogger(__name__)

State = Literal["starting", "ready", "draining", "drained", "failing", "lost"]

_STALL_CHECKS = 8
_UNPAIRED = (
    "%s: worker %s gets no prompts until another has the role decode, and the same engine, dtype "
    "and ranks"
)


@dataclass(frozen=True)
class Surroundings:
    """What the replicas of one model share."""

    model: str
    scheduler: FleetScheduler
    metrics: ModelMetrics
    progress: Progress
    stall_timeout_s: float


@dataclass(frozen=True)
class Whereabouts:
    host: str | None = None
    """None is the server's own."""

    pid: int = 0
    cores: tuple[int, ...] = ()
    gpus: tuple[str, ...] | None = None


class Replica(abc.ABC):
    """Whoever makes one must `stop` it."""

    def __init__(self, name: str, engine: str, role: Role, surroundings: Surroundings) -> None:
        self.name, self.engine, self.role = name, engine, role
        self.worker: Worker | None = None
        self.is_draining = False
        self._around = surroundings
        self._scheduler = surroundings.scheduler
        self._title = f"{surroundings.model}: worker {name}"
        self._news = asyncio.Event()
        self._watching: asyncio.Task[None] | None = None
        self._first_start: asyncio.Future[Exception | None] = asyncio.Future()

    @property
    @abc.abstractmethod
    def whereabouts(self) -> Whereabouts: ...

    @property
    @abc.abstractmethod
    def _state_without_worker(self) -> State: ...

    @abc.abstractmethod
    def _kill_engine(self) -> None: ...

    @property
    def state(self) -> State:
        if self.worker is None:
            return self._state_without_worker
        if self.is_draining:
            return "draining" if self.worker.streams else "drained"
        return "ready"

    @property
    def will_answer(self) -> bool:
        return (
            self.role != "prefill" and not self.is_draining and self.state in ("starting", "ready")
        )

    async def wait_until_ready(self) -> None:
        """A first worker that cannot start is not tried again: its error is raised here."""
        if error := await asyncio.shield(self._first_start):
            raise error

    def set_draining(self, draining: bool) -> None:
        self.is_draining = draining
        self._news.set()
        if self.worker is not None:
            self._scheduler.set_draining(self.worker, draining)

    async def wait_until_drained(self) -> None:
        """Or until it is put back into service."""
        while self.is_draining and self.worker is not None and self.worker.streams:
            self._news.clear()
            await self._news.wait()

    async def stop(self) -> None:
        self._end_first_start(OperatorError("it was stopped while it started"))
        self._give_up()

    def _end_first_start(self, error: Exception | None) -> None:
        if not self._first_start.done():
            self._first_start.set_result(error)

    def _expect(self) -> None:
        """Requests will wait for it."""
        if self.role != "prefill":
            self._scheduler.expect(self.name, self.engine)

    def _give_up(self, reason: str = "The model's workers stopped and cannot start again.") -> None:
        self._scheduler.expect(self.name, None)
        self._scheduler.refuse_if_deserted(reason)

    def _attach(self, connection: WorkerConnection) -> Callable[[Step], None]:
        """Gives what takes the worker's steps."""
        worker = self._scheduler.attach(self.name, connection, draining=self.is_draining)
        self.worker = worker
        self._watching = asyncio.create_task(self._kill_if_stalled(worker))
        self._end_first_start(None)
        if self._scheduler.is_settled:
            for idle in unpaired(self._scheduler.workers):
                log.warning(_UNPAIRED, self._around.model, idle.name)

        def on_step(step: Step) -> None:
            self._scheduler.on_step(worker, step)
            self._news.set()

        return on_step

    def _detach(self) -> None:
        if (worker := self.worker) is not None and self._watching is not None:
            self._watching.cancel()
            self.worker = None
            self._expect()
            self._scheduler.detach(worker)
            self._news.set()

    async def _kill_if_stalled(self, worker: Worker) -> None:
        """Judged by progress: a hung engine's other threads would still answer a ping."""
        timeout_s = self._around.stall_timeout_s
        stalled_checks, processed_tokens = 0, worker.processed_tokens
        while stalled_checks <= _STALL_CHECKS:
            await asyncio.sleep(timeout_s / _STALL_CHECKS)
            self._news.set()
            if worker.processed_tokens != processed_tokens:
                stalled_checks, processed_tokens = 0, worker.processed_tokens
            elif worker.streams:
                stalled_checks += 1
        log.error("%s has made no progress for %g s", self._title, timeout_s)
        self._kill_engine()
