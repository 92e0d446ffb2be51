"""From raw runs to figures, each beside its limit and its goal."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, median

from load_tests.chat.results import PROMPT_WORDS, Leg, Machine, Run
from load_tests.chat.roofline import Roofline, weight_bytes
from load_tests.chat.servers import Headrace

SPEED_GOALS = {1: 1.2, 8: 1.5, 32: 1.3}
FIRST_TOKEN_GOAL = 1.0
READY_GOAL = 4.0
OVER_VLLM_GOAL = 1.0
MEMORY_ALLOWANCE_MB = 700


@dataclass(frozen=True)
class Figure:
    name: str
    values: dict[str, float]
    """By server."""

    higher_is_better: bool = False
    limit: float | None = None
    goal: float | None = None
    """The least lead over the rival."""

    rival: str = ""
    """Only peers whose name starts with this count."""

    ceiling: float | None = None
    """A goal that no peer is part of: the most that the value may be."""

    subject: str = Headrace.name
    """The server that is judged."""

    def share_of_limit(self, server: str) -> float | None:
        return self._better(self.values[server], self.limit) if self.limit else None

    @property
    def lead(self) -> float | None:
        """How many times better Headrace is than its rival. None if either was not measured."""
        if self.subject not in self.values:
            return None
        leads = (
            self._better(self.values[self.subject], value)
            for server, value in self.values.items()
            if not server.startswith(Headrace.name) and server.startswith(self.rival)
        )
        return min(leads, default=None)

    @property
    def met(self) -> bool | None:
        if self.ceiling is not None and self.subject in self.values:
            return self.values[self.subject] <= self.ceiling
        return None if self.goal is None or self.lead is None else self.lead >= self.goal

    def _better(self, value: float, other: float) -> float:
        return value / other if self.higher_is_better else other / value


def figures_of(machine: Machine, legs: Sequence[Leg]) -> list[Figure]:
    """The legs share a model and a width. Each figure is from a server's best run for it."""
    roofline = Roofline(machine, legs[0].shape, legs[0].width)
    speeds, first_tokens = [], []
    for streams in sorted({n for leg in legs for n, runs in leg.new_prompts.items() if runs}):
        runs = {
            leg.server: leg.new_prompts[streams] for leg in legs if leg.new_prompts.get(streams)
        }
        name = f"{streams} stream{'s' * (streams > 1)}"
        speeds.append(_speed(name, runs, streams, roofline))
        first_tokens += _first_token(name, runs, streams, roofline)
    if runs := {leg.server: leg.later_turns for leg in legs if leg.later_turns}:
        first_tokens += _first_token("later turns", runs, 1, roofline)
    ready_s = {leg.server: leg.ready_s for leg in legs}
    ready = Figure("ready, s", ready_s, goal=READY_GOAL, rival="vllm")
    over_vllm = [figure for speed in speeds for figure in _over_vllm(speed)]
    return [*speeds, *over_vllm, *first_tokens, ready, _memory(legs)]


def _over_vllm(speed: Figure) -> list[Figure]:
    """`headrace-X` runs the engine of the peer X, and is judged against that peer alone."""
    return [
        replace(
            speed,
            name=f"{speed.name}, same engine",
            values={server: speed.values[server] for server in (ours, peer)},
            goal=OVER_VLLM_GOAL,
            subject=ours,
        )
        for peer in speed.values
        if (ours := f"{Headrace.name}-{peer}") in speed.values
    ]


def _speed(name: str, runs: dict[str, list[Run]], streams: int, roofline: Roofline) -> Figure:
    sample = next(iter(runs.values()))[0]
    output = sample.replies[0].output_tokens
    return Figure(
        f"output tokens/s, {name}",
        {server: max(run.output_tokens_s for run in own) for server, own in runs.items()},
        higher_is_better=True,
        limit=roofline.output_tokens_s(streams, PROMPT_WORDS, _prompt_tokens(sample), output),
        goal=SPEED_GOALS.get(streams),
    )


def _first_token(
    name: str, runs: dict[str, list[Run]], streams: int, roofline: Roofline
) -> list[Figure]:
    def best_ms(average: Callable[[Iterable[float]], float]) -> dict[str, float]:
        return {
            server: 1000 * min(average(r.first_token_s for r in run.replies) for run in own)
            for server, own in runs.items()
        }

    # Only the new words must be computed: the template and the history can come from a cache.
    sample = next(iter(runs.values()))[0]
    least_s = roofline.first_token_s(
        streams, len(sample.replies), PROMPT_WORDS, _prompt_tokens(sample)
    )
    title = f"first token, {name}"
    return [
        Figure(f"{title}, mean ms", best_ms(fmean), limit=1000 * least_s, goal=FIRST_TOKEN_GOAL),
        Figure(f"{title}, median ms", best_ms(median), goal=FIRST_TOKEN_GOAL),
    ]


def _memory(legs: Sequence[Leg]) -> Figure:
    ours = next((leg for leg in legs if leg.server == Headrace.name), legs[0])
    weights_mb, kv_mb = weight_bytes(ours.shape, ours.width) / 1e6, ours.kv_cache_bytes / 1e6
    return Figure(
        f"peak memory, MB (weights {weights_mb:.0f}, KV cache {kv_mb:.0f})",
        {leg.server: leg.peak_memory_bytes / 1e6 for leg in legs},
        ceiling=weights_mb + kv_mb + MEMORY_ALLOWANCE_MB,
    )


def _prompt_tokens(run: Run) -> int:
    return round(fmean(reply.prompt_tokens for reply in run.replies))
