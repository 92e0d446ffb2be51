"""python -m load_tests.scaling: what a unit of work costs at a usual size, and at ten times it."""

import argparse
import tempfile
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import NamedTuple

import msgspec
import uvloop

from load_tests.scaling import processes, requests
from load_tests.scaling.growth import FACTOR, Costs, Growth, render
from load_tests.terminal import positive, print_outcome, say


class Dimension(NamedTuple):
    title: str
    usual_size: int
    measure: Callable[[Path, int], Awaitable[Costs]]
    """Starts a server of its own, with its files in the empty folder."""


DIMENSIONS = {
    "prompt": Dimension("words in a prompt", 1000, requests.prompt_length),
    "answer": Dimension("tokens in an answer", 250, requests.answer_length),
    "batch": Dimension("streams in an engine", 32, requests.streams_in_engine),
    "streams": Dimension("open streams (simulated engine)", 500, requests.open_streams),
    "queue": Dimension("waiting tenants", 500, requests.queue_depth),
    "workers": Dimension("workers", 2, processes.workers),
    "models": Dimension("models", 4, processes.models),
    "repository": Dimension("models not loaded", 100, processes.reload),
}


async def growths_of(dimension: Dimension) -> list[Growth]:
    async def costs_at(size: int) -> Costs:
        say(f"{size:,} {dimension.title}")
        with tempfile.TemporaryDirectory() as folder:
            return await dimension.measure(Path(folder), size)

    title, size, _ = dimension
    usual, tenfold = await costs_at(size), await costs_at(FACTOR * size)
    return [Growth(title, size, cost, usual[cost], tenfold[cost]) for cost in usual]


def benchmark() -> str:
    parser = argparse.ArgumentParser(prog="python -m load_tests.scaling")
    add = parser.add_argument
    add("--dimensions", nargs="+", choices=DIMENSIONS, default=DIMENSIONS, help="default: all")
    add("--usual", type=positive, metavar="SIZE", help="in place of each dimension's own")
    add("--output", type=Path, metavar="JSON", help="for the raw results")
    options, growths = parser.parse_args(), []
    for dimension in map(DIMENSIONS.__getitem__, options.dimensions):
        size = options.usual or dimension.usual_size
        growths += uvloop.run(growths_of(dimension._replace(usual_size=size)))
    if options.output:
        options.output.write_bytes(msgspec.json.encode(growths))
    return render(growths)


if __name__ == "__main__":
    print_outcome(benchmark)
