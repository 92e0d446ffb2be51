"""Takes one server through its loads."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean

from msgspec.structs import replace

from headrace.bench.openai import OpenAi
from headrace.bench.prompts import Prompts
from load_tests.chat import loads
from load_tests.chat.plan import Visit
from load_tests.chat.process import ServerProcess, foreign_cpu_s, spawn
from load_tests.chat.results import LONG_PROMPT_WORDS, Leg, Run
from load_tests.terminal import say

# The time to read a prompt needs two for a range.
_LEAST_LONG_PROMPTS = 2


@dataclass(frozen=True)
class Effort:
    streams: Sequence[int]
    waves: int
    runs: int
    budget_s: float
    """For one load on one server."""

    long_streams: Sequence[int] = (1,)
    long_words: int = LONG_PROMPT_WORDS

    def wants_another(self, done: Sequence[Run]) -> bool:
        """There is always a first run. More follow only if they should end within the budget."""
        if not done:
            return True
        spent_s = sum(run.wall_s for run in done)
        return len(done) < self.runs and spent_s + done[-1].wall_s <= self.budget_s


async def measure(visit: Visit, effort: Effort, record: Callable[[Leg], None]) -> None:
    """`record` is called with the leg so far after every run."""
    server, setup = visit.server, visit.setup
    model, launch = setup.model, server.launch(setup)
    say(str(visit))
    with spawn(launch, visit.extra_arguments) as process:
        async with process.watching_memory():
            ready_s = await process.seconds_to_ready(launch.ready_path)
            say(f"  ready in {ready_s:.1f} s")
            client = await process.openai()
            streams = effort.streams if "short" in visit.loads else effort.long_streams
            await loads.warm_up(client, model.prompts, max(streams))
        leg = Leg(
            server.name,
            model.name,
            setup.width,
            model.shape,
            process.command,
            setup.kv_cache_bytes,
            ready_s,
            kv_width=setup.kv_width,
            build=server.build(process.log()),
        )
        runner = _Runner(process, client, model.prompts, effort, leg, record)
        if "short" in visit.loads:
            await runner.short()
        if "turns" in visit.loads:
            await runner.turns()
        if "long" in visit.loads:
            await runner.long()


@dataclass(frozen=True)
class _Runner:
    process: ServerProcess
    client: OpenAi
    prompts: Prompts
    effort: Effort
    leg: Leg
    record: Callable[[Leg], None]

    async def short(self) -> None:
        for streams in self.effort.streams:
            ask = partial(loads.new_prompts, self.client, self.prompts, streams, self.effort.waves)
            runs: list[Run] = []
            while self.effort.wants_another(runs):
                runs.append(run := await self._watched(ask(len(runs), least_requests=1)))
                self.leg.new_prompts[streams] = runs
                self.process.sample_memory()
                self.leg.peak_memory_bytes = self.process.peak_memory_bytes
                self._ended(f"{streams} at once: {run.output_tokens_s:.1f} tokens/s", run)

    async def turns(self) -> None:
        runs = self.leg.later_turns
        while self.effort.wants_another(runs):
            chats = loads.later_turns(self.client, self.prompts, len(runs))
            runs.append(await self._watched(chats))
            self._ended("later turns", runs[-1])

    async def long(self) -> None:
        effort = self.effort
        count = max(*effort.long_streams, _LEAST_LONG_PROMPTS)
        texts = [self.prompts.text("long", each, words=effort.long_words) for each in range(count)]
        for text in texts:
            self.leg.long_prompts.append(await self._watched(loads.long_prompt(self.client, text)))
            self._ended("a long prompt", self.leg.long_prompts[-1])
        for streams in effort.long_streams:
            runs: list[Run] = []
            while effort.wants_another(runs):
                run = await self._watched(loads.long_contexts(self.client, texts[:streams]))
                runs.append(run)
                self.leg.long_contexts[streams] = runs
                self._ended(f"{streams} long at once: {run.decoded_tokens_s:.1f} tokens/s", run)

    async def _watched(self, load: Awaitable[Run]) -> Run:
        foreign_s = foreign_cpu_s(self.process)
        run = await load
        return replace(run, foreign_cpu_s=foreign_cpu_s(self.process) - foreign_s)

    def _ended(self, title: str, run: Run) -> None:
        self.record(self.leg)
        first_ms = 1000 * fmean(reply.first_token_s for reply in run.replies)
        foreign = f", {run.foreign_cpu_s:.1f} s of other work" if run.disturbed else ""
        say(f"  {title}, first token in {first_ms:.0f} ms ({run.wall_s:.0f} s{foreign})")
