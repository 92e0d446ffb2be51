"""The highest rate at which a server meets the targets, and does not fall behind."""

import math
from collections.abc import Mapping

from headrace.bench.experiment import Experiment, Load, Trial
from headrace.bench.subject import Subject

_PRECISION = 1.05
_MOST_STEPS = 12
_MOST_HALVINGS = 6


def next_rate(outcomes: Mapping[float, bool]) -> float | None:
    """Doubles or halves until it has a rate that held and one that did not, then closes in."""
    held = max((rate for rate, holds in outcomes.items() if holds), default=None)
    missed = min((rate for rate, holds in outcomes.items() if not holds), default=math.inf)
    if held is None:
        return _rounded(missed / 2) if len(outcomes) <= _MOST_HALVINGS else None
    if missed <= held * _PRECISION or len(outcomes) >= _MOST_STEPS:
        return None
    return _rounded(2 * held if missed == math.inf else math.sqrt(held * missed))


async def search(experiment: Experiment, subject: Subject, start: Load) -> None:
    """If it starts with a closed loop, that loop's throughput is the first rate."""
    rate = start.rate
    if rate is None:
        await experiment.measure([trial := Trial(subject, start)])
        summary = experiment.summary(trial)
        rate = _rounded(summary.requests_per_s) if summary else None
    outcomes: dict[float, bool] = {}
    while rate:
        await experiment.measure([trial := Trial(subject, Load(rate=rate))])
        summary = experiment.summary(trial)
        outcomes[rate] = summary is not None and summary.holds
        rate = next_rate(outcomes)


def _rounded(rate: float) -> float:
    return float(f"{rate:.3g}")
