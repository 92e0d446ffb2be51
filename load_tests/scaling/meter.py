"""The CPU time and the memory that a server's processes spend on a load."""

import asyncio
import ctypes
import re
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import psutil

from load_tests.chat.process import ServerProcess
from load_tests.chat.results import BenchmarkError

ROUNDS = 3
# Allocators take and keep memory in pieces of about this size, so a smaller rise tells nothing.
LEAST_RISE_BYTES = 1 << 20
_SAMPLE_S = 0.01
# The kernel may take a file's pages back at any time, so those are left out.
_HELD = re.compile(r"^Rss(?:Anon|Shmem):\s*(\d+) kB", re.MULTILINE)


class Meter:
    def __init__(self, pids: Sequence[int]) -> None:
        self._pids = pids

    @classmethod
    def of_server(cls, server: ServerProcess) -> "Meter":
        return cls([server.pid])

    @classmethod
    def of_workers(cls, server: ServerProcess) -> "Meter":
        return cls([each.pid for each in psutil.Process(server.pid).children(recursive=True)])

    def cpu_s(self) -> float:
        return sum(time.clock_gettime(_cpu_clock(pid)) for pid in self._pids)

    def held_bytes(self) -> int:
        texts = (Path(f"/proc/{pid}/status").read_text() for pid in self._pids)
        return 1024 * sum(int(kib) for text in texts for kib in _HELD.findall(text))


@dataclass(frozen=True)
class Spent:
    cpu_s: list[float]
    """In each round."""

    rise_bytes: int
    """The first round's peak, over what was held before it. Later rounds use that memory again."""

    def cpu_us(self, units: float) -> list[float]:
        return [1e6 * each / units for each in self.cpu_s]

    def bytes_for(self, units: float) -> list[float]:
        return [self.rise_bytes / units]


async def spend(
    load: Callable[[], Awaitable[object]], *meters: Meter, rounds: int = ROUNDS
) -> list[Spent]:
    """Runs the load round after round, and gives what each meter saw."""
    idle = [meter.held_bytes() for meter in meters]
    peaks = list(idle)

    def sample() -> None:
        peaks[:] = map(max, peaks, (meter.held_bytes() for meter in meters))

    readings = [[meter.cpu_s() for meter in meters]]
    for number in range(rounds):
        work = asyncio.ensure_future(load())
        while number == 0 and not work.done():
            await asyncio.wait([work], timeout=_SAMPLE_S)
            sample()
        await work
        readings.append([meter.cpu_s() for meter in meters])
    return [
        Spent([b - a for a, b in pairwise(clock)], max(peak - before, LEAST_RISE_BYTES))
        for clock, peak, before in zip(zip(*readings, strict=True), peaks, idle, strict=True)
    ]


def _cpu_clock(pid: int) -> int:
    """It counts nanoseconds, where the times in /proc are in hundredths of a second."""
    clock = ctypes.c_int()
    if ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise BenchmarkError(f"process {pid} has ended")
    return clock.value
