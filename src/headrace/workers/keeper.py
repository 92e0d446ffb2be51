"""Keeps an engine's process running: when one is lost, it starts another."""

import asyncio
import logging
import time
from dataclasses import replace
from typing import NoReturn, Protocol

from headrace.core.errors import OperatorError
from headrace.workers.connection import LocalConnection, connect
from headrace.workers.process import WorkerPlan, WorkerProcess
from headrace.workers.restarts import FAILED_STARTS_TO_WAIT_FOR, STABLE_AFTER_S, restart_delay_s
from headrace_engines.contract.launch import Progress

log = logging.getLogger(__name__)

# A replacement may take this many times as long to load as the first, and the patience more.
_START_SLACK = 3
# vLLM and TensorRT-LLM report nothing while they read weights and compile.
_LOAD_TIMEOUT_S = 3600.0


class User(Protocol):
    async def serve(self, connection: LocalConnection) -> bool:
        """Uses the engine until it is lost, and says whether it completed any request."""

    def note_restart(self) -> None: ...

    def note_start_failed(self) -> None: ...


class Keeper:
    """Launches the first process when made, without waiting. Its maker must stop `process`."""

    def __init__(self, title: str, plan: WorkerPlan, progress: Progress, patience_s: float) -> None:
        self.process = WorkerProcess(plan)
        # The first may do most of its loading while the loop is busy with imports.
        self._launched_at = time.monotonic()
        self._title = title
        self._progress = progress
        self._patience_s = patience_s
        self._restart_plan = replace(plan, alone=True)
        self._load_timeout_s = plan.load_timeout_s or _LOAD_TIMEOUT_S
        self._restart_timeout_s = 0.0
        self._failed_starts = 0

    @property
    def is_failing(self) -> bool:
        return self._failed_starts >= FAILED_STARTS_TO_WAIT_FOR

    async def keep(self, user: User) -> NoReturn:
        """A first process that cannot start is not tried again: its error is raised."""
        proved_itself, recent_failures = await self._serve(user, is_first=True), 0
        while True:
            recent_failures = 0 if proved_itself else recent_failures + 1
            await asyncio.sleep(restart_delay_s(recent_failures))
            user.note_restart()
            try:
                self.process = WorkerProcess(self._restart_plan)
                proved_itself = await self._serve(user, is_first=False)
            except OperatorError as error:
                log.error("%s cannot start again: %s", self._title, error)
                proved_itself = False
                self._failed_starts += 1
                await self.process.stop()
                user.note_start_failed()

    async def _serve(self, user: User, *, is_first: bool) -> bool:
        """On the current process until it is lost. Says whether that was no crash loop."""
        await (self._wait_for_first_start() if is_first else self._wait_for_restart())
        async with connect(self.process.socket_path) as connection:
            self._failed_starts = 0
            if is_first:
                self._keep_context(connection.description.max_model_len)
            else:
                log.info("%s is ready again", self._title)
            began = time.monotonic()
            has_served = await user.serve(connection)
        has_lasted = time.monotonic() - began >= STABLE_AFTER_S
        log.error("%s %s; starting another", self._title, await self.process.stop())
        return has_served or has_lasted

    async def _wait_for_first_start(self) -> None:
        limit, is_waiting = asyncio.timeout(self._load_timeout_s), True

        def progress(message: str, fraction: float | None) -> None:
            if is_waiting and not limit.expired():
                limit.reschedule(asyncio.get_running_loop().time() + self._load_timeout_s)
            self._progress(message, fraction)

        try:
            async with limit:
                await self.process.wait_until_ready(progress)
        except TimeoutError:
            self.process.kill()
            raise OperatorError(
                f"its engine made no progress in loading for {self._load_timeout_s:g} s: "
                "if it needs longer, set load_timeout_secs in its serving.toml"
            ) from None
        finally:
            is_waiting = False
        took_s = time.monotonic() - self._launched_at
        self._restart_timeout_s = _START_SLACK * took_s + self._patience_s

    async def _wait_for_restart(self) -> None:
        try:
            async with asyncio.timeout(self._restart_timeout_s):
                await self.process.wait_until_ready(self._progress)
        except TimeoutError:
            self.process.kill()
            raise OperatorError(f"it was not ready in {self._restart_timeout_s:.0f} s") from None

    def _keep_context(self, tokens: int) -> None:
        """This engine fits its context to the free memory, and resumed streams must still fit."""
        plan = self._restart_plan
        if plan.engine == "embedded":
            self._restart_plan = replace(plan, options={**plan.options, "max_model_len": tokens})
