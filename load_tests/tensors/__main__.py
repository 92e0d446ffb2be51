"""python -m load_tests.tensors: measures Headrace and Triton in turn, and prints the tables."""

import argparse
import os
import shlex
from pathlib import Path

import msgspec

from load_tests.tensors.measure import CLIENTS, RUNS, SECONDS, SERVERS, compare
from load_tests.tensors.models import MODELS
from load_tests.tensors.report import PROTOCOLS, render
from load_tests.tensors.results import Run
from load_tests.terminal import positive, print_outcome


def seconds(text: str) -> float:
    if not 0.1 <= float(text) <= 3600:
        raise ValueError(text)
    return float(text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m load_tests.tensors", formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    installed = os.environ.get("TEST_TRITON")
    add("--triton", type=Path, default=installed, metavar="DIR", help="from .ci/install-triton")
    add("--servers", nargs="+", choices=SERVERS, default=SERVERS, help="in turn")
    add("--models", nargs="+", choices=list(MODELS), default=list(MODELS), help="in turn")
    add("--protocols", nargs="+", choices=list(PROTOCOLS), default=list(PROTOCOLS), help="in turn")
    add("--clients", nargs="+", type=positive, default=CLIENTS, help="requests in flight")
    add("--seconds", type=seconds, default=SECONDS, help="the length of a run")
    add("--runs", type=positive, default=RUNS, help="of each load on each server")
    add("--no-unbatched", action="store_true", help="leave out the runs with batching off")
    for name in SERVERS:
        add(f"--{name}-args", type=shlex.split, default=[], metavar="ARGS", help="more flags")
    add("--output", type=Path, metavar="JSON", help="for every run's figures")
    return parser.parse_args()


def benchmark(options: argparse.Namespace) -> str:
    runs: list[Run] = []
    for run in compare(
        options.triton,
        models=options.models,
        protocols=options.protocols,
        clients=options.clients,
        seconds=options.seconds,
        runs=options.runs,
        unbatched=not options.no_unbatched,
        servers={name: getattr(options, f"{name}_args") for name in options.servers},
    ):
        runs.append(run)
        if options.output:
            options.output.write_bytes(msgspec.json.encode(runs))
    return render(runs)


def main() -> None:
    options = parse_options()
    print_outcome(lambda: benchmark(options))


if __name__ == "__main__":
    main()
