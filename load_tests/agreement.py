"""python -m load_tests.agreement: `headrace bench` beside aiperf and perf_analyzer.

The two clients take turns on one server. They have half of the cores and the server the other half,
or else each client would slow the server by its own amount.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any, TypeVar

import uvloop

from load_tests.chat.local import HOST
from load_tests.chat.machine import allowed_cores
from load_tests.chat.model import fetch_model
from load_tests.chat.process import ServerProcess, spawn
from load_tests.chat.results import BenchmarkError
from load_tests.chat.servers import NO_TELEMETRY, Headrace, Setup, headrace_serve
from load_tests.fleet.simulated_servers import stand_in_interpreter
from load_tests.fleet.tables import table, verdict
from load_tests.tensors.models import MODELS
from load_tests.tensors.perf_analyzer import PerfAnalyzer
from load_tests.tensors.results import Load
from load_tests.tensors.servers import address, headrace
from load_tests.terminal import positive, print_outcome, say

GOAL = 0.05
STREAMS, INPUT_TOKENS, OUTPUT_TOKENS = 4, 64, 48
SIMULATED_STEP_S, SIMULATED_PREFILL_STEPS = 0.02, 15
SLEEP = replace(MODELS["tiny"], name="sleep", max_batch_size=16, source="sleep.py")
TENSOR_LOADS = {"sleep": (SLEEP, 64), "minilm": (MODELS["minilm"], 4), "tiny": (MODELS["tiny"], 8)}
CHAT_LOADS = ("simulated", "smollm2")

_T = TypeVar("_T")

Figures = dict[str, float]
Client = Callable[[int], Figures]
"""Measures one round."""


def compare(load: str, ours: Client, theirs: Client, rounds: int) -> Iterator[list[str]]:
    pairs = []
    for number in range(rounds):
        found = {each: each(number) for each in ((theirs, ours) if number % 2 else (ours, theirs))}
        pairs.append((found[ours], found[theirs]))
        say(f"{load}, round {number + 1}: {pairs[-1]}")
    for figure in pairs[0][0]:
        # The machine's drift cancels out of a pair's ratio, but not out of a ratio of medians.
        differences = [one[figure] / other[figure] - 1 for one, other in pairs]
        yield [
            *(load, figure),
            *(f"{median(pair[side][figure] for pair in pairs):,.2f}" for side in (0, 1)),
            f"{median(differences):+.1%} ({min(differences):+.1%} to {max(differences):+.1%})",
            verdict(f"{GOAL:.0%}", abs(median(differences)) <= GOAL),
        ]


@contextlib.contextmanager
def apart(server: contextlib.AbstractContextManager[_T]) -> Iterator[_T]:
    """Starts it on half of the cores. What is started within the block gets the rest."""
    cores = allowed_cores()
    if not (half := len(cores) // 2):
        raise BenchmarkError("the server and the clients need a core each")
    try:
        os.sched_setaffinity(0, cores[:half])
        with server as started:
            os.sched_setaffinity(0, cores[half:])
            yield started
    finally:
        os.sched_setaffinity(0, cores)


def output_of(*command: object, **variables: str) -> str:
    environment = os.environ | NO_TELEMETRY | variables
    done = subprocess.run(list(map(str, command)), env=environment, capture_output=True, text=True)
    if done.returncode:
        raise BenchmarkError(f"{command[0]} failed:\n{done.stdout[-3000:]}{done.stderr[-3000:]}")
    return done.stdout


def bench(url: str, *flags: object) -> dict[str, Any]:
    report = output_of(sys.executable, "-m", "headrace", "bench", url, *flags, "--json-file=-")
    return json.loads(report)["results"][0]["figures"]


def bench_chats(server: ServerProcess, requests: int, _: int) -> Figures:
    found = bench(
        f"{HOST}:{server.port}",
        *("--concurrency", STREAMS, "--requests", requests),
        *("--input-tokens", INPUT_TOKENS, "--output-tokens", OUTPUT_TOKENS),
    )
    return {
        "output tokens/s": found["output_tokens_per_s"],
        "first token, mean ms": found["ttft_ms"]["mean"],
        "between tokens, mean ms": found["itl_ms"]["mean"],
        "latency, p50 ms": found["latency_ms"]["p50"],
    }


def aiperf_chats(
    program: Path, server: ServerProcess, tokenizer: Path, requests: int, number: int
) -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        output_of(
            *(program, "profile", "--url", f"http://{HOST}:{server.port}", "--model", "chat"),
            *("--endpoint-type", "chat", "--streaming", "--use-server-token-count"),
            *("--tokenizer", tokenizer, "--random-seed", number),
            *("--concurrency", STREAMS, "--request-count", requests),
            *("--warmup-request-count", STREAMS, "--num-dataset-entries", requests + STREAMS),
            *("--isl", INPUT_TOKENS, "--osl", OUTPUT_TOKENS),
            *("--extra-inputs", "ignore_eos:true", "--extra-inputs", "temperature:0"),
            # By default it looks for GPU exporters on two other ports.
            *("--no-gpu-telemetry", "--no-server-metrics", "--zmq-ipc-path", folder),
            *("--ui", "none", "--workers-max", 1, "--record-processors", 1),
            *("--artifact-dir", folder),
            AIPERF_DATASET_MMAP_CACHE_ENABLED="false",
            # Offline, it takes even a folder for a name on the hub.
            HF_HUB_OFFLINE="",
        )
        found = json.loads(Path(folder, "profile_export_aiperf.json").read_text())
    return {
        "output tokens/s": found["output_token_throughput"]["avg"],
        "first token, mean ms": found["time_to_first_token"]["avg"],
        "between tokens, mean ms": found["inter_token_latency"]["avg"],
        "latency, p50 ms": found["request_latency"]["p50"],
    }


def chat_rows(program: Path, load: str, seconds: int, rounds: int) -> Iterator[list[str]]:
    setup = Setup(fetch_model("135M"), "bf16", STREAMS)
    # A wave takes a second or so. aiperf's clock includes its own start and end, so these are long.
    requests = 2 * STREAMS * seconds
    with tempfile.TemporaryDirectory() as folder:
        launch = Headrace().launch(setup)
        if load == "simulated":
            engine = stand_in_interpreter(Path(folder), SIMULATED_STEP_S, SIMULATED_PREFILL_STEPS)
            launch = headrace_serve(setup, ["--engine-python", f"embedded={engine}"])
        with apart(spawn(launch, ["--served-model-name", "chat"])) as server:
            uvloop.run(server.seconds_to_ready(launch.ready_path))
            theirs = partial(aiperf_chats, program, server, setup.model.folder, requests)
            yield from compare(load, partial(bench_chats, server, requests), theirs, rounds)


def bench_tensors(server: ServerProcess, load: Load, data: Path, seconds: int, _: int) -> Figures:
    found = bench(
        f"{load.protocol}://{address(server, load.protocol)}",
        *("--model", load.model, "--input-data", data, "--concurrency", load.clients),
        *("--duration-secs", seconds, "--warmup-secs", 0.5),
    )
    return {"requests/s": found["requests_per_s"], "latency, p50 ms": found["latency_ms"]["p50"]}


def perf_analyzer_tensors(client: PerfAnalyzer, load: Load, seconds: int, _: int) -> Figures:
    rate, p50_ms = client.steady(load, seconds)
    return {"requests/s": rate, "latency, p50 ms": p50_ms}


def tensor_rows(program: Path, name: str, seconds: int, rounds: int) -> Iterator[list[str]]:
    model, clients = TENSOR_LOADS[name]
    with tempfile.TemporaryDirectory() as folder:
        repository, data = Path(folder, "models"), Path(folder, "data.json")
        model.write(repository, batching=True, has_onnx_backend=True)
        data.write_text(json.dumps({"data": [{k: v.tolist() for k, v in model.inputs.items()}]}))
        with apart(headrace().serving(repository)) as server:
            peer = PerfAnalyzer(program, server, model)
            peer.warm_up("http")
            for load in (Load(name, "http", clients), Load(name, "grpc", clients)):
                ours = partial(bench_tensors, server, load, data, seconds)
                theirs = partial(perf_analyzer_tensors, peer, load, seconds)
                yield from compare(f"{name}, {load.protocol}", ours, theirs, rounds)


def benchmark(options: argparse.Namespace) -> str:
    def rows(program: Path | None, loads: Sequence[str], measure: Callable) -> list[list[str]]:
        chosen = [load for load in loads if program and load in options.loads]
        sizes = options.seconds, options.rounds
        return [row for load in chosen for row in measure(program.absolute(), load, *sizes)]

    by_peer = {
        "aiperf": rows(options.aiperf, CHAT_LOADS, chat_rows),
        "perf_analyzer": rows(options.perf_analyzer, list(TENSOR_LOADS), tensor_rows),
    }
    if not any(by_peer.values()):
        raise BenchmarkError("give --aiperf for the chat loads, or --perf-analyzer for the others")
    return "\n\n".join(
        table(
            ["load", "figure", "`headrace bench`", f"`{peer}`", "difference (range)", "goal"], own
        )
        for peer, own in by_peer.items()
        if own
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m load_tests.agreement",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add, loads = parser.add_argument, [*CHAT_LOADS, *TENSOR_LOADS]
    add("--aiperf", type=Path, metavar="PATH", help="the program")
    add("--perf-analyzer", type=Path, metavar="PATH", help="the program")
    add("--loads", nargs="+", choices=loads, default=loads, help="of those that its peer can send")
    add("--seconds", type=positive, default=3, help="of a run; chats take twice that")
    add("--rounds", type=positive, default=3, help="each with a run of either client")
    print_outcome(lambda: benchmark(parser.parse_args()))


if __name__ == "__main__":
    main()
