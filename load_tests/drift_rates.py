"""How often drift is reported, for simulated features with and without a shift.

    python -m load_tests.drift_rates

It runs the server's own scoring, with seeded values and no server.
"""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from headrace.telemetry.drift.features import Feature, Kind
from headrace.telemetry.drift.histograms import Values
from headrace.telemetry.drift.scoring import Window, learn, score
from headrace.telemetry.drift.settings import DriftSettings
from load_tests.terminal import positive, print_outcome, say

Draw = Callable[[Generator, int], Values]

WINDOWS_PER_BASELINE = 10


def _mixed(share: float, value: float) -> Draw:
    return lambda random, n: np.where(random.random(n) < share, value, random.normal(size=n))


def _categories(*shares: float) -> Draw:
    return lambda random, n: random.choice(len(shares), n, p=shares).astype(float)


def _normal(mean: float = 0, deviation: float = 1) -> Draw:
    return lambda random, n: random.normal(mean, deviation, n)


# With the awkward ones: ties, heavy tails, rare categories, and more categories than bins.
BYSTANDERS: list[tuple[Kind, Draw]] = [
    ("number", _normal()),
    ("number", lambda random, n: random.standard_cauchy(n)),
    ("number", lambda random, n: random.poisson(3, n).astype(float)),
    ("number", lambda random, n: random.integers(20, size=n).astype(float)),
    ("number", _categories(0.99, 0.01)),
    ("number", _mixed(0.7, 0)),
    ("number", _mixed(0.02, np.nan)),
    ("text", lambda random, n: random.zipf(1.5, n).astype(float)),
    ("text", lambda random, n: random.integers(100, size=n).astype(float)),
]

SHIFTS: dict[str, tuple[Draw, Draw]] = {
    "mean up by 0.25 deviations": (_normal(), _normal(0.25)),
    "mean up by 0.5 deviations": (_normal(), _normal(0.5)),
    "mean up by 1 deviation": (_normal(), _normal(1)),
    "deviation up by half": (_normal(), _normal(0, 1.5)),
    "5% become NaN": (_normal(), _mixed(0.05, np.nan)),
    "10% become -999": (_normal(), _mixed(0.1, -999)),
    "a new category takes 5%": (_categories(0.5, 0.5), _categories(0.475, 0.475, 0.05)),
    "shares go from 50:50 to 70:30": (_categories(0.5, 0.5), _categories(0.7, 0.3)),
}


@dataclass(frozen=True)
class Trial:
    """The first features are those of `SHIFTS`, by name, and the rest are bystanders."""

    features: int
    window: int
    threshold: float = DriftSettings().threshold

    def alarms(self, windows: int, *, shifted: bool, seed: int = 0) -> Iterator[set[str]]:
        """The features that are named in each window."""
        random = np.random.default_rng(seed)
        for number in range(windows):
            if number % WINDOWS_PER_BASELINE == 0:
                baseline = learn(self._draw(random, shifted=False), {})
            scores = score(self._draw(random, shifted=shifted), baseline, self.threshold)
            yield {each.name for each in scores if each.drifted}

    def _draw(self, random: Generator, *, shifted: bool) -> Window:
        draws = {Feature(name, "input"): pair[shifted] for name, pair in SHIFTS.items()}
        for number in range(self.features - len(draws)):
            kind, draw = BYSTANDERS[number % len(BYSTANDERS)]
            draws[Feature(str(number), "input", kind)] = draw
        return {feature: draw(random, self.window) for feature, draw in draws.items()}


def table(features: int, windows: int) -> str:
    rows: dict[str, list[str]] = {"Window": [], "---": [], "any, with no shift": []}
    for size in (50, 200, 1000, 5000):
        say(f"windows of {size}")
        trial = Trial(features, size)
        false_alarms = sum(map(bool, trial.alarms(windows, shifted=False)))
        alarms = list(trial.alarms(max(1, windows // 10), shifted=True))
        cells = [f"{size:,}", "---", f"{false_alarms} of {windows:,}"]
        cells += [f"{sum(name in each for each in alarms) / len(alarms):.0%}" for name in SHIFTS]
        for name, cell in zip([*list(rows)[:3], *SHIFTS], cells, strict=True):
            rows.setdefault(name, []).append(cell)
    return "\n".join(f"| {' | '.join([name, *cells])} |" for name, cells in rows.items())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--features", type=positive, default=DriftSettings().max_features)
    parser.add_argument("--windows", type=positive, default=1000)
    options = parser.parse_args()
    print_outcome(lambda: table(options.features, options.windows))
