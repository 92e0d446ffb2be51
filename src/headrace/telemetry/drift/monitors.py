"""Keeps a monitor on each served version of the models that have a `[drift]` table."""

import asyncio
from collections.abc import Coroutine, Sequence
from typing import TYPE_CHECKING

from headrace.core.errors import ConflictError
from headrace.core.state_folder import StateFolder
from headrace.core.tap import Tapped
from headrace.telemetry.drift.settings import DriftSettings

if TYPE_CHECKING:
    from headrace.telemetry.drift.baseline import Baseline
    from headrace.telemetry.drift.monitor import Monitor


class Drift:
    def __init__(self, state: StateFolder) -> None:
        self._state = state
        self._baselines: dict[str, Baseline] = {}
        self._monitors: dict[str, list[Monitor]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def follow(
        self,
        name: str,
        settings: DriftSettings | None,
        versions: Sequence[Tapped],
        candidate: int | None = None,
    ) -> None:
        """A version keeps its window and scores for as long as the settings stay the same."""
        kept = []
        for monitor in self._monitors.pop(name, ()):
            if monitor.settings == settings and monitor.model in versions:
                kept.append(monitor)
            else:
                monitor.stop()
        if settings is None or not versions:
            self._baselines.pop(name, None)
            return
        # These bring NumPy, which the server otherwise does without.
        from headrace.telemetry.drift.baseline import Baseline
        from headrace.telemetry.drift.monitor import Monitor

        if name not in self._baselines:
            self._baselines[name] = Baseline(name, self._state)
        self._monitors[name] = kept + [
            Monitor(model, settings, self._baselines[name], self._spawn)
            for model in versions
            if all(each.model is not model for each in kept)
        ]
        for monitor in self._monitors[name]:
            monitor.is_on_trial = monitor.model.version == candidate

    def monitor_of(self, model: Tapped) -> "Monitor | None":
        monitors = self._monitors.get(model.name, ())
        return next((each for each in monitors if each.model is model), None)

    async def retake_baseline(self, name: str) -> None:
        """The next window to fill becomes the baseline."""
        if (baseline := self._baselines.get(name)) is None:
            raise ConflictError(
                f"The model {name!r} is not watched for drift: add [drift] to its serving.toml."
            )
        async with baseline.lock:
            try:
                await baseline.drop()
            finally:
                for monitor in self._monitors.get(name, ()):
                    monitor.start()

    async def stop(self) -> None:
        """Lets a baseline that is being taken reach its file."""
        for name in list(self._monitors):
            self.follow(name, None, ())
        await asyncio.gather(*self._tasks)

    def _spawn(self, work: Coroutine[None, None, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
