"""What cache-aware routing costs in throughput when prompts have nothing to share."""

from dataclasses import dataclass

from msgspec.structs import replace

from load_tests.chat.loads import new_prompts, warm_up
from load_tests.chat.model import Model
from load_tests.chat.process import foreign_cpu_s
from load_tests.chat.results import Run
from load_tests.chat.servers import Setup
from load_tests.fleet.engine import Engine, running
from load_tests.fleet.tables import table, verdict, with_disturbances
from load_tests.terminal import say

ROUTERS = ("kv", "least-loaded")
ALLOWANCE = 0.03
WAVES = 2


@dataclass
class Unshared:
    runs: dict[str, list[Run]]
    """By router."""

    def render(self) -> str:
        share = self._tokens_s("kv") / self._tokens_s("least-loaded")
        judged = [f"{share:.1%}", verdict(f"within {ALLOWANCE:.0%}", share >= 1 - ALLOWANCE)]
        rows = [
            [
                f"`{router}`",
                f"{self._tokens_s(router):.1f}",
                ", ".join(f"{run.output_tokens_s:.0f}" for run in runs),
                *(judged if router == "kv" else ["", ""]),
            ]
            for router, runs in self.runs.items()
        ]
        header = ["router", "output tokens/s", "each run", "of `least-loaded`", "goal"]
        disturbed = [name for name, runs in self.runs.items() if any(r.disturbed for r in runs)]
        return with_disturbances(table(header, rows), disturbed)

    def _tokens_s(self, router: str) -> float:
        runs = self.runs[router]
        tokens = sum(reply.output_tokens for run in runs for reply in run.replies)
        return tokens / sum(run.wall_s for run in runs)


async def measure_unshared(engine: Engine, model: Model, streams: int, runs: int) -> Unshared:
    setup = Setup(model, "bf16", streams)
    result = Unshared({router: [] for router in ROUTERS})
    async with running([engine.fleet(setup, router) for router in ROUTERS]) as servers:
        clients = {}
        for router, server in zip(ROUTERS, servers, strict=True):
            clients[router] = await server.openai()
            await warm_up(clients[router], model.prompts, streams)
        for number in range(runs):
            # A machine drifts by more than the allowance, so the routers take turns to go first.
            for router in reversed(ROUTERS) if number % 2 else ROUTERS:
                foreign_s = foreign_cpu_s(*servers)
                run = await new_prompts(clients[router], model.prompts, streams, WAVES, number)
                run = replace(run, foreign_cpu_s=foreign_cpu_s(*servers) - foreign_s)
                result.runs[router].append(run)
                say(f"{router}: {run.output_tokens_s:.1f} tokens/s ({run.wall_s:.0f} s)")
    return result
