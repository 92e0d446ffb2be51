"""Open streams and the cost of a token, in the real server over a simulated engine."""

import operator
import resource
import time
from collections.abc import Sequence
from dataclasses import dataclass

import psutil
from tokenizers import Tokenizer

from load_tests.chat.model import Model
from load_tests.chat.process import foreign_cpu_s
from load_tests.chat.results import DISTURBING_CORES, BenchmarkError
from load_tests.fleet import simulated_engine
from load_tests.fleet.crowd import Crowd
from load_tests.fleet.simulated_servers import Layout, serving
from load_tests.fleet.tables import table, verdict, with_disturbances
from load_tests.terminal import say

OPEN_GOAL = 10_000
TOKENS_PER_CPU_S_GOAL = 100_000
_SPARE_DESCRIPTORS = 256


@dataclass(frozen=True)
class Load:
    streams: int
    output_tokens: int
    step_s: float


@dataclass(frozen=True)
class StreamsRun:
    load: Load
    layout: Layout
    most_open: int
    events: int
    wall_s: float
    main_cpu_s: float
    server_cpu_s: float
    """Of the main processes and the stream processes."""

    disturbed: bool = False

    @property
    def name(self) -> str:
        return f"{self.load.step_s * 1000:g} ms steps, {self.layout.name}"

    def figures(self) -> dict[str, str]:
        tokens = self.load.streams * self.load.output_tokens
        return {
            "streams open at once": _against(self.most_open, OPEN_GOAL),
            "tokens per CPU second": _against(tokens / self.server_cpu_s, TOKENS_PER_CPU_S_GOAL),
            "SSE events per CPU second": f"{self.events / self.server_cpu_s:,.0f}",
            "tokens in an event, mean": f"{tokens / self.events:.2f}",
            "tokens/s offered, with all open": f"{self.load.streams / self.load.step_s:,.0f}",
            "tokens/s delivered": f"{tokens / self.wall_s:,.0f}",
            "SSE events/s delivered": f"{self.events / self.wall_s:,.0f}",
            "main processes' CPU for a token, µs": f"{self.main_cpu_s / tokens * 1e6:.1f}",
            "the same for an event, µs": f"{self.main_cpu_s / self.events * 1e6:.1f}",
            "cores that the servers used": f"{self.server_cpu_s / self.wall_s:.2f}",
        }


@dataclass
class Streams:
    runs: list[StreamsRun]

    def render(self) -> str:
        columns = [run.figures() for run in self.runs]
        text = table(
            ["real server, simulated engine", *(run.name for run in self.runs)],
            [[row, *(column[row] for column in columns)] for row in columns[0]],
        )
        return with_disturbances(text, [run.name for run in self.runs if run.disturbed])


async def measure_streams(
    model: Model, loads: Sequence[Load], layouts: Sequence[Layout]
) -> Streams:
    return Streams([await _run(model, load, layout) for load in loads for layout in layouts])


async def _run(model: Model, load: Load, layout: Layout) -> StreamsRun:
    if load.output_tokens > simulated_engine.MAX_OUTPUT_TOKENS:
        raise BenchmarkError(f"a stream has at most {simulated_engine.MAX_OUTPUT_TOKENS} tokens")
    _allow_descriptors(load.streams + _SPARE_DESCRIPTORS)
    say(f"{load.streams} streams, {load.step_s} s a step, {layout.name}")
    prompts = [model.prompts.text(number, words=10) for number in range(load.streams)]
    async with serving(model, layout, load.step_s) as (servers, workers):
        name = (await servers[0].openai()).model
        crowd = Crowd([server.port for server in servers], name, load.output_tokens)
        children = [each for server in servers for each in psutil.Process(server.pid).children()]
        others = [each for each in children if simulated_engine.__file__ not in each.cmdline()]

        def clocks() -> tuple[float, ...]:
            main_s = sum(server.cpu_s(with_children=False) for server in servers)
            other_s = sum(sum(each.cpu_times()[:2]) for each in others)
            return time.perf_counter(), main_s, main_s + other_s, foreign_cpu_s(*servers, *workers)

        before = clocks()
        await crowd.ask(prompts, _simulated_text(model, load.output_tokens))
        wall_s, main_s, server_s, foreign_s = map(operator.sub, clocks(), before)
    disturbed = foreign_s > DISTURBING_CORES * wall_s
    return StreamsRun(
        load, layout, crowd.most_open, crowd.events, wall_s, main_s, server_s, disturbed
    )


def _simulated_text(model: Model, tokens: int) -> str:
    first = simulated_engine.FIRST_TOKEN_ID
    tokenizer = Tokenizer.from_file(str(model.folder / "tokenizer.json"))
    return str(tokenizer.decode(list(range(first, first + tokens))))


def _allow_descriptors(count: int) -> None:
    """For this process and the server, which inherits the limit."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if count > hard:
        raise BenchmarkError(f"this needs {count} open files, and the hard limit is {hard}")
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, count), hard))


def _against(value: float, goal: int) -> str:
    return f"{value:,.0f} ({verdict(f'{goal:,}', value >= goal)})"
