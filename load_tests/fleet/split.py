"""The time between tokens while long prompts arrive: two mixed workers, or prefill and decode."""

import asyncio
import itertools
import statistics
from collections.abc import Iterator
from dataclasses import dataclass, field

from headrace.bench.loops import closed_loop, open_loop
from headrace.bench.openai import OpenAi
from headrace.bench.prompts import Prompts
from headrace.bench.run import Reply
from load_tests.chat.loads import ask_all, questions
from load_tests.chat.model import Model
from load_tests.chat.results import BenchmarkError, Run
from load_tests.chat.servers import Setup
from load_tests.fleet.engine import WORKERS, Engine, running
from load_tests.fleet.scrape import counter
from load_tests.fleet.tables import table, verdict
from load_tests.terminal import say

MIXED, SPLIT = "two mixed workers", "one prefill, one decode"
LAYOUTS = {
    MIXED: ("--replicas", WORKERS),
    # What one would try first without a prefill worker.
    f"{MIXED}, 64 tokens a step": ("--replicas", WORKERS, "--max-num-batched-tokens", 64),
    SPLIT: ("--prefill-replicas", 1),
}
GOAL = 2
_STEADY_WORDS, _STEADY_TOKENS, _LONG_ANSWER_TOKENS = 8, 128, 16


@dataclass(frozen=True)
class Arrivals:
    streams: int
    """With short prompts, each followed by the next as soon as it ends."""

    long_prompts: int
    words: int
    interval_s: float


@dataclass
class Measured:
    steady: list[Reply] = field(default_factory=list)
    long: list[Reply] = field(default_factory=list)
    wall_s: float = 0

    def pause_ms(self, percent: float) -> float:
        pauses = [pause for reply in self.steady for pause in reply.pauses_s]
        thousandths = statistics.quantiles(pauses, n=1000, method="inclusive")
        return 1000 * thousandths[round(10 * percent) - 1]


@dataclass
class Split:
    layouts: dict[str, Measured]

    def render(self) -> str:
        rows = [
            [
                name,
                *(f"{each.pause_ms(percent):.0f}" for percent in (50, 99, 99.9)),
                f"{statistics.mean(reply.first_token_s for reply in each.long):.2f}",
                f"{sum(r.output_tokens for r in each.steady + each.long) / each.wall_s:.0f}",
            ]
            for name, each in self.layouts.items()
        ]
        header = [
            *("workers", "between tokens, median (ms)", "p99 (ms)", "p99.9 (ms)"),
            *("a long prompt's first token (s)", "output tokens/s"),
        ]
        gain = self.layouts[MIXED].pause_ms(99) / self.layouts[SPLIT].pause_ms(99)
        judged = verdict(f"{GOAL}x", gain >= GOAL)
        return f"{table(header, rows)}\n\nSplit, p99 is {gain:.1f}x better. {judged}"


async def measure_split(engine: Engine, model: Model, arrivals: Arrivals, runs: int) -> Split:
    setup = Setup(model, "bf16", arrivals.streams + 4, context_tokens=arrivals.words + 256)
    result = Split({name: Measured() for name in LAYOUTS})
    async with running([engine.headrace(setup, *flags) for flags in LAYOUTS.values()]) as servers:
        by_layout = dict(zip(LAYOUTS, servers, strict=True))
        clients = {name: await by_layout[name].openai() for name in LAYOUTS}
        warming = [
            model.prompts.text("warm", each, words=arrivals.words) for each in range(WORKERS)
        ]
        for client in clients.values():
            await ask_all(client, warming, WORKERS, 4)
        for run in range(runs):
            for name in reversed(LAYOUTS) if run % 2 else LAYOUTS:
                await _run(clients[name], model.prompts, arrivals, run, result.layouts[name])
                say(f"{name}: p99 {result.layouts[name].pause_ms(99):.0f} ms")
        fetched = await counter(by_layout[SPLIT], "headrace_kv_transferred_tokens_total")
        if not fetched or await counter(by_layout[SPLIT], "headrace_split_fallbacks_total"):
            raise BenchmarkError("the decode worker did not fetch every long prompt's blocks")
    return result


async def _run(
    client: OpenAi, prompts: Prompts, arrivals: Arrivals, run: int, into: Measured
) -> None:
    def texts(kind: str, words: int) -> Iterator[str]:
        return (prompts.text(run, kind, number, words=words) for number in itertools.count())

    long, steady = Run(), Run()
    times_s = [(number + 0.25) * arrivals.interval_s for number in range(arrivals.long_prompts)]
    long_ones = questions(client, texts("long", arrivals.words), _LONG_ANSWER_TOKENS)
    arriving = asyncio.create_task(open_loop(long_ones, times_s, run=long))
    meanwhile = itertools.takewhile(lambda _: not arriving.done(), texts("steady", _STEADY_WORDS))
    await closed_loop(questions(client, meanwhile, _STEADY_TOKENS), arrivals.streams, run=steady)
    await arriving
    into.long += long.checked(_LONG_ANSWER_TOKENS).replies
    into.steady += steady.checked(_STEADY_TOKENS).replies
    into.wall_s += steady.wall_s
