"""Kills workers in mid-answer, again and again, and keeps a ledger of what clients got."""

import asyncio
import itertools
import random
import secrets
import time
from collections.abc import Iterable
from dataclasses import dataclass

import msgspec

from headrace.bench.loops import closed_loop
from headrace.bench.openai import OpenAi
from headrace.bench.run import Reply, Session
from load_tests.chat.local import fetch
from load_tests.chat.model import Model
from load_tests.chat.process import ServerProcess
from load_tests.chat.results import BenchmarkError, Run
from load_tests.chat.servers import Setup
from load_tests.fleet.engine import Engine, running
from load_tests.fleet.ledger import Answer, Kill, Ledger
from load_tests.fleet.scrape import counter
from load_tests.terminal import say

# Random words get a repetitive answer, in which a lost or repeated token could hide.
SUBJECTS = [
    *("a water mill", "a canal lock", "a compass", "a rainbow", "a bicycle gear", "a volcano"),
    *("a sundial", "a vaccine", "a hash table", "a steam engine", "a beehive", "a telescope"),
    *("a parliament", "a glacier", "a violin", "a lighthouse"),
]
_SERVED_NAME = "under-test"
_POLL_S = 0.1
_NEXT_KILL_TIMEOUT_S = 300


class _Worker(msgspec.Struct):
    name: str
    state: str
    pid: int
    streams: int


class _Workers(msgspec.Struct):
    workers: list[_Worker]


@dataclass(frozen=True)
class _Fleet:
    server: ServerProcess
    admin_key: str

    async def workers(self) -> list[_Worker]:
        path = f"/admin/models/{_SERVED_NAME}/workers"
        response = await fetch(self.server.port, path, key=self.admin_key)
        return msgspec.json.decode(response.body, type=_Workers).workers

    async def ask(self, questions: Iterable[int], streams: int, answers: list[Answer]) -> Run:
        client = OpenAi(self.server.http, _SERVED_NAME)

        def session(question: int) -> Session:
            content = f"Explain in detail how {SUBJECTS[question]} works."
            # Lengths differ, so that a kill finds each stream at another stage.
            ask = client.chat([{"role": "user", "content": content}], 24 + 2 * question)

            async def request() -> Reply:
                reply = await ask()
                answers.append(Answer(question, reply))
                return reply

            return [request]

        await closed_loop(map(session, questions), streams, run=(run := Run()))
        return run


async def measure_kills(engine: Engine, model: Model, kills: int, streams: int) -> Ledger:
    key = secrets.token_hex()
    flags = ("--admin-key", key, "--served-model-name", _SERVED_NAME)
    async with running([engine.fleet(Setup(model, "bf16", streams), "kv")], flags) as [server]:
        fleet = _Fleet(server, key)
        undisturbed: list[Answer] = []
        (await fleet.ask(range(len(SUBJECTS)), streams, undisturbed)).checked()
        ledger = Ledger({answer.question: answer for answer in undisturbed})
        questions = itertools.cycle(range(len(SUBJECTS)))
        async with asyncio.TaskGroup() as group:
            killing = group.create_task(_kill_in_turn(fleet, ledger, kills))
            until_done = itertools.takewhile(lambda _: not killing.done(), questions)
            run = await fleet.ask(until_done, streams, ledger.answers)
        ledger.failures = [f"{each.cause}: {each.message}" for each in run.failures]
        ledger.moves = await counter(server, "headrace_streams_moved_total")
    return ledger


async def _kill_in_turn(fleet: _Fleet, ledger: Ledger, kills: int) -> None:
    killed_pids: set[int] = set()
    chance = random.Random(0)
    for number in range(kills):
        answers_before = len(ledger.answers)
        give_up_at = time.perf_counter() + _NEXT_KILL_TIMEOUT_S
        while True:
            await asyncio.sleep(chance.uniform(0, 2 * _POLL_S))
            workers = await fleet.workers()
            victim = workers[number % len(workers)]
            is_whole = all(w.state == "ready" and w.pid not in killed_pids for w in workers)
            # Kills with no progress in between are a crash loop, which the server rightly blames
            # on the requests.
            if is_whole and victim.streams and len(ledger.answers) > answers_before:
                break
            if time.perf_counter() > give_up_at:
                raise BenchmarkError(f"the fleet did not recover from kill {number}: {workers}")
        fleet.server.kill_child(victim.pid)
        killed_pids.add(victim.pid)
        ledger.kills.append(Kill(victim.name, time.perf_counter()))
        say(f"kill {number + 1}: {victim.name}, with {victim.streams} streams")
