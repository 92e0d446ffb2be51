"""The page's charts, as coordinates for its template to draw."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean

import numpy as np

from headrace.bench.report import Report
from headrace.bench.run import Reply, Run
from headrace.bench.tables import TIMES

Point = tuple[float, float]

_PERCENTILES = (0, 10, 20, 30, 40, 50, 60, 70, 80, 90, 95, 98, 99)
_MOST_SLICES = 40
_REPLIES_IN_A_SLICE = 8
_LATENCIES_IN_A_SLICE = 3
_TIMES_OF: dict[str, Callable[[Reply], float | None]] = {
    "ttft_ms": lambda reply: reply.first_token_s,
    "itl_ms": lambda reply: reply.between_tokens_s,
    "latency_ms": lambda reply: reply.total_s,
}


@dataclass(frozen=True)
class Axis:
    title: str
    ticks: Sequence[float]
    is_log: bool = False

    @classmethod
    def over(cls, title: str, values: Sequence[float], may_be_log: bool = False) -> "Axis":
        least, most = min(values), max(values) or 1
        if may_be_log and 0 < least < most / 30:
            powers = range(math.floor(math.log10(least)), math.ceil(math.log10(most)) + 1)
            return cls(title, [10.0**power for power in powers], is_log=True)
        unit = 10.0 ** math.floor(math.log10(most / 5))
        step = next(unit * size for size in (1, 2, 5, 10, 20) if 5 * unit * size >= most)
        return cls(title, [step * tick for tick in range(math.ceil(most / step) + 1)])

    def share(self, value: float) -> float:
        """Of the axis's length."""
        scale: Callable[[float], float] = math.log if self.is_log else float
        start, end = scale(self.ticks[0]), scale(self.ticks[-1])
        return (scale(value) - start) / (end - start)


@dataclass(frozen=True)
class Line:
    name: str
    colour: int
    points: Sequence[Point]


@dataclass(frozen=True)
class Chart:
    title: str
    x: Axis
    y: Axis
    lines: Sequence[Line]
    target: float | None = None


def charts(report: Report, runs: Sequence[Sequence[Run]]) -> list[Chart]:
    """`runs` has the rounds of each result."""
    limits = report.targets.limits_ms

    def by_result(points: Callable[[Sequence[Run]], list[Point]]) -> list[Line]:
        return [
            Line(report.name_of(result), place, points(runs[place]))
            for place, result in enumerate(report.results)
        ]

    found: list[Chart] = []
    for name in _TIMES_OF if len(report.results) > 1 else ():
        title, lines = f"{TIMES[name]} against throughput", _against_throughput(report, name)
        found += _chart(title, "requests/s", "p99, ms", lines, limits.get(name))
    for name, time_of in _TIMES_OF.items():
        title, lines = f"{TIMES[name]} by percentile", by_result(partial(_percentiles, time_of))
        found += _chart(title, "percentile", "ms", lines, limits.get(name))
    found += _chart("throughput over time", "s", "requests/s", by_result(_throughputs))
    found += _chart("latency over time", "s, when sent", "median, ms", by_result(_latencies))
    return found


def _chart(
    title: str, x: str, y: str, lines: Sequence[Line], target: float | None = None
) -> Iterator[Chart]:
    """None, if it would be empty."""
    if lines := [line for line in lines if line.points]:
        xs, ys = zip(*(point for line in lines for point in line.points), strict=True)
        y_axis = Axis.over(y, [*ys, *filter(None, [target])], may_be_log=True)
        yield Chart(title, Axis.over(x, xs), y_axis, lines, target)


def _against_throughput(report: Report, name: str) -> list[Line]:
    """A line for each server and configuration, from its lightest load to its heaviest."""
    curves: dict[str, list[Point]] = {}
    for result in sorted(report.results, key=lambda each: each.rate or each.concurrency or 0):
        if spread := getattr(result.figures, name):
            settings = ", ".join(f"{key}={value}" for key, value in result.settings.items())
            title = report.mark_of(result.server) + (
                settings or report.servers[result.server].model
            )
            title += "" if result.concurrency else ", by rate"
            curves.setdefault(title, []).append((result.figures.requests_per_s, spread.p99))
    return [Line(title, place, curves[title]) for place, title in enumerate(curves)]


def _percentiles(time_of: Callable[[Reply], float | None], runs: Sequence[Run]) -> list[Point]:
    times_s = [each for run in runs for each in map(time_of, run.replies) if each is not None]
    times_ms = (1000 * np.percentile(times_s, _PERCENTILES)).tolist() if times_s else []
    return list(zip(_PERCENTILES, times_ms, strict=False))


def _throughputs(runs: Sequence[Run]) -> list[Point]:
    slices = _slices(runs, lambda reply: reply.sent_at + reply.total_s)
    return [(middle_s, len(replies) / width_s) for middle_s, width_s, replies in slices]


def _latencies(runs: Sequence[Run]) -> list[Point]:
    return [
        (middle_s, 1000 * float(np.median([reply.total_s for reply in replies])))
        for middle_s, _, replies in _slices(runs, lambda reply: reply.sent_at)
        if replies
    ]


def _slices(
    runs: Sequence[Run], moment_of: Callable[[Reply], float]
) -> list[tuple[float, float, list[Reply]]]:
    """Equal slices of the rounds, laid end to end: the middle, the width and the replies."""
    if not (times_s := [reply.total_s for run in runs for reply in run.replies]):
        return []
    whole_s = sum(run.wall_s for run in runs)
    # Narrower ones would show the beat of the batches.
    most = min(len(times_s) / _REPLIES_IN_A_SLICE, whole_s / fmean(times_s) / _LATENCIES_IN_A_SLICE)
    count = min(_MOST_SLICES, math.ceil(most))
    width_s, before_s = whole_s / count, 0.0
    slices: list[list[Reply]] = [[] for _ in range(count)]
    for run in runs:
        for reply in run.replies:
            place = int((before_s + moment_of(reply) - run.began_at) / width_s)
            slices[min(place, count - 1)].append(reply)
        before_s += run.wall_s
    return [((place + 0.5) * width_s, width_s, each) for place, each in enumerate(slices)]
