"""The report in words and cells, for the terminal and the page alike."""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import msgspec

from headrace.bench.report import Report, Result
from headrace.bench.summary import Spread, Summary

TIMES = {
    "ttft_ms": "first token",
    "itl_ms": "between tokens",
    "pause_ms": "between events",
    "latency_ms": "latency",
}
_IN_OVERVIEW = ("ttft_ms", "itl_ms", "latency_ms")


class Table(NamedTuple):
    headings: list[tuple[str, str]]
    """Each has two lines."""

    rows: list[list[str]]


def number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}" if value else "0"


def subject_lines(report: Report) -> list[str]:
    lines = [
        f"{report.mark_of(place)}{each.model} at {each.url}, {each.api}: {each.workload}"
        for place, each in enumerate(report.servers)
    ]
    if limits := report.targets.limits_ms:
        wanted = ", ".join(f"{TIMES[name]} {ms:g} ms" for name, ms in limits.items())
        lines.append(f"Targets, for {report.targets.percent:g}% of requests: {wanted}")
    return lines


def overview(report: Report) -> Table:
    """A column that is empty throughout is left out."""
    results = report.results
    columns = {("", "load"): [report.name_of(each) for each in results]}
    for heading, cell in _columns(report):
        if any(cells := [cell(each.figures) for each in results]):
            columns[heading] = cells
    if any(ratios := [_against_first(each, results) for each in results]):
        columns["requests/s", "against #1"] = ratios
    return Table(list(columns), [list(row) for row in zip(*columns.values(), strict=True)])


def spreads(figures: Summary) -> Table:
    rows = [
        [title, *map(number, msgspec.structs.astuple(spread))]
        for name, title in TIMES.items()
        if (spread := getattr(figures, name))
    ]
    return Table([("", "ms"), *(("", name) for name in Spread.__struct_fields__)], rows)


def remarks(report: Report) -> Iterator[str]:
    for result in report.results:
        name, figures = report.name_of(result), result.figures
        for cause, errors in figures.errors.items():
            yield f"{name}: {errors.count:,} failed with {cause}, such as: {errors.example}"
        if figures.falls_behind:
            yield f"{name}: Waits grew all through the run, so this rate cannot be held."
        yield from (f"{name}: {warning}" for warning in figures.warnings)


def as_text(report: Report) -> str:
    results = report.results
    parts = [
        "\n".join(subject_lines(report)),
        _aligned(overview(report)) if results else "",
        _aligned(spreads(results[0].figures)) if len(results) == 1 else "",
        "\n".join(remarks(report)),
        "\n".join(report.notes),
        report.best_config or "",
    ]
    return "\n\n".join(part.rstrip() for part in parts if part)


def _columns(report: Report) -> Iterator[tuple[tuple[str, str], Callable[[Summary], str]]]:
    def percentile(name: str, which: str) -> Callable[[Summary], str]:
        return lambda figures: number(getattr(getattr(figures, name), which, None))

    yield ("", "requests"), lambda figures: f"{figures.requests:,}"
    yield ("", "failed"), lambda figures: f"{figures.failed:,}" if figures.failed else ""
    yield ("requests", "/s"), lambda figures: number(figures.requests_per_s)
    yield ("range of", "rounds"), _range_of_rounds
    yield ("tokens", "/s"), lambda f: number(f.output_tokens_per_s or f.input_tokens_per_s)
    for name in _IN_OVERVIEW:
        yield (TIMES[name], "p50 ms"), percentile(name, "p50")
        yield (TIMES[name], "p99 ms"), percentile(name, "p99")
    yield ("prompt", "cached"), lambda f: f"{f.cached_percent:.0f}%" if f.cached_percent else ""
    if report.targets.limits_ms:
        yield ("goodput", "/s"), lambda figures: number(figures.goodput)
        # Rounded down, so that a miss never reads as the target.
        yield ("good", "requests"), lambda figures: f"{figures.good_percent * 10 // 1 / 10:g}%"
        yield ("", "targets"), lambda figures: "met" if figures.meets_targets else "missed"
    yield ("cost per million", "tokens"), _cost_of_tokens
    yield ("cost per million", "requests"), _cost_of_requests


def _cost_of_tokens(figures: Summary) -> str:
    return number(figures.cost_per_million_output_tokens or figures.cost_per_million_input_tokens)


def _cost_of_requests(figures: Summary) -> str:
    return "" if _cost_of_tokens(figures) else number(figures.cost_per_million_requests)


def _range_of_rounds(figures: Summary) -> str:
    rates = figures.requests_per_s_by_round
    return f"{number(min(rates))}-{number(max(rates))}" if len(rates) > 1 else ""


def _against_first(result: Result, results: list[Result]) -> str:
    for first in results if result.server else ():
        if (first.server, first.label) == (0, result.label) and first.figures.requests:
            return f"{result.figures.requests_per_s / first.figures.requests_per_s:.2f}x"
    return ""


def _aligned(table: Table) -> str:
    rows = [[lower for _, lower in table.headings], *table.rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    uppers = []
    for upper, places in shared_headings(table):
        span = sum(widths[place] + 2 for place in places) - 2
        widths[places[0]] += max(0, len(upper) - span)
        uppers.append(upper.center(span) if len(places) > 1 else upper.rjust(span))
    lines = ["  ".join(uppers)]
    for first, *rest in rows:
        lines.append("  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]))
    return "\n".join(line.rstrip() for line in lines if line.strip())


def shared_headings(table: Table) -> list[tuple[str, list[int]]]:
    """Each first line of heading, with the neighbouring columns that have it."""
    groups = itertools.groupby(range(len(table.headings)), lambda place: table.headings[place][0])
    return [(upper, list(places)) for upper, places in groups]
