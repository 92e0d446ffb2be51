"""What the server holds: counts that must come back to where they began, and memory."""

import asyncio
import re
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil

from load_tests.soak.server import Server

MOST_GROWTH = 0.05

_GAUGES = {
    "KV blocks in use": "headrace_kv_cache_used_blocks",
    "LLM requests running": "headrace_running_requests",
    "LLM requests queued": "headrace_queue_length",
    "tensor requests queued": "nv_inference_pending_request_count",
}
_PROCESSES = "child processes"
_MEASURES = ("resident", "anonymous and shared")

Census = dict[str, int]


async def take_census(server: Server, lasting: Mapping[str, psutil.Process]) -> Census:
    census = await server.probe()
    census[_PROCESSES] = len(server.process.children(recursive=True))
    census |= {f"descriptors of {name}": each.num_fds() for name, each in lasting.items()}
    census |= {name: await server.metric(gauge) for name, gauge in _GAUGES.items()}
    # For the server to close those connections, before any next census.
    await asyncio.sleep(0.2)
    return census


def leaks(before: Census, after: Census) -> list[str]:
    return [
        f"{name} went from {count} to {after[name]}"
        for name, count in before.items()
        if after[name] > count or (name == _PROCESSES and after[name] < count)
    ]


class Size(NamedTuple):
    """Of a process, in bytes."""

    resident: float
    anonymous: float
    """With shared memory and what is swapped out: all that no file on a disk stands behind. The
    system may take files' pages back at any time, so the resident size can fall as this grows."""


def size_of(pid: int) -> Size:
    status = Path(f"/proc/{pid}/status").read_text()
    held = {name: int(kib) << 10 for name, kib in re.findall(r"(\w+):\s+(\d+) kB", status)}
    return Size(held["VmRSS"], held["RssAnon"] + held["RssShmem"] + held["VmSwap"])


class Growth(NamedTuple):
    measure: str
    process: str
    warm_bytes: float
    last_bytes: float
    ratio: float
    """By either measure, to the resident size after warm-up."""


class Memory:
    """A figure is the median of a stretch, as requests come and go."""

    def __init__(self) -> None:
        self.samples: dict[str, list[Size]] = defaultdict(list)

    async def watch(self, processes: Mapping[str, psutil.Process], until_s: float) -> None:
        while time.monotonic() < until_s:
            for name, process in processes.items():
                self.samples[name].append(size_of(process.pid))
            await asyncio.sleep(1)

    def growths(self) -> Iterator[Growth]:
        for name, samples in self.samples.items():
            warm, last = _warm_and_last(samples)
            for measure, before, after in zip(_MEASURES, warm, last, strict=True):
                yield Growth(measure, name, before, after, (after - before) / warm.resident)

    def faults(self) -> list[str]:
        return [
            f"the {each.measure} memory of {each.process} grew by {each.ratio:.1%} "
            "of its resident size"
            for each in self.growths()
            if each.ratio >= MOST_GROWTH
        ]


def _warm_and_last(samples: Sequence[Size]) -> tuple[Size, Size]:
    """Of thirty minutes, these are the third to the fifth, and the last three."""
    stretch = max(1, len(samples) // 10)
    warm_at = max(stretch, len(samples) // 6)
    return _median(samples[warm_at - stretch : warm_at]), _median(samples[-stretch:])


def _median(samples: Sequence[Size]) -> Size:
    return Size(*map(median, zip(*samples, strict=True)))
