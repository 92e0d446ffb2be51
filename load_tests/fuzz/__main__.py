"""Fuzzes the parsers and a real server, and prints a table. It fails if anything is found."""

import argparse
import signal
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from load_tests.fuzz.parsers import INPUTS, fuzz_parser
from load_tests.fuzz.results import Result
from load_tests.terminal import positive, say

_ROUTES = "openapi"
_CASES, _CHANGES = 100, 100_000


def _results(names: list[str], share: float, seed: int, folder: Path) -> Iterator[Result]:
    for name in names:
        say(f"fuzzing {name}")
        if name != _ROUTES:
            yield fuzz_parser(name, folder / name, inputs=int(INPUTS[name] * share) or 1, seed=seed)
            continue
        from load_tests.fuzz.routes import fuzz_routes
        from tests.tiny_models import save_tiny_chat_model

        save_tiny_chat_model(checkpoint := folder / "tiny")
        cases, changes = int(_CASES * share) or 1, int(_CHANGES * share)
        yield from fuzz_routes(checkpoint, folder / name, cases=cases, changes=changes, seed=seed)


def main() -> None:
    names = [*INPUTS, _ROUTES]
    parser = argparse.ArgumentParser("python -m load_tests.fuzz", description=__doc__)
    parser.add_argument("--targets", nargs="+", choices=names, default=names)
    parser.add_argument("--share", type=float, default=1.0, help="of the usual number of inputs")
    parser.add_argument("--seed", type=positive, default=1)
    parser.add_argument("--keep", type=Path, help="a new folder, for corpora and unreached lines")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the server ends too
    options, findings = parser.parse_args(), []
    print("| Target | Inputs | Accepted | Seconds | Lines reached | Findings |\n|" + "---|" * 6)
    with tempfile.TemporaryDirectory(prefix="fuzz-") as scratch:
        folder = (options.keep or Path(scratch)).absolute()
        for each in _results(options.targets, options.share, options.seed, folder):
            lines = "" if each.coverage is None else f"{each.coverage:.0%}"
            cells = f"{each.inputs:,} | {each.accepted:,} | {each.seconds:.0f} | {lines}"
            print(f"| `{each.target}` | {cells} | {len(each.findings)} |", flush=True)
            findings += [f"\n{each.target}: {k}\n{v}\n" for k, v in each.findings.items()]
    sys.exit("".join(findings) or None)


if __name__ == "__main__":
    main()
