"""What the server holds: counts that must come back to where they began, and memory."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import median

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


class Memory:
    """Resident bytes. A figure is the median of a stretch, as requests come and go."""

    def __init__(self) -> None:
        self.samples: dict[str, list[int]] = defaultdict(list)

    async def watch(self, processes: Mapping[str, psutil.Process], until_s: float) -> None:
        while time.monotonic() < until_s:
            for name, process in processes.items():
                self.samples[name].append(process.memory_info().rss)
            await asyncio.sleep(1)

    def figures(self) -> dict[str, tuple[float, float]]:
        return {name: _warm_and_last(each) for name, each in self.samples.items()}

    def faults(self) -> list[str]:
        return [
            f"the memory of {name} grew by {last / warm - 1:.1%}"
            for name, (warm, last) in self.figures().items()
            if last >= warm * (1 + MOST_GROWTH)
        ]


def _warm_and_last(samples: Sequence[int]) -> tuple[float, float]:
    """Of thirty minutes, these are the third to the fifth, and the last three."""
    stretch = max(1, len(samples) // 10)
    warm_at = max(stretch, len(samples) // 6)
    return median(samples[warm_at - stretch : warm_at]), median(samples[-stretch:])
