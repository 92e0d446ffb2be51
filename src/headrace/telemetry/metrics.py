"""Each model's measurements, as plain numbers.

They change for every token, and only on the event loop, so they do without the locks and label
look-ups of prometheus_client's own types. `exposition` turns them into those when scraped.
"""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from itertools import accumulate
from typing import Any, Literal, NamedTuple, get_args

Outcome = Literal["stop", "length", "cancelled", "invalid", "queue_full", "deadline", "error"]

_WAIT_BOUNDS_S = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
_STEP_BOUNDS_S = (0.0025, 0.005, 0.0075, 0.01, 0.015, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_SEQUENCE_BOUNDS = tuple(2**power for power in range(10))
_TOKEN_BOUNDS = tuple(2**power for power in range(15))


class Histogram:
    def __init__(self, bounds: Sequence[float]) -> None:
        self.bounds = tuple(map(float, bounds))
        self.counts = [0] * (len(bounds) + 1)
        self.sum = 0.0

    def observe(self, value: float, times: int = 1) -> None:
        self.counts[bisect_left(self.bounds, value)] += times
        self.sum += value * times

    def buckets(self) -> list[tuple[str, int]]:
        """As Prometheus has them: each bound, with the count of all that is not above it."""
        bounds = [*map(str, self.bounds), "+Inf"]
        return list(zip(bounds, accumulate(self.counts), strict=True))


@dataclass(slots=True)
class Work:
    """One worker's part of the model's metrics."""

    first_tokens: int = 0
    first_token_s: float = 0.0
    prompt_tokens: int = 0
    cached_tokens: int = 0
    generated_tokens: int = 0
    between_tokens_s: float = 0.0


class WorkerLoad(NamedTuple):
    work: Work
    running: int
    waiting: int
    kv_usage_ratio: float


@dataclass(frozen=True)
class FleetLoad:
    queued: int = 0
    running: int = 0
    engine_waiting: int = 0
    used_blocks: int = 0
    total_blocks: int = 0
    workers_ready: int = 0
    workers: Mapping[str, WorkerLoad] = field(default_factory=dict)

    @property
    def kv_usage_ratio(self) -> float:
        return self.used_blocks / self.total_blocks if self.total_blocks else 0.0


@dataclass(slots=True)
class ModelMetrics:
    requests: dict[Outcome, int] = field(
        default_factory=lambda: dict.fromkeys(get_args(Outcome), 0)
    )
    time_to_first_token_s: Histogram = field(default_factory=lambda: Histogram(_WAIT_BOUNDS_S))
    time_between_tokens_s: Histogram = field(default_factory=lambda: Histogram(_STEP_BOUNDS_S))
    queue_time_s: Histogram = field(default_factory=lambda: Histogram(_WAIT_BOUNDS_S))
    batch_sequences: Histogram = field(default_factory=lambda: Histogram(_SEQUENCE_BOUNDS))
    batch_tokens: Histogram = field(default_factory=lambda: Histogram(_TOKEN_BOUNDS))
    request_time_s: Histogram = field(default_factory=lambda: Histogram(_WAIT_BOUNDS_S))
    prompt_tokens: int = 0
    cached_prompt_tokens: int = 0
    generated_tokens: int = 0
    preemptions: int = 0
    guessed_tokens: int = 0
    accepted_tokens: int = 0
    worker_restarts: int = 0
    streams_moved: int = 0
    split_prefills: int = 0
    split_fallbacks: int = 0
    transferred_tokens: int = 0
    fleets: dict[Callable[[], FleetLoad], int] = field(default_factory=dict)
    """For each version that runs, how to read its load, and its number. They are called when
    scraped, so that no step has to add up the fleet."""


def total_load(loads: Sequence[FleetLoad]) -> FleetLoad:
    names = (each.name for each in fields(FleetLoad) if each.name != "workers")
    totals: dict[str, Any] = {name: sum(getattr(each, name) for each in loads) for name in names}
    return FleetLoad(**totals)
