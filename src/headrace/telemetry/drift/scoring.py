"""A window of samples against the baseline: plain logic over plain data."""

import itertools
from collections.abc import Mapping

from headrace.telemetry.drift.features import FINISH_REASONS, Feature
from headrace.telemetry.drift.histograms import Histogram, Values, distance, noise_limit
from headrace.telemetry.drift.report import FeatureDrift

FALSE_ALARM_CHANCE = 0.001
"""Of a whole window in which nothing has shifted. Its features share it."""

LEAST_SAMPLES = 30
"""An optional tensor may have come less often than this in a window. Then it sits that one out."""

Window = Mapping[Feature, Values]
Histograms = Mapping[str, Histogram]
"""By a feature's key."""


def learn(window: Window, baseline: Histograms) -> dict[str, Histogram]:
    """For the features that the baseline lacks."""
    return {
        feature.key: Histogram.of(values, is_ordered=feature.kind != "text")
        for feature, values in window.items()
        if feature.key not in baseline and len(values) >= LEAST_SAMPLES
    }


def score(window: Window, baseline: Histograms, least_threshold: float) -> list[FeatureDrift]:
    """Worst first. A feature has drifted if its distance both matters and is beyond chance."""
    scores = []
    for feature, values in window.items():
        if (known := baseline.get(feature.key)) is None or len(values) < LEAST_SAMPLES:
            continue
        counts = known.count(values)
        gap = distance(known.counts, counts)
        noise = noise_limit(known.counts, counts, FALSE_ALARM_CHANCE / len(window))
        limit, bins = max(least_threshold, noise), _labels(feature, known)
        scores.append(
            FeatureDrift(
                feature.name, feature.side, gap, limit, gap > limit, bins, known.counts, counts
            )
        )
    return sorted(scores, key=lambda each: each.score / each.threshold, reverse=True)


def _labels(feature: Feature, histogram: Histogram) -> tuple[str, ...]:
    if histogram.cuts:
        cuts = _told_apart(histogram.cuts)
        between = (f"{low} to {high}" for low, high in itertools.pairwise(cuts))
        return (f"<= {cuts[0]}", *between, f"> {cuts[-1]}", "NaN", "infinite")
    if feature.kind == "text":
        names = [f"#{int(each):04x}" for each in histogram.categories]
    elif feature.kind == "finish_reason":
        names = [name for name, each in FINISH_REASONS.items() if each in histogram.categories]
    else:
        names = _told_apart(histogram.categories)
    return (*names, "other", "NaN", "infinite")


def _told_apart(numbers: tuple[float, ...]) -> list[str]:
    """With few digits, but enough."""
    for digits in range(4, 18):
        rounded = (each if each.is_integer() else float(f"{each:.{digits}g}") for each in numbers)
        texts = [repr(each).removesuffix(".0") for each in rounded]
        if len(set(texts)) == len(texts):
            break
    return texts
