"""Time to first token of later turns, under each way of choosing a worker."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean, median

from msgspec.structs import replace

from headrace.bench.openai import OpenAi
from headrace.bench.run import Reply
from load_tests.chat.loads import warm_up
from load_tests.chat.model import Model
from load_tests.chat.process import ServerProcess, foreign_cpu_s
from load_tests.chat.results import BenchmarkError, Run
from load_tests.chat.servers import Setup, Vllm
from load_tests.fleet import vllm_router
from load_tests.fleet.chats import AT_ONCE, Chats
from load_tests.fleet.engine import WORKERS, Engine, running
from load_tests.fleet.tables import table, verdict, with_disturbances
from load_tests.terminal import say

POLICIES = {
    "kv": "Headrace, `kv`",
    "round-robin": "Headrace, `round-robin`",
    "cache-aware": "`vllm-router`, `cache_aware`",
    "cache-aware-render": f"the same, workers with `{vllm_router.RENDER_FLAG}`",
    "pinned": "pinned by the client",
}
LEAD_GOALS = {"round-robin": 3.0, "cache-aware": 1.5, "cache-aware-render": 1.5}
PINNED_ALLOWANCE = 0.15
_MAX_STREAMS = 8


@dataclass
class Routing:
    runs: dict[str, list[Run]] = field(default_factory=dict)
    """By policy."""

    blind_decisions: dict[str, int] = field(default_factory=dict)

    def render(self) -> str:
        header = ["policy", "mean first token, ms", "median", "cached", "against `kv`", "goal"]
        disturbed = [name for name, runs in self.runs.items() if any(r.disturbed for r in runs)]
        rows = [self._row(policy) for policy in POLICIES if policy in self.runs]
        notes = [
            f"In {policy}, `vllm-router` lacked the tokens of {count} prompts and chose by load."
            for policy, count in self.blind_decisions.items()
            if count
        ]
        return with_disturbances("\n\n".join([table(header, rows), *notes]), disturbed)

    def _row(self, policy: str) -> list[str]:
        replies = self._replies(policy)
        comparison = ["", ""]
        if policy != "kv" and "kv" in self.runs:
            lead = _mean_ms(replies) / _mean_ms(self._replies("kv"))
            comparison = [f"{lead:.2f}x", _judge(policy, lead)]
        return [
            POLICIES[policy],
            f"{_mean_ms(replies):,.0f}",
            f"{1000 * median(reply.first_token_s for reply in replies):,.0f}",
            f"{_cached_share(replies):.0%}",
            *comparison,
        ]

    def _replies(self, policy: str) -> list[Reply]:
        return [reply for run in self.runs[policy] for reply in run.replies]


async def measure_routing(
    engine: Engine,
    model: Model,
    chats: Chats,
    policies: Sequence[str],
    runs: int,
    router_program: Path | None,
) -> Routing:
    for policy in policies:
        if policy.startswith("cache-aware") and not (router_program and router_program.is_file()):
            raise BenchmarkError(f"{policy} needs --vllm-router, or leave it out of --policies")
    if "cache-aware-render" in policies and not isinstance(engine.on_its_own, Vllm):
        raise BenchmarkError("cache-aware-render needs --engine vllm")
    if chats.count <= WORKERS:
        raise BenchmarkError(f"there must be more chats than the {WORKERS} workers")
    cache_tokens = chats.tokens_each * chats.count // WORKERS
    setup = Setup(model, "bf16", _MAX_STREAMS, chats.tokens_each, cache_tokens)
    separate_servers = engine.separate_servers(setup)
    result = Routing()

    async def play(policy: str, clients: list[OpenAi], servers: list[ServerProcess]) -> None:
        for number in range(runs):
            foreign_s = foreign_cpu_s(*servers)
            run = await chats.play(clients, model.prompts, policy, number)
            run = replace(run, foreign_cpu_s=foreign_cpu_s(*servers) - foreign_s)
            result.runs.setdefault(policy, []).append(run)
            say(
                f"{policy}: first token in {_mean_ms(run.replies):.0f} ms, "
                f"{_cached_share(run.replies):.0%} cached ({run.wall_s:.0f} s)"
            )

    async def play_through_peer(policy: str, client: OpenAi, servers: list[ServerProcess]) -> None:
        assert router_program is not None
        async with running([vllm_router.launch(router_program, servers)]) as [front]:
            await play(policy, [OpenAi(front.http, client.model)], [front, *servers])
            result.blind_decisions[policy] = await vllm_router.blind_decisions(front)

    for router in ("round-robin", "kv"):
        if router in policies:
            async with running([engine.fleet(setup, router)]) as servers:
                await play(router, await _warmed_up(servers, model), servers)
    if {"pinned", "cache-aware"} & set(policies):
        async with running(separate_servers) as servers:
            clients = await _warmed_up(servers, model)
            if "pinned" in policies:
                await play("pinned", clients, servers)
            if "cache-aware" in policies:
                await play_through_peer("cache-aware", clients[0], servers)
    if "cache-aware-render" in policies:
        async with running(separate_servers, [vllm_router.RENDER_FLAG]) as servers:
            clients = await _warmed_up(servers, model)
            await play_through_peer("cache-aware-render", clients[0], servers)
    return result


async def _warmed_up(servers: Sequence[ServerProcess], model: Model) -> list[OpenAi]:
    clients = [await server.openai() for server in servers]
    for client in clients:
        await warm_up(client, model.prompts, AT_ONCE * WORKERS)
    return clients


def _judge(policy: str, lead: float) -> str:
    if policy == "pinned":
        return verdict(f"`kv` within {PINNED_ALLOWANCE:.0%}", 1 / lead <= 1 + PINNED_ALLOWANCE)
    return verdict(f"{LEAD_GOALS[policy]:g}x", lead >= LEAD_GOALS[policy])


def _mean_ms(replies: Sequence[Reply]) -> float:
    return 1000 * fmean(reply.first_token_s for reply in replies)


def _cached_share(replies: Sequence[Reply]) -> float:
    cached = sum(reply.cached_tokens or 0 for reply in replies)
    return cached / sum(reply.prompt_tokens for reply in replies)
