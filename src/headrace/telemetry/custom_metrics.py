"""The metrics that Python models make for themselves."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from headrace.telemetry.metrics import Histogram
from headrace.telemetry.text_format import Sample, family_text

_OURS = (
    *("headrace_", "nv_inference_", "nv_cache_", "nv_model_load_", "nv_cpu_", "nv_gpu_"),
    *("nv_energy_", "process_cpu_", "process_resident_", "process_virtual_", "process_start_time_"),
    *("process_open_fds", "process_max_fds"),
)
_MAX_SERIES = 10_000


@dataclass
class _Series:
    histogram: Histogram
    value: float = 0.0
    owners: set[object] = field(default_factory=set)


@dataclass
class _Family:
    meaning: str
    kind: str
    series: dict[tuple[tuple[str, str], ...], _Series] = field(default_factory=dict)


class CustomMetrics:
    def __init__(self) -> None:
        self._families: dict[str, _Family] = {}

    def apply(self, owner: object, which: Sequence[Any], operation: str, by: float) -> float | str:
        """Gives the series' value, or the reason why there can be no such series."""
        name, meaning, kind, labels, bounds = which
        if name.startswith(_OURS):
            return f"the name {name} is among the server's own: start it otherwise"
        family = self._families.setdefault(name, _Family(meaning, kind))
        if family.kind != kind:
            return f"the metric {name} is already a {family.kind}"
        key = tuple(sorted(labels.items()))
        if (series := family.series.get(key)) is None:
            if len(family.series) >= _MAX_SERIES:
                return f"the metric {name} already has {_MAX_SERIES} sets of labels"
            series = family.series[key] = _Series(Histogram(bounds))
        series.owners.add(owner)
        if operation == "observe":
            series.histogram.observe(by)
        elif operation != "read":
            series.value = by + (series.value if operation == "increment" else 0)
        return series.value

    def forget(self, owner: object) -> None:
        """A series goes when the last model that used it is unloaded."""
        for name, family in list(self._families.items()):
            for key, series in list(family.series.items()):
                series.owners.discard(owner)
                if not series.owners:
                    del family.series[key]
            if not family.series:
                del self._families[name]

    def text(self) -> str:
        return "".join(
            family_text(name, family.kind, family.meaning, _samples(family))
            for name, family in self._families.items()
        )


def _samples(family: _Family) -> Iterator[Sample]:
    for key, series in family.series.items():
        labels, histogram = dict(key), series.histogram
        if family.kind != "histogram":
            yield "", labels, series.value
            continue
        for bound, count in histogram.buckets():
            yield "_bucket", {**labels, "le": bound}, count
        yield "_sum", labels, histogram.sum
        yield "_count", labels, sum(histogram.counts)
