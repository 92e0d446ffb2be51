"""Takes one server through all the loads."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean

from msgspec.structs import replace

from load_tests.chat import loads
from load_tests.chat.process import foreign_cpu_s, spawn
from load_tests.chat.results import Leg, Run
from load_tests.chat.servers import Server, Setup
from load_tests.terminal import say


@dataclass(frozen=True)
class Effort:
    streams: Sequence[int]
    waves: int
    runs: int
    budget_s: float
    """For one load on one server."""

    def wants_another(self, done: Sequence[Run]) -> bool:
        """There is always a first run. More follow only if they should end within the budget."""
        if not done:
            return True
        spent_s = sum(run.wall_s for run in done)
        return len(done) < self.runs and spent_s + done[-1].wall_s <= self.budget_s


async def measure(
    server: Server,
    setup: Setup,
    extra_arguments: Sequence[str],
    effort: Effort,
    record: Callable[[Leg], None],
) -> None:
    """`record` is called with the leg so far after every run."""
    model, launch = setup.model, server.launch(setup)
    say(f"{server.name}, {model.name}, {setup.width}")
    with spawn(launch, extra_arguments) as process:
        async with process.watching_memory():
            ready_s = await process.seconds_to_ready(launch.ready_path)
            say(f"  ready in {ready_s:.1f} s")
            client = await process.openai()
            await loads.warm_up(client, model.prompts, max(effort.streams))
        leg = Leg(
            server.name,
            model.name,
            setup.width,
            model.shape,
            process.command,
            setup.kv_cache_bytes,
            ready_s,
        )

        async def repeat(name: str, load: Callable[[int], Awaitable[Run]], runs: list[Run]) -> None:
            while effort.wants_another(runs):
                foreign_s = foreign_cpu_s(process)
                run = await load(len(runs))
                run = replace(run, foreign_cpu_s=foreign_cpu_s(process) - foreign_s)
                runs.append(run)
                process.sample_memory()
                leg.peak_memory_bytes = process.peak_memory_bytes
                record(leg)
                say(f"  {name}: {_summary(run, with_speed=runs is not leg.later_turns)}")

        for streams in effort.streams:
            load = partial(loads.new_prompts, client, model.prompts, streams, effort.waves)
            await repeat(f"{streams} at once", load, leg.new_prompts.setdefault(streams, []))
        chats = partial(loads.later_turns, client, model.prompts)
        await repeat("later turns", chats, leg.later_turns)


def _summary(run: Run, with_speed: bool) -> str:
    speed = f"{run.output_tokens_s:.1f} tokens/s, " if with_speed else ""
    first_ms = 1000 * fmean(reply.first_token_s for reply in run.replies)
    foreign = f", {run.foreign_cpu_s:.1f} s of other work" if run.disturbed else ""
    return f"{speed}first token in {first_ms:.0f} ms ({run.wall_s:.0f} s{foreign})"
