"""One use of the command, from reaching the servers to the report."""

import asyncio
import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from headrace.bench.connections import Endpoint
from headrace.bench.experiment import Experiment, Load, Trial
from headrace.bench.report import Report, Result, Server, best_of
from headrace.bench.run import Run
from headrace.bench.search import search
from headrace.bench.subject import Subject, subject_at, v2_client
from headrace.bench.sweep import Sweep
from headrace.bench.workload import Api, Workload
from headrace.core.errors import OperatorError


@dataclass(frozen=True)
class Candidate:
    endpoint: Endpoint
    model: str | None = None
    cost_per_hour: float | None = None


@dataclass
class Plan:
    candidates: Sequence[Candidate]
    api: Api | None
    workload: Workload
    loads: Sequence[Load]
    experiment: Experiment
    searches: bool = False
    sweep_values: Mapping[str, Sequence[int]] = field(default_factory=dict)
    admin_key: str | None = None

    async def carry_out(self) -> tuple[Report, list[list[Run]]]:
        """Gives each result's runs too. Once anything is measured, it reports whatever happens."""
        experiment, sweep, is_complete = self.experiment, None, False
        async with contextlib.AsyncExitStack() as stack:
            subjects = [await self._reach(each, stack) for each in self.candidates]
            try:
                if self.sweep_values:
                    endpoint = subjects[0].endpoint
                    as_admin = replace(endpoint, key=self.admin_key or endpoint.key)
                    control = stack.enter_context(v2_client(as_admin))
                    sweep = Sweep(control, subjects[0], self.sweep_values)
                    await sweep.run(experiment, self.loads)
                elif self.searches:
                    for subject in subjects:
                        await search(experiment, subject, self.loads[0])
                else:
                    for load in self.loads:
                        await experiment.measure([Trial(each, load) for each in subjects])
                is_complete = True
            except asyncio.CancelledError:
                experiment.notes.append("Interrupted: requests in flight are left out.")
            except OperatorError as error:
                if not experiment.trials:
                    raise
                experiment.notes.append(f"Stopped: {error}")
        report, runs = self._report(subjects, is_complete)
        if self.searches:
            _conclude_search(report)
        if sweep is not None:
            _conclude_sweep(report, sweep)
        return report, runs

    async def _reach(self, candidate: Candidate, stack: contextlib.AsyncExitStack) -> Subject:
        subject = await stack.enter_async_context(
            subject_at(candidate.endpoint, candidate.model, self.api, self.workload)
        )
        targets, workload = self.experiment.targets, self.workload
        generates, is_v2 = subject.api in ("chat", "completions"), subject.api == "v2"
        needless = {
            "a target for tokens": (targets.ttft_ms or targets.itl_ms) and not generates,
            "--output-tokens": workload.output_tokens and not generates,
            "--input-tokens": workload.input_tokens and is_v2,
            "--body": workload.fields and is_v2,
        }
        for what in filter(needless.get, needless):
            raise OperatorError(f"{what} does not apply to {subject.model}'s {subject.api} API")
        return subject

    def _report(self, subjects: list[Subject], is_complete: bool) -> tuple[Report, list[list[Run]]]:
        experiment, results, runs = self.experiment, [], []
        for trial in experiment.trials:
            place, load = subjects.index(trial.subject), trial.load
            if figures := experiment.summary(trial, self.candidates[place].cost_per_hour):
                results.append(
                    Result(place, trial.label, load.concurrency, load.rate, trial.settings, figures)
                )
                runs.append(trial.runs)
        report = Report(
            seed=experiment.seed,
            targets=experiment.targets,
            servers=[Server(str(s.endpoint), s.model, s.api, s.requests) for s in subjects],
            results=results,
            notes=experiment.notes,
            complete=is_complete,
        )
        return report, runs


def _conclude_search(report: Report) -> None:
    for place, server in enumerate(report.servers):
        best = best_of(each for each in report.results if each.server == place and each.rate)
        server.highest_rate = best.rate if best else None
        found = f"The highest rate that held is {best.label}" if best else "No rate held"
        report.notes.append(f"{report.mark_of(place)}{found}.")


def _conclude_sweep(report: Report, sweep: Sweep) -> None:
    if (best := best_of(report.results)) is None:
        report.notes.append("No configuration met the targets.")
        return
    report.best_config = sweep.config_lines(best.settings)
    which = best.label if best.settings else f"the model as it is, {best.label}"
    report.notes.append(f"The best is {which}. In config.pbtxt:")
