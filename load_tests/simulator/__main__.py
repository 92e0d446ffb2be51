"""python -m load_tests.simulator: replays a trace on simulated fleets, and prints the table."""

import argparse
import gc
import math
import sys
from pathlib import Path

import msgspec

from headrace.core.errors import OperatorError
from headrace.fleet.settings import ROUTERS
from headrace_engines.contract.launch import StartError
from headrace_engines.embedded.native import NotTunedError
from load_tests.chat.model import fetch_model
from load_tests.chat.results import BenchmarkError
from load_tests.simulator import calibration, report
from load_tests.simulator.experiment import Figures, Setup, simulate
from load_tests.simulator.plot import plot
from load_tests.simulator.step_cost import STORED_FIT, Fit
from load_tests.simulator.trace import read_trace
from load_tests.simulator.worker import Capacity


def count(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise ValueError(text)
    return float(text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m load_tests.simulator")
    commands = parser.add_subparsers(required=True)
    parsers = {}
    for command in (run, show, fit, check):
        parsers[command] = commands.add_parser(
            command.__name__,
            help=command.__doc__,
            formatter_class=argparse.ArgumentDefaultsHelpFormatter,
        )
        parsers[command].set_defaults(command=command)

    for add in (parsers[run].add_argument, parsers[check].add_argument):
        add("--trace", type=Path, required=True, help="in Mooncake's format, gzipped or not")
        add("--offered-load", type=positive, default=Setup.offered_load, help="with no cache")
        add("--blocks", type=count, default=Capacity.blocks, help="of each worker's KV cache")
        add("--step-tokens", type=count, default=Capacity.step_tokens, help="the most in a step")
    for add in (parsers[fit].add_argument, parsers[check].add_argument):
        add("--model", default="135M", help="135M, 360M, a hub name or a folder")
    for command in (run, fit, check):
        parsers[command].add_argument("--cost", type=Path, default=STORED_FIT, help="the fit")

    add = parsers[run].add_argument
    add("--workers", nargs="+", type=count, default=[8, 32, 128, 512], help="fleet sizes")
    add("--routers", nargs="+", choices=list(ROUTERS), default=list(ROUTERS), help="in turn")
    add("--workers-per-copy", type=count, default=Setup.workers_per_copy, help="of the trace")
    add("--stream-cost-tokens", type=count, default=Setup.stream_cost_tokens, help="to a router")
    add("--output", type=Path, default=Path("simulation.json"), help="for the figures")
    parsers[show].add_argument("results", nargs="+", type=Path, help="outputs of run")
    parsers[show].add_argument("--plot", type=Path, metavar="SVG", help="draw them too")
    parsers[fit].add_argument("--seconds", type=positive, default=36, help="of real steps")
    parsers[check].add_argument("--requests", type=count, default=30, help="from the start")
    return parser.parse_args()


def run(options: argparse.Namespace) -> None:
    """Replay a trace with each router on each size of fleet."""
    trace = read_trace(options.trace)
    setup = Setup(
        _read_fit(options.cost).cost,
        Capacity(options.blocks, options.step_tokens),
        options.offered_load,
        options.workers_per_copy,
        options.stream_cost_tokens,
    )
    results = []
    print(report.HEADING)
    # A replay keeps nearly all that it makes, so the collector would only walk it again and again.
    gc.disable()
    for workers in options.workers:
        for router in options.routers:
            results.append(simulate(trace, workers, router, setup))
            print(report.row(results[-1]), flush=True)
            options.output.write_bytes(msgspec.json.encode(results))
            gc.collect()


def show(options: argparse.Namespace) -> None:
    """Print earlier results as one table, and plot them."""
    latest = {
        (figures.workers, figures.router): figures
        for path in options.results
        for figures in msgspec.json.decode(path.read_bytes(), type=list[Figures])
    }
    results = [latest[key] for key in sorted(latest)]
    print(report.HEADING, *map(report.row, results), sep="\n")
    if options.plot:
        options.plot.write_text(plot(results))


def fit(options: argparse.Namespace) -> None:
    """Time real steps on this machine, and store the step cost that fits them."""
    fitted = calibration.fit(fetch_model(options.model), options.seconds)
    options.cost.write_bytes(msgspec.json.format(msgspec.json.encode(fitted)) + b"\n")
    print(report.step_errors(fitted.held_out))


def check(options: argparse.Namespace) -> None:
    """Replay the start of a trace on one worker, with the real model and with the step cost."""
    trace = read_trace(options.trace)[: options.requests]
    capacity = Capacity(options.blocks, options.step_tokens)
    setup = Setup(_read_fit(options.cost).cost, capacity, options.offered_load)
    figures, errors = calibration.check(fetch_model(options.model), trace, setup)
    print(report.comparison(figures.items()), report.step_errors(errors), sep="\n\n")


def _read_fit(path: Path) -> Fit:
    return msgspec.json.decode(path.read_bytes(), type=Fit)


def main() -> None:
    options = parse_options()
    try:
        options.command(options)
    except (OperatorError, BenchmarkError, StartError, NotTunedError, OSError) as error:
        sys.exit(f"error: {error}")
    except msgspec.DecodeError as error:
        sys.exit(f"error: not a file that the simulator wrote: {error}")
    except KeyboardInterrupt:
        sys.exit("interrupted")


if __name__ == "__main__":
    main()
