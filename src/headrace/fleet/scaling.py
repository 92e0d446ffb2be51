"""When a model needs another replica, and when it can spare one."""

from dataclasses import dataclass
from typing import Literal

# Between these marks nothing changes, so a replica that was just added is not then found spare.
_LONG_WAIT_S = 1.0
_FULL = 0.9
_ROOMY = 0.5

_UP_AFTER_S = 2.0

Change = Literal["up", "down"]


@dataclass(frozen=True)
class Bounds:
    least: int
    most: int
    down_after_s: float


@dataclass(frozen=True)
class Pressure:
    replicas: int
    """Those that scale, with any that is starting."""

    is_starting: bool
    longest_wait_s: float
    kv_use: float
    use_with_one_less: float
    """Of KV blocks or of places for streams, whichever would be the greater."""


@dataclass(frozen=True)
class Trend:
    towards: Change | None = None
    since: float = 0.0


def decide(
    trend: Trend, pressure: Pressure, bounds: Bounds, now: float
) -> tuple[Trend, Change | None]:
    """A need must last before it is met, and after a change it must last anew."""
    need = _need(pressure, bounds)
    if need is None or need != trend.towards:
        return Trend(need, now), None
    if now - trend.since < (_UP_AFTER_S if need == "up" else bounds.down_after_s):
        return trend, None
    return Trend(), need


def _need(pressure: Pressure, bounds: Bounds) -> Change | None:
    if pressure.is_starting:
        return None
    if pressure.longest_wait_s > _LONG_WAIT_S or pressure.kv_use > _FULL:
        return "up" if pressure.replicas < bounds.most else None
    is_quiet = not pressure.longest_wait_s and pressure.use_with_one_less <= _ROOMY
    return "down" if is_quiet and pressure.replicas > bounds.least else None
