"""Measurements by perf_analyzer.

It keeps a copy of every tensor that it sends or receives, and after each time window it copies them
all again, while the load goes on. With large tensors at a high rate it may never catch up. So such
a model is measured in single windows, and the load is stopped soon after each.
`--request-count` is no way out: it waits for ever if a request ends before it begins to count.
"""

import contextlib
import os
import re
import signal
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from load_tests.chat.process import ServerProcess
from load_tests.chat.results import BenchmarkError
from load_tests.tensors.models import Model
from load_tests.tensors.results import Figures, Load, Protocol
from load_tests.tensors.servers import KEY_HEADER, address, rows_and_batches

# A window lasts a fifth longer than it is asked to.
WINDOW_PER_INTERVAL = 1.2
LONGEST_SINGLE_WINDOW_S = 3
# Room for its start, so that the load lasts beyond the end of a single window.
OVERRUN_S = 1.2
WARM_UP_S = 0.5
PATIENCE_S = 60
# Now and then it is so slow to start that it has been stopped before its window holds a request.
EMPTY_WINDOW = "No valid requests recorded"
TRIES = 3

# Its heap grows in huge pages, or it would spend more on page faults than a server on the request.
MALLOC_SETTINGS = ":".join(
    f"glibc.malloc.{setting}"
    for setting in ("hugetlb=1", "mmap_threshold=33554432", "top_pad=67108864")
)


@dataclass(frozen=True)
class PerfAnalyzer:
    program: Path
    server: ServerProcess
    model: Model

    def warm_up(self, protocol: Protocol) -> None:
        """Full batches make a server take the memory that it will keep."""
        load = Load(self.model.name, protocol, 2 * self.model.max_batch_size)
        self._run(load, WARM_UP_S, ["--max-trials", 1], stop_after_s=WARM_UP_S)

    def measure(self, load: Load, seconds: float) -> Figures:
        name = self.model.served_name(load.batching)
        method = self._single_windows if self.model.floods_client else self._three_windows
        rows_before, batches_before = rows_and_batches(self.server, name)
        requests_s, p50_us, p99_us = method(load, seconds)
        rows, batches = rows_and_batches(self.server, name)
        mean_batch = (rows - rows_before) / (batches - batches_before)
        return Figures(requests_s, p50_us / 1000, p99_us / 1000, mean_batch)

    def steady(self, load: Load, seconds: float) -> tuple[float, float]:
        """Requests/s and p50 in ms, of two windows after the one in which its clients start."""
        flags = ["-v", "--percentile", 50, "--stability-percentage", 100_000]
        output = self._run(load, seconds / 2, flags, stop_after_s=2 * seconds + PATIENCE_S)
        passes = [output.partition(f"Pass [{number}]")[2] for number in (2, 3)]
        rate, p50_us = (
            sum(_figure(each, label) for each in passes) / 2
            for label in ("throughput", "p50 latency")
        )
        return rate, p50_us / 1000

    def _three_windows(self, load: Load, seconds: float) -> list[float]:
        # A fixed time for every run, however steady its windows are.
        flags = ["--stability-percentage", 100_000]
        summary = self._run(load, seconds / 3, flags, stop_after_s=seconds + PATIENCE_S)
        return [_figure(summary, label) for label in ("Throughput", "p50 latency", "p99 latency")]

    def _single_windows(self, load: Load, seconds: float) -> list[float]:
        """Of one window it prints only the rate and one percentile, so there is a run for each."""
        window_s = min(seconds / 2, LONGEST_SINGLE_WINDOW_S)
        rates, latencies = [], []
        for percentile in (50, 99):
            flags = ["-v", "--max-trials", 1, "--percentile", percentile]
            for _ in range(TRIES):
                line = self._run(load, window_s, flags, stop_after_s=window_s + OVERRUN_S)
                if EMPTY_WINDOW not in line:
                    break
            rates.append(_figure(line, r"Pass \[1\] throughput"))
            latencies.append(_figure(line, f"p{percentile} latency"))
        return [sum(rates) / 2, *latencies]

    def _run(self, load: Load, window_s: float, flags: list[object], stop_after_s: float) -> str:
        # Its own random data is random bytes: NaNs, subnormals and token ids out of range.
        with tempfile.TemporaryDirectory() as inputs:
            for name, array in self.model.inputs.items():
                array.tofile(Path(inputs, name))
            arguments = [
                *("-m", self.model.served_name(load.batching), "--input-data", inputs),
                *("-i", load.protocol, "-u", address(self.server, load.protocol)),
                *(part for header in KEY_HEADER.items() for part in ("-H", ":".join(header))),
                *("--sync", "--concurrency-range", load.clients, *flags),
                *("--measurement-interval", round(1000 * window_s / WINDOW_PER_INTERVAL)),
            ]
            return _output([str(self.program), *map(str, arguments)], stop_after_s)


def _output(command: list[str], stop_after_s: float) -> str:
    """An interrupt makes it stop sending, and print what it has."""
    with subprocess.Popen(
        command,
        env=os.environ | {"GLIBC_TUNABLES": MALLOC_SETTINGS},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                return process.communicate(timeout=stop_after_s)[0]
            process.send_signal(signal.SIGINT)
            return process.communicate(timeout=PATIENCE_S)[0]
        except subprocess.TimeoutExpired:
            raise BenchmarkError(f"{' '.join(command)} never ended") from None
        finally:
            process.kill()


def _figure(output: str, label: str) -> float:
    """Its exit status says nothing: a single window always counts as a failure to settle."""
    match = re.search(rf" {label}: (\d[\d.e+]*)", output)
    if not match or "had error" in output:
        raise BenchmarkError(f"perf_analyzer failed:\n{output}")
    return float(match[1])
