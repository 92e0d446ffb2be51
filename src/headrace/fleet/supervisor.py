"""A replica whose worker is a process of the server's, replaced when it dies or hangs."""

import asyncio
import logging

from headrace.fleet.replica import Replica, State, Surroundings, Whereabouts
from headrace.workers.connection import LocalConnection
from headrace.workers.keeper import Keeper
from headrace.workers.process import WorkerPlan

log = logging.getLogger(__name__)


class Supervisor(Replica):
    """Launches its first worker when made, without waiting."""

    def __init__(self, name: str, plan: WorkerPlan, surroundings: Surroundings) -> None:
        super().__init__(name, plan.engine, plan.role, surroundings)
        self._plan = plan
        self._keeper = Keeper(
            self._title, plan, surroundings.progress, surroundings.stall_timeout_s
        )
        self._expect()
        self._task = asyncio.create_task(self._supervise())

    @property
    def whereabouts(self) -> Whereabouts:
        return Whereabouts(None, self._keeper.process.pid, self._plan.cores, self._plan.gpus)

    async def stop(self) -> None:
        self._task.cancel()
        try:
            await asyncio.wait([self._task])
        finally:
            await super().stop()
            await self._keeper.process.stop()

    async def serve(self, connection: LocalConnection) -> bool:
        on_step, worker = self._attach(connection), self.worker
        try:
            await connection.run(on_step)
        except Exception:
            # Whatever broke the call, streams must not hang on it; a new worker starts clean.
            log.exception("%s cannot be followed", self._title)
        finally:
            self._detach()
        return worker is not None and worker.completed_streams > 0

    def note_restart(self) -> None:
        self._around.metrics.worker_restarts += 1

    def note_start_failed(self) -> None:
        if self._keeper.is_failing:
            self._give_up()

    @property
    def _state_without_worker(self) -> State:
        return "failing" if self._keeper.is_failing else "starting"

    def _kill_engine(self) -> None:
        self._keeper.process.kill()

    async def _supervise(self) -> None:
        try:
            await self._keeper.keep(self)
        except Exception as error:
            if self._first_start.done():
                raise
            self._end_first_start(error)
