"""Where a rollout stands, as the admin routes and the metrics tell it."""

from collections.abc import Mapping
from dataclasses import dataclass

from headrace.repository.catalog import Entry
from headrace.repository.rollouts.judge import Count, Name
from headrace.repository.rollouts.keeper import Rollout
from headrace.repository.rollouts.plan import Ending
from headrace.repository.rollouts.settings import Mode
from headrace.telemetry.text_format import Sample, family_text

_FAMILIES = {
    "percent": ("gauge", "The share of requests that a candidate gets, or gets copies of."),
    "requests_total": ("counter", "A trial's requests, without clients' mistakes and hang-ups."),
    "shadow_total": ("counter", "What came of the copies for a candidate."),
    "kept_out": ("gauge", "1 for a version that is kept out of service."),
    "rollbacks_total": ("counter", "Rollbacks since the server started."),
}


@dataclass
class RolledBack:
    version: int
    reason: str


@dataclass
class VersionCount:
    version: int
    requests: int
    errors: int


@dataclass
class ObjectiveCount:
    name: Name
    allowed: float
    limit_ms: float | None
    stable: Count
    candidate: Count


@dataclass
class RolloutStatus:
    model: str
    state: Mode | Ending
    stable: int | None
    candidate: int | None
    percent: float
    since: int | None
    reason: str
    rolled_back: list[RolledBack]
    versions: list[VersionCount]
    objectives: list[ObjectiveCount]
    shadow: dict[str, int]
    last_difference: str


def status_of(name: str, rollout: Rollout, entry: Entry) -> RolloutStatus:
    plan, trial = rollout.plan, rollout.trial
    is_waiting = plan.candidate is not None and entry.canary is None
    status = RolloutStatus(
        model=name,
        state=plan.state,
        stable=entry.latest.version if entry.latest else None,
        candidate=plan.candidate,
        percent=0.0 if entry.canary is None else plan.percent,
        since=plan.since,
        reason="its versions are not both loaded" if is_waiting else plan.reason,
        rolled_back=[RolledBack(*each) for each in sorted(plan.rolled_back.items())],
        versions=[],
        objectives=[],
        shadow={},
        last_difference="",
    )
    if trial is not None and not is_waiting:
        for side, count in trial.counts.items():
            status.versions.append(VersionCount(trial.versions[side], count.requests, count.missed))
        for kind, each in trial.judge.objectives.items():
            counts = each.windows["stable"].total, each.windows["candidate"].total
            status.objectives.append(ObjectiveCount(kind, each.allowed, each.limit_ms, *counts))
        status.shadow.update(trial.shadow.results.items())
        status.last_difference = trial.shadow.last_difference
    return status


def rollout_metrics(rollouts: Mapping[str, Rollout], entries: Mapping[str, Entry]) -> str:
    """Of the models in `entries` that have had a rollout."""
    samples: dict[str, list[Sample]] = {family: [] for family in _FAMILIES}

    def add(family: str, value: float, **labels: object) -> None:
        samples[family].append(("", {key: str(text) for key, text in labels.items()}, value))

    for name, rollout in rollouts.items():
        if name not in entries or rollout.plan.since is None:
            continue
        status = status_of(name, rollout, entries[name])
        if status.candidate is not None:
            add("percent", status.percent, model=name, version=status.candidate, mode=status.state)
        for each in status.versions:
            for outcome, count in ("ok", each.requests - each.errors), ("error", each.errors):
                add("requests_total", count, model=name, version=each.version, outcome=outcome)
        for outcome, count in status.shadow.items():
            add(
                "shadow_total",
                count,
                model=name,
                version=status.versions[1].version,
                outcome=outcome,
            )
        for version in rollout.plan.rolled_back:
            add("kept_out", 1, model=name, version=version)
        for cause in ("automatic", "manual"):
            add("rollbacks_total", rollout.rollbacks[cause], model=name, cause=cause)
    return "".join(
        family_text(f"headrace_rollout_{family}", kind, meaning, samples[family])
        for family, (kind, meaning) in _FAMILIES.items()
    )
