"""The report. These structs are its JSON, so their fields are public."""

from collections.abc import Iterable

import msgspec

from headrace import __version__
from headrace.bench.summary import Summary, Targets
from headrace.bench.workload import Api


class Server(msgspec.Struct):
    url: str
    model: str
    api: Api
    workload: str
    highest_rate: float | None = None


class Result(msgspec.Struct, frozen=True):
    server: int
    """Its place among the report's servers."""

    label: str
    concurrency: int | None
    rate: float | None
    settings: dict[str, int]
    figures: Summary


class Report(msgspec.Struct, kw_only=True):
    format: int = 1
    headrace: str = __version__
    seed: int
    targets: Targets
    servers: list[Server]
    results: list[Result]
    best_config: str | None = None
    notes: list[str] = []
    """Conclusions, and what went wrong."""

    complete: bool = True

    @property
    def has_passed(self) -> bool:
        """Every server has met the targets under some load."""
        passed = {each.server for each in self.results if each.figures.meets_targets}
        return self.complete and len(passed) == len(self.servers)

    def name_of(self, result: Result) -> str:
        return f"{self.mark_of(result.server)}{result.label}"

    def mark_of(self, server: int) -> str:
        return f"#{server + 1} " if len(self.servers) > 1 else ""


def best_of(results: Iterable[Result]) -> Result | None:
    """The most that was served within the targets. At one rate, the lowest p99 latency."""

    def merit(result: Result) -> tuple[float, float]:
        latency = result.figures.latency_ms
        return result.rate or result.figures.goodput, -latency.p99 if latency else 0

    return max((each for each in results if each.figures.holds), key=merit, default=None)
