"""The results as Markdown tables. Every figure is the median of its runs."""

from collections.abc import Sequence
from statistics import median

from msgspec.structs import astuple, replace

from load_tests.tensors.results import Figures, Load, Run

PROTOCOLS = {"http": "HTTP", "grpc": "gRPC"}

Medians = dict[Load, dict[str, Figures]]
"""By load and server."""


def render(runs: Sequence[Run]) -> str:
    groups: dict[Load, dict[str, list[Run]]] = {}
    for run in runs:
        groups.setdefault(run.load, {}).setdefault(run.server, []).append(run)
    medians = {
        load: {server: _median(group) for server, group in sorted(servers.items())}
        for load, servers in groups.items()
    }
    parts = [_speed(medians, groups)]
    if not all(load.batching for load in medians):
        parts.append(_batching(medians))
    if disturbed := sum(run.disturbed for run in runs):
        parts.append(f"Other work shared the cores in {disturbed} of {len(runs)} runs.")
    return "\n\n".join(parts)


def _median(runs: list[Run]) -> Figures:
    return Figures(*map(median, zip(*(astuple(run.figures) for run in runs), strict=True)))


def _speed(medians: Medians, groups: dict[Load, dict[str, list[Run]]]) -> str:
    rows = []
    for load, servers in medians.items():
        if load.batching:
            rows.append(row := _title(load))
            for unit, values in (
                ("requests/s", {name: each.requests_s for name, each in servers.items()}),
                ("p50, ms", {name: each.p50_ms for name, each in servers.items()}),
                ("p99, ms", {name: each.p99_ms for name, each in servers.items()}),
            ):
                row |= {f"{name} {unit}": _number(value) for name, value in values.items()}
                if len(values) == 2:
                    ratio = values["Headrace"] / values["Triton"]
                    row[f"{unit.removesuffix(', ms')} ratio"] = f"{ratio:.2f}x"
            if len(servers) == 2:
                row["requests/s ratio, range"] = _range(groups[load])
                row["goal"] = _verdict(load, servers["Headrace"], servers["Triton"])
    return table(rows)


def _range(runs: dict[str, list[Run]]) -> str:
    """Each of Headrace's runs is set against the one of Triton's that was next to it in time."""
    pairs = zip(runs["Headrace"], runs["Triton"], strict=False)
    ratios = [ours.figures.requests_s / theirs.figures.requests_s for ours, theirs in pairs]
    return f"{min(ratios):.2f}x to {max(ratios):.2f}x"


def _verdict(load: Load, ours: Figures, theirs: Figures) -> str:
    is_met = ours.requests_s >= load.goal * theirs.requests_s
    return f"{load.goal:g}x: {'met' if is_met else '**missed**'}"


def _batching(medians: Medians) -> str:
    rows = []
    for load, servers in medians.items():
        if not load.batching:
            for server, off in servers.items():
                on = medians[replace(load, batching=True)][server]
                row = {
                    "server": server,
                    "batching off, requests/s": _number(off.requests_s),
                    "on": _number(on.requests_s),
                    "gain": f"{on.requests_s / off.requests_s:.2f}x",
                    "mean batch": f"{on.mean_batch:.1f}",
                    "p99 off, ms": _number(off.p99_ms),
                    "p99 on, ms": _number(on.p99_ms),
                }
                rows.append(_title(load) | row)
    return table(rows)


def _title(load: Load) -> dict[str, str]:
    return {"model": load.model, "protocol": PROTOCOLS[load.protocol], "clients": str(load.clients)}


def table(rows: list[dict[str, str]]) -> str:
    words = ("model", "protocol", "server", "load", "goal")
    rule = ["---" if column in words else "---:" for column in rows[0]]
    lines = [list(rows[0]), rule, *(row.values() for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _number(value: float) -> str:
    return f"{value:,.{2 if value < 10 else 1 if value < 100 else 0}f}"
