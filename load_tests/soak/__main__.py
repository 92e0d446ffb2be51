"""python -m load_tests.soak: exits with 1 if the server broke a promise."""

import argparse
import contextlib
import tempfile
from pathlib import Path

import uvloop

from load_tests.chat.results import BenchmarkError
from load_tests.soak.report import render
from load_tests.soak.run import Plan, soak
from load_tests.terminal import positive, print_outcome


def main() -> str:
    parser = argparse.ArgumentParser(prog="python -m load_tests.soak", description=__doc__)
    parser.add_argument("--minutes", type=positive, default=30)
    parser.add_argument("--rate", type=positive, default=30, help="visits a second")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--keep", type=Path, help="a new folder for the models and the server's log"
    )
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        if options.keep:
            options.keep.mkdir()
        folder = Path(options.keep or stack.enter_context(tempfile.TemporaryDirectory())).resolve()
        found = uvloop.run(soak(folder, Plan(60 * options.minutes, options.rate, 2, options.seed)))
    print(render(found), end="\n\n")
    if faults := found.faults(with_memory=True):
        raise BenchmarkError("\n  ".join(["promises were broken:", *faults]))
    return "Every promise held."


if __name__ == "__main__":
    print_outcome(main)
