"""Drift, in Prometheus's text format."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import get_args

from headrace.core.tap import Tapped
from headrace.telemetry.drift.monitors import Drift
from headrace.telemetry.drift.report import DriftReport, Side
from headrace.telemetry.text_format import Labels, Sample, family_text

_WORST_FEATURES = 20

_FAMILIES = {
    "features_drifted": ("gauge", "Features over their threshold in the last window."),
    "score": ("gauge", "Distance from the baseline, from 0 to 1, of the worst features."),
    "threshold": ("gauge", "The score over which that feature has drifted."),
    "nonfinite_ratio": ("gauge", "The highest share of NaN and infinity in any feature."),
    "has_baseline": ("gauge", "1 if there is a baseline to compare with."),
    "samples_total": ("counter", "Requests sampled."),
}


def drift_text(drift: Drift, models: Iterable[Tapped]) -> str:
    samples: dict[str, list[Sample]] = defaultdict(list)
    for monitor in filter(None, map(drift.monitor_of, models)):
        own = {"model": monitor.model.name, "version": str(monitor.model.version)}
        samples["samples_total"].append(("", own, monitor.sampler.total))
        for name, labels, value in _gauges(monitor.report()):
            samples[name].append(("", {**own, **labels}, value))
    return "".join(
        family_text(f"headrace_drift_{name}", kind, meaning, samples[name])
        for name, (kind, meaning) in _FAMILIES.items()
    )


def _gauges(report: DriftReport) -> Iterator[tuple[str, Labels, float]]:
    yield "has_baseline", {}, int(report.baseline_taken_at is not None)
    for side in get_args(Side):
        if features := [each for each in report.features if each.side == side]:
            yield "features_drifted", {"side": side}, sum(each.drifted for each in features)
            shares = [sum(each.current[-2:]) / sum(each.current) for each in features]
            yield "nonfinite_ratio", {"side": side}, max(shares)
    for each in report.features[:_WORST_FEATURES]:
        labels = {"side": each.side, "feature": each.name}
        yield "score", labels, each.score
        yield "threshold", labels, each.threshold
