"""`headrace bench` at work: progress on stderr, signals, and the report's three forms."""

import asyncio
import contextlib
import gc
import json
import math
import os
import shutil
import signal
import sys
import time
from pathlib import Path

import msgspec
import uvloop

from headrace.bench.experiment import Stage
from headrace.bench.page import as_html
from headrace.bench.plan import Plan
from headrace.bench.report import Report
from headrace.bench.run import Run
from headrace.bench.tables import as_text, number
from headrace.cli.bench_flags import BenchFlags
from headrace.cli.bench_plan import plan_of
from headrace.cli.terminal_text import printable
from headrace.core.errors import OperatorError

_STDOUT = Path("-")
_BAR_CELLS = 20


def run_bench(flags: BenchFlags) -> int:
    """Gives the exit status."""
    plan, signals = plan_of(flags), list[int]()
    for path in (flags.json_file, flags.html_file):
        _check_writable(path)
    # The collector then has nothing old to walk through in the middle of a run.
    gc.freeze()
    try:
        report, runs = uvloop.run(_carry_out(plan, signals))
    except asyncio.CancelledError:
        return 128 + signals[0]
    # In ASCII, as a terminal would obey the 8-bit controls in a server's words.
    document = json.dumps(msgspec.json.decode(msgspec.json.encode(report)), indent=2)
    if flags.json_file and flags.json_file != _STDOUT:
        flags.json_file.write_text(document + "\n", "utf-8")
    if flags.html_file:
        flags.html_file.write_text(as_html(report, runs), "utf-8")
    print(document if flags.json_file == _STDOUT else printable(as_text(report)))
    return 128 + signals[0] if signals else 0 if report.has_passed else 1


async def _carry_out(plan: Plan, signals: list[int]) -> tuple[Report, list[list[Run]]]:
    work, progress = asyncio.create_task(plan.carry_out()), _Progress()
    plan.experiment.announce = progress.begin

    def interrupt(ending: int) -> None:
        signals.append(ending)
        work.cancel()

    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(ending, interrupt, ending)
    while not work.done():
        await asyncio.wait([work], timeout=progress.interval_s)
        progress.show()
    progress.clear()
    return work.result()


class _Progress:
    """One line that is redrawn on a terminal. Elsewhere, a line at each start and now and then."""

    def __init__(self) -> None:
        self._is_terminal = sys.stderr.isatty()
        self.interval_s = 0.25 if self._is_terminal else 10
        self._stage: Stage | None = None

    def begin(self, stage: Stage) -> None:
        self._stage = stage
        self._write(stage.title)

    def show(self) -> None:
        if (stage := self._stage) is None or stage.run.wall_s:
            return
        run, passed_s = stage.run, time.perf_counter() - stage.run.began_at
        share = min(1, max(passed_s / stage.duration_s, run.ended / (stage.sessions or math.inf)))
        bar = ("#" * int(share * _BAR_CELLS)).ljust(_BAR_CELLS, ".")
        done = f"{len(run.replies):,} done ({number(len(run.replies) / passed_s)}/s)"
        failed = f", {len(run.failures):,} failed" if run.failures else ""
        self._write(f"[{bar}] {passed_s:.0f} s, {done}{failed}: {stage.title}")

    def clear(self) -> None:
        if self._is_terminal:
            self._write("")

    def _write(self, line: str) -> None:
        if self._is_terminal:
            line = f"\x1b[K{line[: shutil.get_terminal_size().columns - 1]}"
        # A terminal that has gone must not end a sweep before it has put the model back.
        with contextlib.suppress(OSError):
            print(line, end="\r" if self._is_terminal else "\n", file=sys.stderr, flush=True)


def _check_writable(path: Path | None) -> None:
    """Now, and not after minutes of measuring."""
    if path is None or path == _STDOUT:
        return
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise OperatorError(f"cannot write {path}: it must be a file in a folder that is writable")
