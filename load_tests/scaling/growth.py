"""What a unit of work costs at two sizes, and the verdict on that."""

from collections.abc import Sequence
from statistics import median

import msgspec

from load_tests.fleet.tables import table

FACTOR = 10
# What noise and the CPU's caches may add. A cost that grew with the square would give 10.
MOST_RATIO = 1.3

Costs = dict[str, list[float]]
"""Of a unit of work, in each round, under a name that says whose cost it is and in what unit."""


class Growth(msgspec.Struct):
    dimension: str
    usual_size: int
    cost: str
    usual: list[float]
    tenfold: list[float]

    @property
    def ratio(self) -> float:
        return median(self.tenfold) / median(self.usual)

    @property
    def is_met(self) -> bool:
        return self.ratio <= MOST_RATIO


def render(growths: Sequence[Growth]) -> str:
    rows = [
        [
            f"{each.dimension}, {each.usual_size:,} to {FACTOR * each.usual_size:,}",
            each.cost,
            *map(_figure, (each.usual, each.tenfold)),
            f"{each.ratio:.2f}",
            "met" if each.is_met else "**missed**",
        ]
        for each in growths
    ]
    return table(["what grows", "cost", "usual", "tenfold", "ratio", f"{MOST_RATIO} or less"], rows)


def _figure(rounds: list[float]) -> str:
    """The median, and half the range."""
    middle = median(rounds)
    text = f"{middle:,.0f}" if middle >= 100 else f"{middle:.3g}"
    return f"{text} ±{(max(rounds) - min(rounds)) / 2 / middle:.0%}" if len(rounds) > 1 else text
