"""One model version's statistics on the v2 protocol, as plain numbers. Times are nanoseconds."""

import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, get_args

from headrace.core import errors

FailureReason = Literal["REJECTED", "CANCELED", "BACKEND", "OTHER"]


class Timing(NamedTuple):
    """Of one batch, in its worker."""

    began: int
    input: int
    infer: int
    output: int


@dataclass(slots=True)
class _Compute:
    count: int = 0
    input: int = 0
    infer: int = 0
    output: int = 0

    def add(self, timing: Timing, times: int) -> None:
        self.count += times
        self.input += timing.input * times
        self.infer += timing.infer * times
        self.output += timing.output * times

    def report(self) -> dict[str, Any]:
        parts = {"input": self.input, "infer": self.infer, "output": self.output}
        return {f"compute_{part}": _duration(self.count, ns) for part, ns in parts.items()}


@dataclass(slots=True)
class Tally:
    count: int = 0
    ns: int = 0

    def add(self, ns: int) -> None:
        self.count += 1
        self.ns += ns


@dataclass(slots=True)
class InferStats:
    load_s: float = 0.0
    successes: int = 0
    success_ns: int = 0
    failures: dict[FailureReason, int] = field(
        default_factory=lambda: dict.fromkeys(get_args(FailureReason), 0)
    )
    failure_ns: int = 0
    inferences: int = 0
    queue_ns: int = 0
    compute: _Compute = field(default_factory=_Compute)
    """For each request, its whole batch's time."""

    batches: dict[int, _Compute] = field(default_factory=lambda: defaultdict(_Compute))
    cache_hits: Tally = field(default_factory=Tally)
    cache_misses: Tally = field(default_factory=Tally)
    last_inference_s: float = 0.0
    worker_restarts: int = 0
    read_pending: Callable[[], int] = int
    read_ready: Callable[[], bool] = bool

    @property
    def executions(self) -> int:
        return sum(batch.count for batch in self.batches.values())

    def note_batch(self, requests: int, rows: int, queue_ns: int, timing: Timing) -> None:
        self.inferences += rows
        self.queue_ns += queue_ns
        self.compute.add(timing, requests)
        self.batches[rows].add(timing, 1)
        self.last_inference_s = time.time()

    def note_end(self, error: errors.RequestError | None, took_ns: int) -> None:
        if error is None:
            self.successes += 1
            self.success_ns += took_ns
        else:
            self.failures[_reason(error)] += 1
            self.failure_ns += took_ns

    def report(self) -> dict[str, Any]:
        """In the shape of the statistics extension."""
        return {
            "last_inference": int(self.last_inference_s * 1000),
            "inference_count": self.inferences,
            "execution_count": self.executions,
            "inference_stats": {
                "success": _duration(self.successes, self.success_ns),
                "fail": _duration(sum(self.failures.values()), self.failure_ns),
                "queue": _duration(self.compute.count, self.queue_ns),
                **self.compute.report(),
                "cache_hit": _duration(self.cache_hits.count, self.cache_hits.ns),
                "cache_miss": _duration(self.cache_misses.count, self.cache_misses.ns),
            },
            "response_stats": {},
            "batch_stats": [
                {"batch_size": size, **self.batches[size].report()} for size in sorted(self.batches)
            ],
            "memory_usage": [],
        }


def _reason(error: errors.RequestError) -> FailureReason:
    if isinstance(error, errors.QueueFullError | errors.DeadlineError):
        return "REJECTED"
    if isinstance(error, errors.CancelledRequestError):
        return "CANCELED"
    return "BACKEND" if isinstance(error, errors.ModelFailedError) else "OTHER"


def _duration(count: int, ns: int) -> dict[str, int]:
    return {"count": count, "ns": ns}
