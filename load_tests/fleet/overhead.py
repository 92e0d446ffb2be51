"""What Headrace's front end costs: over one vLLM worker, against `vllm serve`."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from msgspec.structs import replace

from load_tests.chat.loads import new_prompts, warm_up
from load_tests.chat.model import Model
from load_tests.chat.process import foreign_cpu_s
from load_tests.chat.results import Run
from load_tests.chat.servers import Setup
from load_tests.fleet.engine import Engine, running
from load_tests.fleet.tables import median_and_range, table, verdict, with_disturbances
from load_tests.terminal import say

SERVERS = ("Headrace", "`vllm serve`")
GOAL = 1.0
WAVES = 1


@dataclass
class Overhead:
    runs: dict[int, dict[str, list[Run]]]
    """By number of streams, then by server. Runs at the same place were taken back to back."""

    def render(self) -> str:
        header = ["streams", *(f"{name}, tokens/s" for name in SERVERS), "ratio", "goal"]
        text = table(header, [self._row(streams) for streams in self.runs])
        disturbed = [
            f"{name} at {streams}"
            for streams, by_server in self.runs.items()
            for name, runs in by_server.items()
            if any(run.disturbed for run in runs)
        ]
        return with_disturbances(text, disturbed)

    def _row(self, streams: int) -> list[str]:
        ours, theirs = (
            [run.output_tokens_s for run in self.runs[streams][name]] for name in SERVERS
        )
        # The machine's drift cancels out of a pair's ratio, but not out of a ratio of medians.
        ratios = [one / other for one, other in zip(ours, theirs, strict=True)]
        return [
            str(streams),
            median_and_range(ours, "{:.1f}".format),
            median_and_range(theirs, "{:.1f}".format),
            median_and_range(ratios, "{:.2f}x".format),
            verdict(f"{GOAL}x", median(ratios) >= GOAL),
        ]


async def measure_overhead(
    engine: Engine, model: Model, stream_counts: Sequence[int], runs: int
) -> Overhead:
    setup = Setup(model, "bf16", max(stream_counts))
    result = Overhead({streams: {name: [] for name in SERVERS} for streams in stream_counts})
    launches = [engine.under_headrace.launch(setup), engine.on_its_own.launch(setup)]
    async with running(launches, engine.flags) as servers:
        sides = []
        for name, server in zip(SERVERS, servers, strict=True):
            client = await server.openai()
            await warm_up(client, model.prompts, setup.max_streams)
            sides.append((name, server, client))
        for number in range(runs):
            for streams, by_server in result.runs.items():
                for name, server, client in reversed(sides) if number % 2 else sides:
                    # The server that waits counts as other work, in case it does not sit idle.
                    foreign_s = foreign_cpu_s(server)
                    run = await new_prompts(client, model.prompts, streams, WAVES, number)
                    run = replace(run, foreign_cpu_s=foreign_cpu_s(server) - foreign_s)
                    by_server[name].append(run)
                    pace = f"{run.output_tokens_s:.1f} tokens/s ({run.wall_s:.0f} s)"
                    say(f"{name} at {streams}: {pace}")
    return result
