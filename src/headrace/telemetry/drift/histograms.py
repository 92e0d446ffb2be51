"""A feature's bins, the distance between two histograms, and how much of it chance explains."""

import math
from collections.abc import Sequence
from typing import Annotated, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float64]

MAX_CATEGORIES = 20
# Deciles, and a bin for each tail, where a few wild values would otherwise be lost.
_QUANTILES = np.array([1, *range(10, 100, 10), 99]) / 100


class Histogram(msgspec.Struct, frozen=True):
    """Its bins are the categories, the ranges between the cuts, NaN and infinity, in that order.

    It has categories or cuts, never both: beside categories, the one range holds all else.
    """

    categories: tuple[float, ...]
    cuts: tuple[float, ...]
    counts: tuple[Annotated[int, msgspec.Meta(ge=0, le=2**31)], ...]

    def __post_init__(self) -> None:
        bounds = self.categories or self.cuts
        if len(self.counts) != len(bounds) + 3 or not any(self.counts):
            raise ValueError("a histogram's counts do not fit its bins")
        if (self.categories and self.cuts) or list(bounds) != sorted(set(bounds)):
            raise ValueError("a histogram's bins are out of order")

    @classmethod
    def of(cls, values: Values, *, is_ordered: bool) -> Self:
        """With bins that suit these values."""
        if is_ordered:
            finite = np.sort(values[np.isfinite(values)])
            if len(categories := np.unique(finite)) > MAX_CATEGORIES:
                cuts = tuple(np.unique(finite[(_QUANTILES * len(finite)).astype(int)]).tolist())
                return cls((), cuts, _count(values, (), cuts))
        else:
            # The commonest are partly so by luck. Counted among the values that chose them, they
            # would seem to grow rarer ever after.
            choosers, values = np.split(values, [len(values) // 3])
            distinct, repeats = np.unique(choosers, return_counts=True)
            commonest = np.argsort(-repeats, kind="stable")[:MAX_CATEGORIES]
            categories = np.sort(distinct[commonest[repeats[commonest] > 1]])
        chosen = tuple(categories.tolist())
        return cls(chosen, (), _count(values, chosen, ()))

    def count(self, values: Values) -> tuple[int, ...]:
        """Other values, in the same bins."""
        return _count(values, self.categories, self.cuts)


def _count(values: Values, categories: Sequence[float], cuts: Sequence[float]) -> tuple[int, ...]:
    finite = np.sort(values[np.isfinite(values)])
    if categories:
        known = finite.searchsorted(categories, "right") - finite.searchsorted(categories, "left")
        counts = [*known.tolist(), len(finite) - int(known.sum())]
    else:
        counts = np.diff([0, *finite.searchsorted(cuts, "right"), len(finite)]).tolist()
    nans = int(np.isnan(values).sum())
    return (*counts, nans, len(values) - len(finite) - nans)


def distance(these: Sequence[int], those: Sequence[int]) -> float:
    """Le Cam's, the root of ½ Σ (p - q)² / (p + q): 0 for equal shares, 1 if no bin is shared.

    Unlike the population stability index or Hellinger's distance, it stays calm in sparse bins.
    """
    n, m = sum(these), sum(those)
    shares = [(a / n, b / m) for a, b in zip(these, those, strict=True) if a or b]
    return math.sqrt(sum((p - q) ** 2 / (p + q) for p, q in shares) / 2)


def noise_limit(these: Sequence[int], those: Sequence[int], chance: float) -> float:
    """The distance that two such samples of one distribution pass with less than that chance.

    For samples of n and m, 4 distance² / (1/n + 1/m) tends to chi-squared, and is Pearson's
    statistic if n = m. The bound on its tail is Laurent and Massart's.
    """
    freedom = max(1, sum(1 for a, b in zip(these, those, strict=True) if a or b) - 1)
    surprise = -math.log(chance)
    chi_squared = freedom + 2 * math.sqrt(freedom * surprise) + 2 * surprise
    return math.sqrt(chi_squared * (1 / sum(these) + 1 / sum(those)) / 4)
