"""From runs to figures. These structs are the JSON report, so their fields are public."""

from collections.abc import Iterable, Sequence
from statistics import fmean, median

import msgspec
import numpy as np

from headrace.bench.loops import MOST_REQUESTS
from headrace.bench.run import Reply, Run

_CLIENT_LIMIT = "The client could not keep up"
_BUSY_CORE = 0.9
_NOTABLE_SHARE = 0.05
_NOTABLE_LATENESS_S = 0.001
_FEWEST_FOR_A_TREND = 20


class Targets(msgspec.Struct, frozen=True):
    """A request is good if it succeeds within all that are set."""

    ttft_ms: float | None = None
    itl_ms: float | None = None
    latency_ms: float | None = None
    percent: float = 99
    """Of the requests, which must be good."""

    @property
    def limits_ms(self) -> dict[str, float]:
        limits = {"ttft_ms": self.ttft_ms, "itl_ms": self.itl_ms, "latency_ms": self.latency_ms}
        return {name: limit for name, limit in limits.items() if limit is not None}

    def are_met_by(self, reply: Reply) -> bool:
        return not (
            (self.ttft_ms and 1000 * (reply.first_token_s or 0) > self.ttft_ms)
            or (self.itl_ms and 1000 * (reply.between_tokens_s or 0) > self.itl_ms)
            or (self.latency_ms and 1000 * reply.total_s > self.latency_ms)
        )


class Spread(msgspec.Struct, frozen=True):
    mean: float
    p50: float
    p90: float
    p99: float
    max: float


class Errors(msgspec.Struct):
    count: int
    example: str


class Summary(msgspec.Struct, frozen=True, kw_only=True):
    """A figure that does not apply, or that nothing was measured for, is None."""

    duration_s: float
    requests: int
    """Those that succeeded. Times and rates are of these alone."""

    errors: dict[str, Errors]
    requests_per_s: float
    requests_per_s_by_round: list[float]
    input_tokens_per_s: float | None
    output_tokens_per_s: float | None
    cached_percent: float | None
    ttft_ms: Spread | None
    itl_ms: Spread | None
    pause_ms: Spread | None
    latency_ms: Spread | None
    goodput: float
    good_percent: float
    meets_targets: bool
    falls_behind: bool
    """Waits grew all through an open loop, so a longer one would be worse."""

    cost_per_million_input_tokens: float | None
    cost_per_million_output_tokens: float | None
    cost_per_million_requests: float | None
    warnings: list[str]

    @property
    def failed(self) -> int:
        return sum(each.count for each in self.errors.values())

    @property
    def holds(self) -> bool:
        return self.meets_targets and not self.falls_behind


def summarise(runs: Sequence[Run], targets: Targets, cost_per_hour: float | None = None) -> Summary:
    """The runs are rounds of one load on one server."""
    replies = [reply for run in runs for reply in run.replies]
    errors: dict[str, Errors] = {}
    for failure in (failure for run in runs for failure in run.failures):
        errors.setdefault(failure.cause, Errors(0, failure.message)).count += 1
    duration_s = sum(run.wall_s for run in runs)
    good = sum(map(targets.are_met_by, replies))
    good_percent = 100 * good / max(1, sum(run.ended for run in runs))
    input_tokens = sum(reply.prompt_tokens for reply in replies)
    output_tokens = sum(reply.output_tokens for reply in replies)
    cached = [reply.cached_tokens for reply in replies if reply.cached_tokens is not None]

    def cost_per_million(count: int) -> float | None:
        return 1e6 * cost_per_hour * duration_s / 3600 / count if cost_per_hour and count else None

    return Summary(
        duration_s=duration_s,
        requests=len(replies),
        errors=errors,
        requests_per_s=len(replies) / duration_s,
        requests_per_s_by_round=[len(run.replies) / run.wall_s for run in runs],
        input_tokens_per_s=input_tokens / duration_s or None,
        output_tokens_per_s=output_tokens / duration_s or None,
        cached_percent=100 * sum(cached) / input_tokens if cached and input_tokens else None,
        ttft_ms=spread_ms(reply.first_token_s for reply in replies),
        itl_ms=spread_ms(reply.between_tokens_s for reply in replies),
        pause_ms=spread_ms(pause for reply in replies for pause in reply.pauses_s),
        latency_ms=spread_ms(reply.total_s for reply in replies),
        goodput=good / duration_s,
        good_percent=good_percent,
        meets_targets=good_percent >= targets.percent,
        falls_behind=any(run.is_open and _backlog_grew(run) for run in runs),
        cost_per_million_input_tokens=cost_per_million(input_tokens),
        cost_per_million_output_tokens=cost_per_million(output_tokens),
        cost_per_million_requests=cost_per_million(len(replies)),
        warnings=_warnings(runs, replies),
    )


def spread_ms(times_s: Iterable[float | None]) -> Spread | None:
    times_ms = 1000 * np.fromiter((each for each in times_s if each is not None), float)
    if not times_ms.size:
        return None
    return Spread(float(times_ms.mean()), *np.percentile(times_ms, (50, 90, 99, 100)).tolist())


def _wait_s(reply: Reply) -> float:
    """The time that shows a queue: it does not grow with the length of the answer."""
    return reply.total_s if reply.first_token_s is None else reply.first_token_s


def _warnings(runs: Sequence[Run], replies: Sequence[Reply]) -> list[str]:
    if not replies:
        return []
    warnings = []
    late_s = fmean(reply.late_s for reply in replies)
    busy = sum(run.client_cpu_s for run in runs) / sum(run.wall_s for run in runs)
    if late_s > max(_NOTABLE_LATENESS_S, _NOTABLE_SHARE * fmean(map(_wait_s, replies))):
        warnings.append(
            f"{_CLIENT_LIMIT}: requests left {1000 * late_s:,.1f} ms late on average, "
            "and their times include that."
        )
    elif busy > _BUSY_CORE:
        warnings.append(f"{_CLIENT_LIMIT}: it took {busy:.0%} of a core, and can use only one.")
    if not all(reply.is_counted for reply in replies):
        warnings.append("The server told no usage, so each event was counted as one token.")
    if any(run.ended >= MOST_REQUESTS for run in runs):
        warnings.append(f"A run stops at {MOST_REQUESTS:,} requests.")
    return warnings


def _backlog_grew(run: Run) -> bool:
    """At 5% over a server's capacity, the wait grows by 5% of the time that passes."""
    if len(run.replies) < _FEWEST_FOR_A_TREND:
        return False
    replies = sorted(run.replies, key=lambda reply: reply.sent_at)
    early, late = replies[: len(replies) // 4], replies[-(len(replies) // 4) :]
    passed_s = median(each.sent_at for each in late) - median(each.sent_at for each in early)
    return median(map(_wait_s, late)) - median(map(_wait_s, early)) > _NOTABLE_SHARE * passed_s
