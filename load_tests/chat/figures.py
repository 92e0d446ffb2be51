"""From raw runs to figures, each beside its limit and its goals."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, median
from typing import NamedTuple

from load_tests.chat.results import PROMPT_WORDS, Leg, Machine, Run, Width
from load_tests.chat.roofline import Roofline, weight_bytes
from load_tests.chat.servers import Headrace

BF16_GOALS = {1: 1.4, 8: 2.0, 32: 1.7}
SHARE_OF_LIMIT_GOAL = 0.8
INT8_OVER_BF16_GOAL = 2.5
READY_GOAL = 4.0
MEMORY_ALLOWANCE_MB = 700

OURS = Headrace.name

Samples = Mapping[str, Sequence[float]]
"""One value for each run, by server."""


class Goal(NamedTuple):
    words: str
    met: bool | None
    """None if a server that it needs was not measured."""

    reached: float | None = None
    """A lead that the figure does not show."""


@dataclass(frozen=True)
class Figure:
    name: str
    samples: Samples
    higher_is_better: bool = False
    limit: float | None = None
    goals: tuple[Goal, ...] = ()

    def value(self, server: str) -> float:
        # A slow server gets fewer runs, so the best of them would favour the fast one.
        return median(self.samples[server])

    def share_of_limit(self, server: str) -> float | None:
        if not self.limit or server not in self.samples:
            return None
        return self._better(self.value(server), self.limit)

    @property
    def rival(self) -> str | None:
        """The best peer."""
        peers = [server for server in self.samples if not server.startswith(OURS)]
        return (max if self.higher_is_better else min)(peers, key=self.value, default=None)

    @property
    def lead(self) -> float | None:
        """How many times better Headrace is than its rival. None if either was not measured."""
        if OURS not in self.samples or not self.rival:
            return None
        return self._better(self.value(OURS), self.value(self.rival))

    @property
    def lead_range(self) -> tuple[float, float]:
        """Over every pair of one run of each."""
        ours, theirs = self.samples[OURS], self.samples[self.rival]
        leads = [self._better(one, other) for one in ours for other in theirs]
        return min(leads), max(leads)

    def against(self, peers: Samples) -> "Figure":
        ours = {server: own for server, own in self.samples.items() if server == OURS}
        return replace(self, samples={**peers, **ours})

    def judged(self, *goals: Goal) -> "Figure":
        return replace(self, goals=goals)

    def _better(self, value: float, other: float) -> float:
        return value / other if self.higher_is_better else other / value


def stream_counts(legs: Sequence[Leg]) -> list[int]:
    return sorted({streams for leg in legs for streams in leg.new_prompts})


def streams_name(streams: int) -> str:
    return f"{streams} stream{'s' * (streams > 1)}"


def prompt_tokens(run: Run) -> int:
    return round(fmean(reply.prompt_tokens for reply in run.replies))


def figures_of(machine: Machine, model_legs: Sequence[Leg], width: Width) -> list[Figure]:
    """The legs share a model. Those in bf16 are also the rivals of int8."""
    legs = [leg for leg in model_legs if leg.width == width]
    roofline = Roofline(machine, legs[0].shape, width)
    counts = stream_counts(legs)
    speeds = [speed_of(machine, model_legs, width, streams) for streams in counts]
    first_tokens = [
        _first_token(streams_name(streams), _runs(legs, streams), streams, roofline)
        for streams in counts
    ]
    if runs := {leg.server: leg.later_turns for leg in legs if leg.later_turns}:
        first_tokens.append(_first_token("later turns", runs, 1, roofline))
    return [*speeds, *first_tokens, _ready(legs), _memory(legs)]


def speed_of(machine: Machine, model_legs: Sequence[Leg], width: Width, streams: int) -> Figure:
    def samples(of: Width) -> Samples:
        runs = _runs([leg for leg in model_legs if leg.width == of], streams)
        return {server: [run.output_tokens_s for run in own] for server, own in runs.items()}

    sample = next(iter(_runs(model_legs, streams).values()))[0]
    limit = Roofline(machine, model_legs[0].shape, width).output_tokens_s(
        streams, PROMPT_WORDS, prompt_tokens(sample), sample.replies[0].output_tokens
    )
    name = f"output tokens/s, {streams_name(streams)}"
    speed = Figure(name, samples(width), higher_is_better=True, limit=limit)
    if width == "int8":
        lead = speed.against(samples("bf16")).lead
        over_bf16 = _at_least(f"{INT8_OVER_BF16_GOAL}x bf16 peers", lead, INT8_OVER_BF16_GOAL)
        return speed.judged(over_bf16._replace(reached=lead), _at_least("1x", speed.lead, 1))
    if width == "bf16" and (goal := BF16_GOALS.get(streams)):
        share = speed.share_of_limit(OURS)
        return speed.judged(
            _at_least(f"{goal:g}x", speed.lead, goal),
            _at_least(f"{SHARE_OF_LIMIT_GOAL:.0%}", share, SHARE_OF_LIMIT_GOAL),
        )
    return speed


def _runs(legs: Sequence[Leg], streams: int) -> dict[str, list[Run]]:
    return {leg.server: leg.new_prompts[streams] for leg in legs if streams in leg.new_prompts}


def _at_least(words: str, value: float | None, least: float) -> Goal:
    return Goal(words, None if value is None else value >= least)


def _first_token(name: str, runs: dict[str, list[Run]], streams: int, roofline: Roofline) -> Figure:
    means_ms = {
        server: [1000 * fmean(reply.first_token_s for reply in run.replies) for run in own]
        for server, own in runs.items()
    }
    # Only the new words must be computed: the template and the history can come from a cache.
    sample = next(iter(runs.values()))[0]
    least_s = roofline.first_token_s(
        streams, len(sample.replies), PROMPT_WORDS, prompt_tokens(sample)
    )
    figure = Figure(f"first token, {name}, ms", means_ms, limit=1000 * least_s)
    return figure.judged(_at_least("1x", figure.lead, 1))


def _ready(legs: Sequence[Leg]) -> Figure:
    figure = Figure("ready, s", {leg.server: [leg.ready_s] for leg in legs})
    vllms = {server: own for server, own in figure.samples.items() if server.startswith("vllm")}
    if (lead := figure.against(vllms).lead) is None:
        return figure
    goal = _at_least(f"{READY_GOAL:g}x vLLM", lead, READY_GOAL)
    return figure.judged(goal._replace(reached=lead))


def _memory(legs: Sequence[Leg]) -> Figure:
    peaks_mb = {leg.server: [leg.peak_memory_bytes / 1e6] for leg in legs if leg.peak_memory_bytes}
    figure = Figure("peak memory, MB", peaks_mb)
    if OURS not in peaks_mb:
        return figure
    [ours] = (leg for leg in legs if leg.server == OURS)
    needed_mb = (weight_bytes(ours.shape, ours.width) + ours.kv_cache_bytes) / 1e6
    most_mb = needed_mb + MEMORY_ALLOWANCE_MB
    return figure.judged(Goal(f"at most {most_mb:,.0f}", figure.value(OURS) <= most_mb))
