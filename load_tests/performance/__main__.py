"""python -m load_tests.performance: every comparison, with its tables and plots."""

import argparse
import os
import shlex
import shutil
from pathlib import Path

from load_tests.chat.model import SHORT_NAMES
from load_tests.chat.results import BenchmarkError
from load_tests.performance.blocks import blocks_of
from load_tests.performance.journal import Journal
from load_tests.performance.pages import DOCS, PAGES, write_pages
from load_tests.performance.steps import PARTS, choose_steps
from load_tests.terminal import positive, print_outcome


def parse_options(arguments: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m load_tests.performance",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    add("parts", nargs="*", default=PARTS, metavar="PART", help="or a step, such as tensors/tiny")
    add("--results", type=Path, default=Path("performance-results"), metavar="DIR", help="to keep")
    add("--report", action="store_true", help="measure nothing: write the pages from the results")
    add("--dry-run", action="store_true", help="only print each step's command")
    add("--quick", action="store_true", help="the smallest runs, written to DIR/quick alone")
    add("--avx2", action="store_true", help="hold Headrace's kernels and the limit to AVX2")
    add("--long-models", nargs="+", choices=list(SHORT_NAMES), default=["135M"], help="for long")
    add("--long-streams", nargs="+", type=positive, default=[1, 2], help="for long")
    add("--vllm", type=Path, metavar="VENV", help="an environment with vLLM's CPU build")
    add("--llama-server", type=Path, metavar="PATH", help="the program")
    add("--gguf-dir", type=Path, metavar="DIR", help="holds MODEL-{bf16,q8_0,q4_0}.gguf")
    triton = os.environ.get("TEST_TRITON")
    add("--triton", type=Path, default=triton, metavar="DIR", help="from .ci/install-triton")
    add("--vllm-router", type=Path, metavar="PATH", help="the program")
    for part in PARTS:
        add(f"--{part}-args", type=shlex.split, default=[], metavar="ARGS", help="more flags")
    return parser.parse_args(arguments)


def benchmark(options: argparse.Namespace) -> str:
    steps = [] if options.report else choose_steps(options)
    if options.dry_run:
        return "\n".join(f"{step.name}: python -m {shlex.join(step.arguments)}" for step in steps)
    folder = options.results / "quick" if options.quick else options.results
    journal = Journal(folder)
    if options.report and not journal.entries:
        raise BenchmarkError(f"{folder} has no results")
    # A quick run's figures mean nothing, so they go into copies of the pages.
    docs = folder if options.quick else DOCS
    for page in PAGES if options.quick else ():
        shutil.copy(DOCS / page, docs)
    try:
        failed = [step.name for step in steps if not journal.run(step).succeeded]
    finally:
        write_pages(docs, blocks_of(journal))
    if failed:
        raise BenchmarkError(f"these failed: {', '.join(failed)}. The other results are in {docs}")
    return f"The pages are in {docs}, and the raw results in {folder}."


if __name__ == "__main__":
    print_outcome(lambda: benchmark(parse_options()))
