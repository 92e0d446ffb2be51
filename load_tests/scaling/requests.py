"""Longer prompts, longer answers, more streams and a longer queue, for one model."""

import asyncio
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import msgspec
import psutil
from tokenizers import Tokenizer
from tokenizers.models import WordLevel

from headrace.bench.loops import closed_loop, open_loop
from headrace.bench.run import Request
from load_tests.chat.loads import ask_all
from load_tests.chat.results import BenchmarkError, Run
from load_tests.fleet.scrape import counter
from load_tests.fleet.simulated_engine import FIRST_TOKEN_ID
from load_tests.fleet.simulated_servers import stand_in_interpreter
from load_tests.scaling import tiny
from load_tests.scaling.growth import Costs
from load_tests.scaling.meter import ROUNDS, Meter, spend

_AT_ONCE = 8
# Slow enough that the listener's backlog does not overflow.
_OPENED_PER_S = 2000
_STEP_S = 0.2
_STREAM_TOKENS = 25
# Each of these looks back over the answer.
_LOOKING_BACK = {"repetition_penalty": 1.1, "frequency_penalty": 0.1, "stop": ["never said"]}


async def prompt_length(folder: Path, words: int) -> Costs:
    """Two workers, or the router would not look at a prompt."""
    async with tiny.served(tiny.checkpoint_in(folder), "--replicas", 2) as server:
        client, meters = await server.openai(), (Meter.of_server(server), Meter.of_workers(server))
        rounds = [
            [client.chat(tiny.new_chat(words), 1) for _ in range(_AT_ONCE)] for _ in range(ROUNDS)
        ]
        runs: list[Run] = []

        async def ask_new() -> None:
            runs.append(await _send(rounds[len(runs)], _AT_ONCE, 1))

        async def ask_again() -> None:
            runs.append(await _send(rounds[0] * 4, 1, 1))

        new, new_in_engine = await spend(ask_new, *meters)
        again, again_in_engine = await spend(ask_again, *meters)
    if any((each.cached_tokens or 0) < each.prompt_tokens - 16 for each in runs[-1].replies):
        raise BenchmarkError("a prompt that was sent again was not found in a cache")
    lengths = [reply.prompt_tokens for reply in runs[0].replies]
    tokens, work = sum(lengths), sum(map(tiny.multiply_adds, lengths))
    return {
        "server, µs for a new token": new.cpu_us(tokens),
        "server, µs for a cached token": again.cpu_us(4 * tokens),
        "server, bytes for a token": new.bytes_for(tokens),
        "engine, µs for a million multiply-adds": new_in_engine.cpu_us(work / 1e6),
        "engine, µs for a cached token": again_in_engine.cpu_us(4 * tokens),
        "engine, bytes for a token": new_in_engine.bytes_for(tokens),
    }


async def answer_length(folder: Path, tokens: int) -> Costs:
    streams = 4
    async with tiny.served(tiny.checkpoint_in(folder)) as server:
        client = replace(await server.openai(), fields=_LOOKING_BACK)
        in_server, in_engine = await spend(
            lambda: ask_all(client, map(tiny.new_text, [10] * streams), streams, tokens),
            Meter.of_server(server),
            Meter.of_workers(server),
        )
    return {
        "server, µs for a token": in_server.cpu_us(streams * tokens),
        "server, bytes for a token": in_server.bytes_for(streams * tokens),
        "engine, µs for a token": in_engine.cpu_us(streams * tokens),
        "engine, bytes for a token": in_engine.bytes_for(streams * tokens),
    }


async def streams_in_engine(folder: Path, streams: int) -> Costs:
    tokens = 64
    async with tiny.served(tiny.checkpoint_in(folder), "--max-num-seqs", streams) as server:
        client = await server.openai()
        [spent] = await spend(
            lambda: ask_all(client, map(tiny.new_text, [100] * streams), streams, tokens),
            Meter.of_workers(server),
        )
    return {
        "engine, µs for a token": spent.cpu_us(streams * tokens),
        "engine, bytes for a stream": spent.bytes_for(streams),
    }


async def open_streams(folder: Path, streams: int) -> Costs:
    """On the simulated engine, which keeps any number going at a model's pace."""
    checkpoint = tiny.checkpoint_in(folder)
    words = {f"w{number}": number for number in range(FIRST_TOKEN_ID + _STREAM_TOKENS)}
    Tokenizer(WordLevel(words, unk_token="w0")).save(str(checkpoint / "tokenizer.json"))
    engine = f"embedded={stand_in_interpreter(folder, _STEP_S)}"
    async with tiny.served(
        checkpoint, "--engine-python", engine, "--max-queue-size", streams
    ) as server:
        ask, run = (await server.openai()).chat(tiny.new_chat(10), _STREAM_TOKENS), Run()
        [spent] = await spend(
            lambda: _open([ask] * streams, run), Meter.of_server(server), rounds=1
        )
    replies = run.checked(_STREAM_TOKENS).replies
    if max(each.sent_at for each in replies) > min(each.sent_at + each.total_s for each in replies):
        raise BenchmarkError(f"the {streams} streams were never all open")
    return {
        "server, µs for a token": spent.cpu_us(streams * _STREAM_TOKENS),
        "server, bytes for a stream": spent.bytes_for(streams),
    }


async def queue_depth(folder: Path, depth: int) -> Costs:
    """Each request is another tenant's, and has a deadline. The worker stands until all wait."""
    flags = "--max-num-seqs", _AT_ONCE, "--max-queue-size", depth
    async with tiny.served(tiny.checkpoint_in(folder), *flags) as server:
        model, [worker] = (await server.openai()).model, psutil.Process(server.pid).children()
        body = msgspec.json.encode({"model": model, "prompt": tiny.new_text(10), "max_tokens": 1})
        headers = {"Content-Type": "application/json", "x-headrace-deadline-ms": "900000"}
        requests = [
            server.http.request("/v1/completions", body, headers | {"x-headrace-tenant": str(n)})
            for n in range(_AT_ONCE + depth)
        ]

        async def fill_and_drain() -> None:
            worker.suspend()
            sending = asyncio.create_task(_open(requests, run := Run()))
            await asyncio.sleep(len(requests) / _OPENED_PER_S)
            while not run.failures and await counter(server, "headrace_queue_length") < depth:
                await asyncio.sleep(0.25)
            worker.resume()
            await sending
            run.checked()

        [spent] = await spend(fill_and_drain, Meter.of_server(server), rounds=1)
    return {
        "server, µs for a request": spent.cpu_us(len(requests)),
        "server, bytes for a request": spent.bytes_for(len(requests)),
    }


async def _send(requests: Iterable[Request], at_once: int, output_tokens: int) -> Run:
    await closed_loop(([each] for each in requests), at_once, run=(run := Run()))
    return run.checked(output_tokens)


async def _open(requests: list[Request], run: Run) -> None:
    arrivals_s = (number / _OPENED_PER_S for number in range(len(requests)))
    await open_loop(([each] for each in requests), arrivals_s, run=run)
