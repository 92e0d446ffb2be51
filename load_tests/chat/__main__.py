"""python -m load_tests.chat: measures the servers in turn, and prints the tables."""

import argparse
import shlex
import traceback
from pathlib import Path
from typing import get_args

import uvloop

from load_tests.chat.machine import measure_machine
from load_tests.chat.measure import Effort, measure
from load_tests.chat.model import SHORT_NAMES, fetch_model
from load_tests.chat.plan import Load, Visit, visits
from load_tests.chat.report import render
from load_tests.chat.results import (
    LONG_PROMPT_WORDS,
    BenchmarkError,
    Leg,
    Results,
    Width,
    load_results,
)
from load_tests.chat.servers import Headrace, HeadraceOverVllm, LlamaServer, Server, Setup, Vllm
from load_tests.terminal import positive, print_outcome, say

SERVERS = ["headrace", "llama-server", "vllm"]
# Each takes the extra flags of the server that it is a variant of.
VARIANTS = {
    "llama-server-no-fa": "llama-server",
    "vllm-fp32": "vllm",
    "headrace-vllm": "vllm",
    "headrace-vllm-fp32": "vllm",
}
WIDTHS = get_args(Width)
STREAMS = [1, 8, 32]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m load_tests.chat", formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--servers", nargs="+", choices=[*SERVERS, *VARIANTS], default=SERVERS, help="in turn")
    add("--models", nargs="+", default=list(SHORT_NAMES), help="these, hub names or folders")
    add("--widths", nargs="+", choices=WIDTHS, default=WIDTHS, help="of the weights")
    add("--loads", nargs="+", choices=get_args(Load), default=["short", "turns"], help="in turn")
    add("--streams", nargs="+", type=positive, default=STREAMS, help="requests in flight")
    add("--long-streams", nargs="+", type=positive, default=[1, 8], help="the same, for long")
    add("--long-words", type=positive, default=LONG_PROMPT_WORDS, help="in a long prompt")
    add("--waves", type=positive, default=1, help="requests for each stream in a run")
    add("--runs", type=positive, default=3, help="the most runs of one load")
    add("--budget-s", type=float, default=25, help="a load is run again only within this time")
    add("--avx2", action="store_true", help="hold Headrace's kernels and the limit to AVX2")
    add("--vllm", type=Path, metavar="VENV", help="an environment with vLLM's CPU build")
    add("--llama-server", type=Path, metavar="PATH", help="the program")
    add("--gguf-dir", type=Path, metavar="DIR", help="holds MODEL-{bf16,q8_0,q4_0}.gguf")
    for name in SERVERS:
        add(f"--{name}-args", type=shlex.split, default=[], metavar="ARGS", help="more flags")
    add("--output", type=Path, default=Path("chat-benchmark.json"), help="for the raw results")
    add("--report", nargs="+", type=Path, metavar="JSON", help="only print these files' tables")
    return parser.parse_args()


def find_server(name: str, options: argparse.Namespace) -> Server:
    if "vllm" in name:
        if not options.vllm:
            raise BenchmarkError(f"{name} needs --vllm, or leave it out of --servers")
        kind = Vllm if name.startswith("vllm") else HeadraceOverVllm
        return kind(name, options.vllm.absolute(), "float32" if "fp32" in name else "bfloat16")
    if name.startswith("llama-server"):
        if not (options.llama_server and options.gguf_dir):
            raise BenchmarkError(
                f"{name} needs --llama-server and --gguf-dir, or leave it out of --servers"
            )
        if name in VARIANTS:
            return LlamaServer(name, options.llama_server.absolute(), options.gguf_dir, "off")
        return LlamaServer(name, options.llama_server.absolute(), options.gguf_dir, "auto")
    return Headrace(only_avx2=options.avx2)


def plan(options: argparse.Namespace) -> list[Visit]:
    servers = [find_server(name, options) for name in options.servers]
    # The servers are set up alike whichever stream counts are chosen, so runs can be compared.
    max_streams = max(*options.streams, *STREAMS)

    def flags(server: Server) -> list[str]:
        program = VARIANTS.get(server.name, server.name).replace("-", "_")
        return getattr(options, f"{program}_args")

    planned = [
        visit
        for model in map(fetch_model, options.models)
        for width in options.widths
        for server in servers
        if width in server.widths
        for visit in visits(
            server,
            Setup(model, width, max_streams),
            options.loads,
            max(options.long_streams),
            flags(server),
        )
    ]
    if not planned:
        raise BenchmarkError(f"none of these servers is measured in {' or '.join(options.widths)}")
    # A missing file should show now, not a quarter of an hour in.
    for visit in planned:
        visit.server.launch(visit.setup)
    return planned


def benchmark(options: argparse.Namespace) -> Results:
    planned = plan(options)
    effort = Effort(
        *(options.streams, options.waves, options.runs, options.budget_s),
        *(options.long_streams, options.long_words),
    )
    results = Results(measure_machine(options.avx2))
    results.save(options.output)

    def record(leg: Leg) -> None:
        if leg not in results.legs:
            results.legs.append(leg)
        results.save(options.output)

    failed = []
    for visit in planned:
        try:
            uvloop.run(measure(visit, effort, record))
        except Exception as error:
            # Whatever went wrong with one server, the others can still be measured.
            say(str(error) if isinstance(error, BenchmarkError) else traceback.format_exc())
            failed.append(str(visit))
        results.machine = results.machine.best_with(measure_machine(options.avx2))
        results.save(options.output)
    if failed:
        print(render(results))
        raise BenchmarkError(f"these failed: {'; '.join(failed)}")
    return results


def main() -> None:
    options = parse_options()
    print_outcome(
        lambda: render(load_results(options.report) if options.report else benchmark(options))
    )


if __name__ == "__main__":
    main()
