"""Which requests are sampled: so many a second at most, and fewer if they are costly."""

import math

WORK_SHARE = 0.01
"""Of one core, for all that is done with a version's samples."""

_BURST_S = 1.0


class Pace:
    """Two token buckets, each kept as the time until which it is empty."""

    def __init__(self, samples_per_sec: float) -> None:
        self._interval_s = 1 / samples_per_sec
        self._next_at = self._rested_at = -math.inf

    @property
    def opens_at(self) -> float:
        return max(self._next_at, self._rested_at)

    def admits(self, now: float) -> bool:
        if now < self.opens_at:
            return False
        self._next_at = max(self._next_at, now - _BURST_S) + self._interval_s
        return True

    def charge(self, now: float, work_s: float) -> None:
        self._rested_at = max(self._rested_at, now - _BURST_S) + work_s / WORK_SHARE
