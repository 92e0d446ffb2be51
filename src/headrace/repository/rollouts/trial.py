"""Two running versions side by side: it shares out their requests, and tells the judge of each."""

import asyncio
import time
from collections.abc import Callable
from functools import partial

from headrace.core import errors
from headrace.core.generation import Delta, Usage
from headrace.core.inference import InferRequest, InferResponse
from headrace.core.tap import Watch
from headrace.repository.rollouts.judge import Count, Judge, Name, Side
from headrace.repository.rollouts.settings import Mode, Objectives
from headrace.repository.rollouts.shadow import Shadow
from headrace.repository.rollouts.split import Request, Split, names_an_adapter, thread_of
from headrace.repository.served import ServedModel

_NOT_THE_VERSIONS_FAULT = (
    errors.InvalidRequestError,
    errors.CancelledRequestError,
    errors.UnknownModelError,
    errors.NotFoundError,
    errors.ForbiddenError,
    errors.RateLimitError,
    errors.BodyTooLargeError,
)


class Trial:
    """Whoever makes one must `stop` it. Its counts can still be read then."""

    def __init__(
        self, stable: ServedModel, candidate: ServedModel, on_breach: Callable[[str], None]
    ) -> None:
        self.models: dict[Side, ServedModel] = {"stable": stable, "candidate": candidate}
        self.versions = {side: model.version for side, model in self.models.items()}
        self.counts = {side: Count() for side in self.models}
        self.judge = Judge(Objectives())
        self.shadow = Shadow(candidate, partial(self.note, "differences", "candidate"))
        self.is_running = True
        self._on_breach = on_breach
        self._is_canary, self._percent = False, 0.0
        is_stateful = candidate.config.HasField("sequence_batching")
        self._split = Split(candidate.version, keeps_sequences=is_stateful)
        for side, model in self.models.items():
            model.tap.listen("objectives", partial(_Timed, self, side))

    @property
    def candidate(self) -> ServedModel:
        return self.models["candidate"]

    def set(self, mode: Mode, percent: float, tolerance: float, objectives: Objectives) -> None:
        self._is_canary, self._percent = mode == "canary", percent
        self.shadow.percent, self.shadow.tolerance = percent, tolerance
        self.models["stable"].tap.listen("shadow", None if self._is_canary else self.shadow.watch)
        if objectives != self.judge.given:
            self.judge = Judge(objectives)

    def takes(self, request: Request | None) -> bool:
        """Whether the candidate is to answer it."""
        if not self._is_canary or names_an_adapter(request):
            return False
        if not self._split.takes(thread_of(request), self._percent):
            return False
        if not (is_ready := self.candidate.is_ready):
            # The client is spared, but a version that keeps crashing must not pass for sound.
            self.note("errors", "candidate", True)
        return is_ready

    def note(self, name: Name, side: Side, has_missed: bool) -> None:
        if not self.is_running:
            return
        if name == "errors":
            self.counts[side].requests += 1
            self.counts[side].missed += has_missed
        if (reason := self.judge.note(name, side, has_missed, time.monotonic())) is not None:
            # Not from within a model's own call, which may be in the middle of a batch.
            self.is_running = False
            asyncio.get_running_loop().call_soon(self._on_breach, reason)

    def stop(self) -> None:
        self.is_running = False
        self.shadow.stop()
        for model in self.models.values():
            model.tap.listen("objectives", None)
            model.tap.listen("shadow", None)


class _Timed(Watch):
    """A request is late as soon as its time is up, so a version that hangs is judged too."""

    def __init__(self, trial: Trial, side: Side, request: Request) -> None:
        self._trial, self._side = trial, side
        has_timeout = isinstance(request, InferRequest) and request.timeout_us > 0
        self._is_impatient = has_timeout or request.caller.deadline_s is not None
        later = asyncio.get_running_loop().call_later
        self._timers = {
            name: later(objective.limit_ms / 1000, self._settle, name, True)
            for name, objective in trial.judge.objectives.items()
            if objective.limit_ms is not None
        }

    def on_response(self, response: InferResponse) -> None:
        if response.is_cached:
            # It says nothing of a version's speed, and a candidate's cache starts empty.
            self._stop_timers()
        self._settle("first_token", False)

    def on_delta(self, choice: int, delta: Delta) -> None:
        self._settle("first_token", False)

    def on_end(self, error: errors.RequestError | None, usage: Usage | None) -> None:
        if error is None:
            self._settle("latency", False)
        self._stop_timers()
        gave_up = self._is_impatient and isinstance(error, errors.DeadlineError)
        if not (gave_up or isinstance(error, _NOT_THE_VERSIONS_FAULT)):
            self._trial.note("errors", self._side, error is not None)

    def _stop_timers(self) -> None:
        while self._timers:
            self._timers.popitem()[1].cancel()

    def _settle(self, name: Name, is_late: bool) -> None:
        if (timer := self._timers.pop(name, None)) is not None:
            timer.cancel()
            self._trial.note(name, self._side, is_late)
