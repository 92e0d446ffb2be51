"""python -m load_tests.speculation: what guessing gains on answers that quote, and costs on others.

Servers with and without it take turns on the same requests, and their answers must be the same.
Answers end by themselves, since a small model that is made to go on repeats itself.
"""

import argparse
import json
import random
import statistics
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import msgspec
import uvloop

from headrace.bench.loops import closed_loop
from headrace.bench.openai import OpenAi
from headrace.bench.run import Session
from load_tests.chat.model import Model, fetch_model
from load_tests.chat.results import BenchmarkError
from load_tests.chat.servers import Setup
from load_tests.fleet.engine import Engine, running
from load_tests.fleet.kills import SUBJECTS
from load_tests.fleet.tables import median_and_range, table, verdict
from load_tests.terminal import positive, print_outcome, say

QUOTING_GOAL = 2.0
OTHERS_GOAL = 0.97

_MAX_TOKENS = 128
_SENTENCES = (
    "The mill stands where the valley narrows, a mile below the last of the villages.",
    "A weir of oak and rubble turns part of the river into a channel cut along the hillside.",
    "In autumn the miller's daughter rakes leaves from the grating twice a day.",
    "The wheel was rebuilt in iron after a flood carried the wooden one into the meadow.",
    "Two pairs of stones grind rye and barley, and a third is kept for oats.",
    "Farmers pay with a sixteenth of their grain, as their grandparents did.",
    "When frost closes the sluice, the gears are greased and the sacks are mended.",
    "Swallows nest under the loading door, and nobody is allowed to disturb them.",
    "A ledger in the office records the height of the water on every morning since the war.",
    "Visitors may climb to the loft on Sundays, if they do not mind the dust.",
)


class Load(NamedTuple):
    name: str
    quotes: bool
    temperature: float
    streams: int

    def question(self, number: int) -> str:
        if not self.quotes:
            return f"Tell me about {SUBJECTS[number % len(SUBJECTS)]}."
        passage = " ".join(random.Random(number).sample(_SENTENCES, 6))
        return f"Repeat this text exactly, word for word:\n\n{passage}"


LOADS = (
    Load("quoting", quotes=True, temperature=0, streams=1),
    Load("open question", quotes=False, temperature=0, streams=1),
    Load("open question, sampled", quotes=False, temperature=0.8, streams=1),
    Load("quoting", quotes=True, temperature=0, streams=8),
    Load("open question, sampled", quotes=False, temperature=0.8, streams=8),
)


class Turn(NamedTuple):
    texts: list[str]
    tokens: int
    wall_s: float
    decoding_s: float


async def _turn(client: OpenAi, load: Load, number: int) -> Turn:
    def session(each: int) -> Session:
        fields = {"ignore_eos": None, "temperature": load.temperature, "seed": each}
        messages = [{"role": "user", "content": load.question(each)}]
        salted = replace(client, fields=fields | {"cache_salt": str(load)})
        return [salted.chat(messages, _MAX_TOKENS)]

    numbers = range(number * load.streams, (number + 1) * load.streams)
    run = await closed_loop(map(session, numbers), load.streams)
    if run.failures:
        raise BenchmarkError(run.failures[0].message)
    return Turn(
        sorted(reply.text for reply in run.replies),
        sum(reply.output_tokens for reply in run.replies),
        run.wall_s,
        sum(reply.total_s - (reply.first_token_s or 0) for reply in run.replies),
    )


class Comparison(NamedTuple):
    load: Load
    plain: list[Turn]
    guessing: list[Turn]
    """Turns at the same place were taken back to back."""

    def row(self) -> list[str]:
        tokens = sum(each.tokens for each in self.plain)
        plain_s = sum(each.wall_s for each in self.plain)
        guessing_s = sum(each.wall_s for each in self.guessing)
        pairs = list(zip(self.plain, self.guessing, strict=True))
        gains = [slow.wall_s / fast.wall_s for slow, fast in pairs]
        decoding_gains = [slow.decoding_s / fast.decoding_s for slow, fast in pairs]
        goal = QUOTING_GOAL if self.load.quotes else OTHERS_GOAL
        return [
            *(self.load.name, str(self.load.streams)),
            *(f"{tokens / plain_s:.1f}", f"{tokens / guessing_s:.1f}"),
            *(median_and_range(each, "{:.2f}x".format) for each in (gains, decoding_gains)),
            verdict(f"{goal:g}x", statistics.median(gains) >= goal),
        ]


async def measure(
    model: Model, draft: Model | None, loads: Sequence[Load], requests: int
) -> AsyncIterator[Comparison]:
    config = {"model": str(draft.folder)} if draft else {"method": "ngram"}
    setup, engine = Setup(model, "bf16", 8), Engine.embedded("bfloat16", [])
    flags = [], ["--speculative-config", json.dumps(config)]
    async with running([engine.headrace(setup, *each) for each in flags]) as servers:
        clients = [await server.openai() for server in servers]
        for client in clients:
            await _turn(client, LOADS[1]._replace(name="warm-up"), -1)
        for load in loads:
            turns: tuple[list[Turn], ...] = [], []
            for number in range(max(min(2, requests), requests // load.streams)):
                for side in (number % 2, 1 - number % 2):
                    turns[side].append(await _turn(clients[side], load, number))
            if [each.texts for each in turns[0]] != [each.texts for each in turns[1]]:
                raise BenchmarkError(f"guessing has changed an answer of {load}")
            yield Comparison(load, *turns)


async def benchmark(options: argparse.Namespace) -> str:
    model, draft = fetch_model(options.model), options.draft and fetch_model(options.draft)
    loads = [load for load in LOADS if load.streams in options.streams]
    comparisons = []
    async for comparison in measure(model, draft, loads, options.requests):
        comparisons.append(comparison)
        say(" | ".join(comparison.row()))
        if options.output:
            options.output.write_bytes(msgspec.json.encode(comparisons))
    header = ["load", "streams", "plain, tokens/s", "guessing", "gain", "after the first token"]
    rows = table([*header, "goal"], [each.row() for each in comparisons])
    method = f"with {draft.name} as its draft" if draft else "prompt lookup"
    return f"### {model.name}, {method}\n\n{rows}"


def main() -> str:
    parser = argparse.ArgumentParser(
        prog="python -m load_tests.speculation",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    add("--model", default="135M", help="135M, 360M, a hub name or a folder")
    add("--draft", help="the same; without one, guesses come from prompt lookup")
    add("--streams", nargs="+", type=int, choices=(1, 8), default=[1, 8], help="of the loads")
    add("--requests", type=positive, default=8, help="for each load and server")
    add("--output", type=Path, metavar="JSON", help="for the raw results")
    return uvloop.run(benchmark(parser.parse_args()))


if __name__ == "__main__":
    print_outcome(main)
