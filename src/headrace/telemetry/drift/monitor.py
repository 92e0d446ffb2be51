"""One version's drift: each window that fills is scored against the model's baseline."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine

from headrace.core.errors import quoted
from headrace.core.generation import GenerateRequest
from headrace.core.inference import InferRequest
from headrace.core.tap import Tapped, Watch
from headrace.telemetry.drift.baseline import Baseline
from headrace.telemetry.drift.histograms import Histogram
from headrace.telemetry.drift.report import DriftReport, FeatureDrift, State
from headrace.telemetry.drift.sampler import Sampler
from headrace.telemetry.drift.scoring import learn, score
from headrace.telemetry.drift.settings import DriftSettings

log = logging.getLogger(__name__)

_TOPIC = "drift"
_NAMES_SHOWN = 5
_SHORTEST_PAUSE_S = 0.005


class Monitor:
    def __init__(
        self,
        model: Tapped,
        settings: DriftSettings,
        baseline: Baseline,
        spawn: Callable[[Coroutine[None, None, None]], None],
    ) -> None:
        self.model, self.settings = model, settings
        self.sampler = Sampler(model.signature, settings, lambda: spawn(self._close_window()))
        self.is_on_trial = False
        """A candidate may be rolled back, so its outputs must not become the norm."""
        self._baseline = baseline
        self._pause: asyncio.TimerHandle | None = None
        self._mistake = self._find_mistake()
        if self._mistake:
            log.warning("%s: %s", model.name, self._mistake)
        self.start()

    def start(self) -> None:
        """From an empty window."""
        self._scores: list[FeatureDrift] = []
        self._scored_at: float | None = None
        self.sampler.clear()
        self.stop()
        if not self._baseline.is_unreadable:
            self._listen()

    def stop(self) -> None:
        self.model.tap.listen(_TOPIC, None)
        if self._pause:
            self._pause.cancel()

    def report(self) -> DriftReport:
        return DriftReport(
            self.model.version,
            self._state(),
            self._baseline.problem or self._mistake,
            self.settings.window,
            self.sampler.collected,
            self._baseline.saved.taken_at,
            self._scored_at,
            self._scores,
        )

    def _listen(self) -> None:
        self.model.tap.listen(_TOPIC, self._watch)

    def _watch(self, request: InferRequest | GenerateRequest) -> Watch | None:
        """Until the next sample is due it leaves the tap, so that other requests pay nothing."""
        watch = self.sampler.watch(request)
        if (wait_s := self.sampler.pace.opens_at - time.monotonic()) > _SHORTEST_PAUSE_S:
            self.stop()
            self._pause = asyncio.get_running_loop().call_later(wait_s, self._listen)
        return watch

    def _state(self) -> State:
        if self._baseline.is_unreadable:
            return "stopped"
        if self._scores:
            return "drifted" if self._scores[0].drifted else "steady"
        return "collecting" if self._baseline.saved.histograms else "learning"

    async def _close_window(self) -> None:
        async with self._baseline.lock:
            # A new baseline may have been asked for meanwhile.
            if not self.sampler.is_full:
                return
            scores, learnt, work_s = await asyncio.to_thread(self._work_out)
            self.sampler.pace.charge(time.monotonic(), work_s)
            await self._baseline.extend(learnt)
            self.sampler.clear()
            if scores:
                self._publish(scores)

    def _work_out(self) -> tuple[list[FeatureDrift], dict[str, Histogram], float]:
        began, window = time.thread_time(), self.sampler.window()
        known = self._baseline.saved.histograms
        scores = score(window, known, self.settings.threshold)
        learnt = {} if self.is_on_trial else learn(window, known)
        return scores, learnt, time.thread_time() - began

    def _publish(self, scores: list[FeatureDrift]) -> None:
        had_drifted = self._state() == "drifted"
        self._scores, self._scored_at = scores, time.time()
        name, version = self.model.name, self.model.version
        if (drifted := [each.name for each in scores if each.drifted]) and not had_drifted:
            log.warning("%s: version %d has drifted, in %s", name, version, _listed(drifted))
        elif had_drifted and not drifted:
            log.info("%s: version %d is back within its drift baseline", name, version)

    def _find_mistake(self) -> str | None:
        signature, ignored = self.model.signature, self.settings.ignore
        tensors = [*signature.inputs, *signature.outputs]
        features = {each.name for some in self.sampler.features.values() for each in some}
        if unknown := [name for name in ignored if name not in tensors and name not in features]:
            return f"[drift] ignores {_listed(unknown)}, but there is no such tensor or feature."
        watched = {reader.spec.name for reader in self.sampler.readers}
        if left := [name for name in tensors if name not in watched and name not in ignored]:
            return f"[drift] max_features leaves no room for {_listed(left)}."
        return None


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN} more" * (len(names) > _NAMES_SHOWN)
    return ", ".join(map(quoted, names[:_NAMES_SHOWN])) + more
