"""Whether a candidate breaks its model's objectives. Plain logic over counts and a clock.

Each objective is a share of requests that may miss it: "95% within 200 ms" lets 5% be slower.
"""

import math
from collections import deque
from dataclasses import dataclass, field
from typing import Literal

from headrace.repository.rollouts.settings import Objectives

Name = Literal["errors", "latency", "first_token", "differences"]
Side = Literal["stable", "candidate"]

# Standard deviations. It is high because the question is asked again after every request.
_CERTAINTY = 3.0
_SLICES = 60


@dataclass(slots=True)
class Count:
    requests: int = 0
    missed: int = 0

    @property
    def share(self) -> float:
        return self.missed / self.requests

    @property
    def share_at_least(self) -> float:
        """The lower end of Wilson's interval."""
        n, z = self.requests, _CERTAINTY
        spread = z * math.sqrt(self.missed * (1 - self.share) + z * z / 4)
        return (self.missed + z * z / 2 - spread) / (n + z * z) if self.missed else 0.0

    def is_worse_than(self, other: "Count") -> bool:
        """By more than the chance in both counts."""
        doubt = _CERTAINTY * math.sqrt(other.share * (1 - other.share) / other.requests)
        return self.share - other.share > math.hypot(self.share - self.share_at_least, doubt)


class Window:
    """The last `span_s`, or as much longer as it takes to hold `fewest` requests."""

    def __init__(self, span_s: float, fewest: int) -> None:
        self.total = Count()
        self._span_s, self._fewest = span_s, fewest
        self._slices: deque[tuple[float, Count]] = deque()

    def is_current(self, now_s: float) -> bool:
        return bool(self._slices) and now_s - self._slices[-1][0] <= self._span_s

    def note(self, has_missed: bool, now_s: float) -> None:
        slices, total = self._slices, self.total
        if not slices or now_s - slices[-1][0] >= self._span_s / _SLICES:
            slices.append((now_s, Count()))
        for count in (total, slices[-1][1]):
            count.requests += 1
            count.missed += has_missed
        while (
            now_s - slices[0][0] > self._span_s
            and total.requests - slices[0][1].requests >= self._fewest
        ):
            _, old = slices.popleft()
            total.requests -= old.requests
            total.missed -= old.missed


@dataclass
class Objective:
    allowed: float
    limit_ms: float | None
    wording: str
    windows: dict[Side, Window] = field(default_factory=dict)


class Judge:
    def __init__(self, given: Objectives) -> None:
        self.given = given
        self.objectives: dict[Name, Objective] = {}
        late = (100 - given.percentile) / 100
        if given.error_rate is not None:
            self._add("errors", Objective(given.error_rate, None, "failed"))
        if (limit := given.latency_ms) is not None:
            self._add("latency", Objective(late, limit, f"took over {limit:g} ms"))
        if (limit := given.first_token_ms) is not None:
            self._add("first_token", Objective(late, limit, f"had no output after {limit:g} ms"))
        if given.difference_rate is not None:
            self._add("differences", Objective(given.difference_rate, None, "got another answer"))

    def note(self, name: Name, side: Side, has_missed: bool, now_s: float) -> str | None:
        """Says why the candidate must go, if it must."""
        if (objective := self.objectives.get(name)) is None:
            return None
        objective.windows[side].note(has_missed, now_s)
        stable, candidate = objective.windows["stable"], objective.windows["candidate"].total
        if side == "stable" or candidate.requests < self.given.min_requests:
            return None
        if candidate.share_at_least <= objective.allowed:
            return None
        # An overload, or inputs that no version can take, would be no better after a rollback.
        if stable.is_current(now_s) and not candidate.is_worse_than(stable.total):
            return None
        return (
            f"{candidate.missed} of {candidate.requests} requests {objective.wording}, "
            f"where {100 * objective.allowed:g}% may"
        )

    def _add(self, name: Name, objective: Objective) -> None:
        for side in ("stable", "candidate"):
            objective.windows[side] = Window(self.given.window_secs, self.given.min_requests)
        self.objectives[name] = objective
