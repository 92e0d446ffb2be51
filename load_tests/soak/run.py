"""One soak, from the server's start to the verdict."""

import asyncio
import re
import time
from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from random import Random

import grpc
import psutil

from load_tests.chat.local import HOST
from load_tests.soak.harm import Harm
from load_tests.soak.holdings import Census, Memory, leaks, take_census
from load_tests.soak.ledger import Ledger
from load_tests.soak.models import CHAT, DOUBLE, TALLY
from load_tests.soak.server import PATIENCE_S, Server, soaked_server
from load_tests.soak.traffic import Traffic
from load_tests.terminal import say

# On a machine that cannot keep up, arrivals wait here: overload is another test's matter.
_MOST_VISITS = 64


@dataclass(frozen=True)
class Plan:
    duration_s: float
    visits_per_s: float
    harm_pause_s: float
    seed: int


@dataclass
class Findings:
    ledger: Ledger = field(default_factory=Ledger)
    memory: Memory = field(default_factory=Memory)
    before: Census = field(default_factory=dict)
    after: Census = field(default_factory=dict)
    events: Counter[str] = field(default_factory=Counter)
    counted: dict[str, int] = field(default_factory=dict)
    """Requests, by the server's own metrics."""

    def faults(self, *, with_memory: bool) -> list[str]:
        return [
            *(f"{fault} ({count}x)" for fault, count in self.ledger.faults.items()),
            *(f"{each.kind} to {each.model} never ended" for each in self.ledger.open),
            *leaks(self.before, self.after),
            *(self.memory.faults() if with_memory else ()),
        ]


async def soak(folder: Path, plan: Plan) -> Findings:
    found = Findings()
    async with soaked_server(folder) as server:
        sender = server.stream_process
        lasting = {"the server": server.process, "the stream process": sender}
        for model in (CHAT, DOUBLE, TALLY):
            lasting[f"a worker of {model}"] = psutil.Process((await server.pids(model))[0])
        await take_census(server, lasting)
        found.before = await take_census(server, lasting)
        written = sender.io_counters().write_chars
        await _load(server, plan, found, lasting)
        # Only its writes to clients count: it answers the server with `send`.
        found.events["bytes sent on lent sockets"] = sender.io_counters().write_chars - written
        give_up_at = time.monotonic() + PATIENCE_S
        while not found.after or (
            leaks(found.before, found.after) and time.monotonic() < give_up_at
        ):
            found.after = await take_census(server, lasting)
        await _reconcile(server, found)
    found.ledger.faults.update(faults_in_log((folder / "server.log").read_text()))
    return found


def faults_in_log(log: str) -> list[str]:
    """The lines that head a stack trace of the server's own, or tell of a lost task."""
    lines = re.findall(r"^.*(?=\n\s*Traceback)|Task was destroyed", log, re.MULTILINE)
    return [f"the log says: {each}" for each in lines]


async def _load(
    server: Server, plan: Plan, found: Findings, lasting: dict[str, psutil.Process]
) -> None:
    harm, room = Harm(server, found.ledger), asyncio.Semaphore(_MOST_VISITS)
    address, direct = f"{HOST}:{server.spawned.ports[2]}", [("grpc.enable_http_proxy", 0)]

    async def visit(chance: Random) -> None:
        with harm.guest_key() as guest:
            await traffic.visit(chance.choice([guest, server.key]), chance)
        room.release()

    async def do_harm() -> None:
        """In whole rounds, so that even the shortest soak has some of each kind."""
        while not harm.done or time.monotonic() < ends_at:
            for deed in [partial(traffic.crowd, server.key, Random(chance.random())), *harm.round]:
                await asyncio.sleep(plan.harm_pause_s)
                await deed()
            say(_progress(found))

    async with grpc.aio.insecure_channel(address, direct) as channel, asyncio.TaskGroup() as group:
        traffic = Traffic(server, found.ledger, channel)
        await traffic.learn_answers(server.key)
        ends_at, chance = time.monotonic() + plan.duration_s, Random(plan.seed)
        group.create_task(found.memory.watch(lasting, ends_at))
        harming = group.create_task(do_harm())
        async with asyncio.TaskGroup() as visits:
            while not harming.done():
                await asyncio.sleep(chance.expovariate(plan.visits_per_s))
                await room.acquire()
                visits.create_task(visit(Random(chance.getrandbits(64))))
        await traffic.http.close()
    found.events = harm.done


def _progress(found: Findings) -> str:
    latest = [samples[-1] for samples in found.memory.samples.values()]
    sizes = [f"{each.resident / 2**20:.1f} ({each.anonymous / 2**20:.1f})" for each in latest]
    return (
        f"{found.ledger.endings.total():,} requests, {found.ledger.faults.total()} faults; "
        f"MiB resident (anonymous and shared): {', '.join(sizes)}"
    )


async def _reconcile(server: Server, found: Findings) -> None:
    for model in (CHAT, DOUBLE, TALLY):
        if model == CHAT:
            good = await server.metric("headrace_requests_total", model=model, outcome="length")
            bad = await server.metric("headrace_requests_total", model=model) - good
        else:
            good = await server.metric("nv_inference_request_success_total", model=model)
            bad = await server.metric("nv_inference_request_failure_total", model=model)
        restarts = await server.metric("headrace_worker_restarts_total", model=model)
        found.counted[model] = good + bad
        found.ledger.reconcile(model, {True: good, False: bad})
        if restarts != (kills := found.events[f"kills of {model}"]):
            found.ledger.faults[f"{model} had {restarts} restarts for {kills} kills"] += 1
    for name, metric in (("moved", "streams_moved"), ("preempted", "preemptions")):
        count = await server.metric(f"headrace_{metric}_total", model=CHAT)
        found.events[f"streams of {CHAT} {name}"] = count
