"""What is known of a version's drift, as the admin route gives it."""

from dataclasses import dataclass, field
from typing import Literal

Side = Literal["input", "output"]
State = Literal["off", "learning", "collecting", "steady", "drifted", "stopped"]


@dataclass(frozen=True, slots=True)
class FeatureDrift:
    name: str
    side: Side
    score: float
    threshold: float
    drifted: bool
    bins: tuple[str, ...]
    """The last two are NaN and infinity."""

    baseline: tuple[int, ...]
    current: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class DriftReport:
    version: int
    state: State = "off"
    problem: str | None = None
    window: int = 0
    collected: int = 0
    baseline_taken_at: float | None = None
    scored_at: float | None = None
    features: list[FeatureDrift] = field(default_factory=list)
    """Worst first."""
