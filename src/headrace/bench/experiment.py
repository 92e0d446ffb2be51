"""Takes trials through their rounds, and keeps all that was measured."""

import itertools
import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

from headrace.bench.loops import closed_loop, open_loop, poisson
from headrace.bench.run import Run
from headrace.bench.subject import Subject
from headrace.bench.summary import Summary, Targets, summarise
from headrace.bench.trace import Recorded, arrivals_s


@dataclass(frozen=True)
class Load:
    """With neither, a trace keeps its own pace."""

    concurrency: int | None = None
    rate: float | None = None

    def __str__(self) -> str:
        if self.concurrency:
            return f"{self.concurrency:,} at once"
        return f"{self.rate:,g}/s" if self.rate else "as recorded"


@dataclass(eq=False)
class Trial:
    subject: Subject
    load: Load
    settings: dict[str, int] = field(default_factory=dict)
    """What a sweep changes in the model."""

    prepare: Callable[[], Awaitable[bool]] | None = None
    """Before each round, which is left out unless it gives True."""

    runs: list[Run] = field(default_factory=list)

    @property
    def label(self) -> str:
        return ", ".join([*(f"{k}={v}" for k, v in self.settings.items()), str(self.load)])


@dataclass(frozen=True)
class Stage:
    """What is under way, for whoever shows progress."""

    title: str
    duration_s: float
    sessions: int | None
    run: Run = field(default_factory=Run)


@dataclass
class Experiment:
    seed: int
    duration_s: float = math.inf
    sessions: int | None = None
    """In a run."""

    warmup_s: float = 0
    rounds: int = 1
    targets: Targets = field(default_factory=Targets)
    trace: Sequence[Recorded] = ()
    announce: Callable[[Stage], None] = lambda _: None
    trials: list[Trial] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    async def measure(self, trials: Sequence[Trial]) -> None:
        """Each round has all of them, and in the other order, so that a machine's drift cancels."""
        self.trials += trials
        several = len({id(trial.subject) for trial in self.trials}) > 1
        count = min(filter(None, (self.sessions, len(self.trace))), default=None)
        for number in range(self.rounds):
            for trial in reversed(trials) if number % 2 else trials:
                if trial.prepare is not None and not await trial.prepare():
                    continue
                title = f"{trial.subject.endpoint}, " * several + trial.label
                title += f", round {number + 1} of {self.rounds}" * (self.rounds > 1)
                # A trace's start is part of it.
                if self.warmup_s and not self.trace:
                    await self._run(
                        trial, Stage(f"{title}, warm-up", self.warmup_s, count), ~number
                    )
                stage = Stage(title, self.duration_s, count)
                trial.runs.append(stage.run)
                await self._run(trial, stage, number)

    def summary(self, trial: Trial, cost_per_hour: float | None = None) -> Summary | None:
        runs = [run for run in trial.runs if run.wall_s]
        is_empty = not any(run.ended for run in runs)
        return None if is_empty else summarise(runs, self.targets, cost_per_hour)

    async def _run(self, trial: Trial, stage: Stage, number: int) -> None:
        """Servers get the same requests in a round, and no server gets any twice."""
        self.announce(stage)
        load, seed = trial.load, (self.seed, trial.label, number)
        sessions = itertools.islice(trial.subject.sessions(seed), stage.sessions)
        if load.concurrency:
            await closed_loop(sessions, load.concurrency, stage.duration_s, stage.run)
        elif load.rate and not self.trace:
            span_s = min(stage.duration_s, (stage.sessions or math.inf) / load.rate)
            arrivals = poisson(load.rate, (self.seed, number), span_s)
            await open_loop(sessions, arrivals, stage.duration_s, stage.run)
        else:
            await open_loop(
                sessions, arrivals_s(self.trace, load.rate), stage.duration_s, stage.run
            )
