"""Shares one GPU's memory out among the workers that are to sit on it."""

from collections.abc import Sequence
from dataclasses import dataclass

from headrace.repository.placement.footprint import Footprint
from headrace.workers.hardware import Gpu
from headrace_engines.contract.sizing import GPU_MEMORY_UTILIZATION

# A worker's own CUDA context is in use before its engine compares what is free with its share.
_CONTEXT_BYTES = 1 << 30


@dataclass(frozen=True)
class Space:
    """A GPU, as the workers that are there already leave it."""

    gpu: Gpu
    free_bytes: int
    promised_bytes: int = 0
    """Of the free ones, to tensor models."""

    tenants: tuple[str, ...] = ()
    """The model of each LLM's worker."""

    def floor(self, footprint: Footprint) -> int:
        return self._span(footprint)[0]

    def holds(self, footprints: Sequence[Footprint]) -> bool:
        total = self.gpu.memory_bytes
        return not total or (
            sum(map(self.floor, footprints)) <= self.free_bytes
            and all(each.floor_bytes <= total * (each.utilization or 1) for each in footprints)
        )

    def share_out(self, footprints: Sequence[Footprint]) -> list[int]:
        """All get their floor, then what they should have, then equal parts of what is spare."""
        floors, leasts, mosts = zip(*map(self._span, footprints), strict=True)
        room = self.free_bytes - self.promised_bytes
        headroom = self.gpu.memory_bytes - int(self.gpu.memory_bytes * GPU_MEMORY_UTILIZATION)
        return _fill(_fill(floors, leasts, room - _CONTEXT_BYTES), mosts, room - headroom)

    def _span(self, footprint: Footprint) -> tuple[int, int, int]:
        total = self.gpu.memory_bytes
        most = total if footprint.most_bytes is None else footprint.most_bytes
        if footprint.utilization is None:
            return footprint.floor_bytes, footprint.least_bytes, most
        taken = min(int(total * footprint.utilization), most)
        return taken, taken, taken


def _fill(grants: Sequence[int], limits: Sequence[int], room: int) -> list[int]:
    """Raises the grants by equal amounts, each as far as its limit, until they sum to `room`."""
    raised, spare = list(grants), max(room - sum(grants), 0)
    order = sorted(range(len(grants)), key=lambda at: limits[at] - grants[at])
    for done, at in enumerate(order):
        step = max(min(limits[at] - grants[at], spare // (len(order) - done)), 0)
        raised[at] += step
        spare -= step
    return raised
