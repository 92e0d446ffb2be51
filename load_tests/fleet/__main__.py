"""python -m load_tests.fleet: takes one measurement, and prints its table."""

import argparse
import shlex
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Protocol, get_args

import msgspec
import uvloop

from load_tests.chat.model import fetch_model
from load_tests.chat.results import BenchmarkError, Dtype
from load_tests.fleet.chats import Chats
from load_tests.fleet.engine import Engine
from load_tests.fleet.kills import measure_kills
from load_tests.fleet.overhead import measure_overhead
from load_tests.fleet.routing import POLICIES, measure_routing
from load_tests.fleet.simulated_servers import Layout
from load_tests.fleet.split import Arrivals, measure_split
from load_tests.fleet.streams import Load, measure_streams
from load_tests.fleet.unshared import measure_unshared
from load_tests.terminal import positive, print_outcome


class Result(Protocol):
    def render(self) -> str: ...


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m load_tests.fleet")
    commands = parser.add_subparsers(dest="command", required=True)

    def command(
        name: str, summary: str, dtype: Dtype | None, engines: Sequence[str] = ("embedded", "vllm")
    ) -> argparse.ArgumentParser:
        """With no dtype, it has no real engine."""
        own = commands.add_parser(
            name, help=summary, formatter_class=argparse.ArgumentDefaultsHelpFormatter
        )
        add = own.add_argument
        add("--model", default="135M", help="135M, 360M, a hub name or a folder")
        add("--output", type=Path, metavar="JSON", help="for the raw results")
        if dtype:
            add("--engine", choices=engines, default=engines[0], help="of the workers")
            add("--vllm", type=Path, metavar="VENV", help="an environment with vLLM's CPU build")
            add("--dtype", choices=get_args(Dtype), default=dtype, help="of weights and cache")
            add("--engine-args", type=shlex.split, default=[], metavar="ARGS", help="more flags")
        return own

    add = command("routing", "first token of long chats, by policy", "bfloat16").add_argument
    add("--policies", nargs="+", choices=list(POLICIES), help="None is all that the engine has")
    add("--vllm-router", type=Path, metavar="PATH", help="the program")
    add("--chats", type=positive, default=12, help="the caches are sized to fit them")
    add("--words", type=positive, default=900, help="in a chat's first turn")
    add("--runs", type=positive, default=1, help="for each policy, each in another order")

    add = command("unshared", "kv against least-loaded, on new prompts", "bfloat16").add_argument
    add("--streams", type=positive, default=8, help="requests in flight")
    add("--runs", type=positive, default=4, help="for each router")

    add = command("split", "time between tokens while long prompts arrive", "bfloat16").add_argument
    add("--streams", type=positive, default=4, help="with short prompts, in flight")
    add("--long-prompts", type=positive, default=6, help="in a run")
    add("--words", type=positive, default=900, help="in each of those")
    add("--interval-ms", type=positive, default=5000, help="between them")
    add("--runs", type=positive, default=2, help="for each layout")

    add = command("overhead", "one worker against vllm serve", "float32", ["vllm"]).add_argument
    add("--streams", nargs="+", type=positive, default=[1, 8, 32], help="requests in flight")
    add("--runs", type=positive, default=4, help="for each server and number of streams")

    add = command("streams", "the server's own cost, on a simulated engine", None).add_argument
    add("--streams", type=positive, default=10_000, help="all open together")
    add("--tokens", type=positive, default=300, help="in each stream")
    add("--step-ms", nargs="+", type=positive, default=[100], help="between a stream's tokens")
    add("--servers", nargs="+", type=positive, default=[1], help="which share the streams")
    add("--stream-processes", nargs="+", type=int, default=[0], help="beside the main one")

    add = command("kills", "SIGKILL workers under load", "float32").add_argument
    add("--kills", type=positive, default=100, help="of the two workers in turn")
    add("--streams", type=positive, default=6, help="requests in flight")
    return parser.parse_args()


def find_engine(options: argparse.Namespace) -> Engine:
    if options.engine == "embedded":
        return Engine.embedded(options.dtype, options.engine_args)
    if not options.vllm:
        raise BenchmarkError("--engine vllm needs --vllm")
    return Engine.vllm(options.vllm.absolute(), options.dtype, options.engine_args)


async def measure(options: argparse.Namespace) -> Result:
    model = fetch_model(options.model)
    if options.command == "streams":
        loads = [Load(options.streams, options.tokens, each / 1000) for each in options.step_ms]
        layouts = [Layout(*each) for each in product(options.servers, options.stream_processes)]
        return await measure_streams(model, loads, layouts)
    engine = find_engine(options)
    if options.command == "unshared":
        return await measure_unshared(engine, model, options.streams, options.runs)
    if options.command == "split":
        interval_s = options.interval_ms / 1000
        arrivals = Arrivals(options.streams, options.long_prompts, options.words, interval_s)
        return await measure_split(engine, model, arrivals, options.runs)
    if options.command == "overhead":
        return await measure_overhead(engine, model, options.streams, options.runs)
    if options.command == "kills":
        return await measure_kills(engine, model, options.kills, options.streams)
    chats = Chats(options.chats, options.words)
    router = options.vllm_router and options.vllm_router.absolute()
    possible = [name for name in POLICIES if options.engine == "vllm" or "render" not in name]
    policies = options.policies or possible
    return await measure_routing(engine, model, chats, policies, options.runs, router)


def benchmark(options: argparse.Namespace) -> str:
    result = uvloop.run(measure(options))
    if options.output:
        options.output.write_bytes(msgspec.json.encode(result))
    return result.render()


if __name__ == "__main__":
    print_outcome(lambda: benchmark(parse_options()))
