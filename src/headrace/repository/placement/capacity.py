"""The KV cache that each placed worker will have."""

import dataclasses
from collections.abc import Sequence

from headrace.repository.placement.place import Placement
from headrace.workers.hardware import Machine
from headrace_engines.contract.launch import StartError
from headrace_engines.contract.sizing import Room, Sizes, cpu_room, gpu_room, plan_sizes

_ANY_NUMBER_OF_STREAMS = 1 << 30


def cache_sizes(
    machine: Machine, models: Sequence[Sequence[Placement]]
) -> list[list[Sizes | None]]:
    """Of LLMs, in the order in which they load. None where it cannot be told."""
    available, sizes = machine.memory_bytes, []
    for placements in models:
        share = 1 / len(models)
        rooms = [_room(machine, each, available // len(placements), share) for each in placements]
        sizes.append(list(map(_sizes, placements, rooms)))
        # A cache takes its pages only as it fills, so the next model finds only the weights gone.
        available -= sum(
            demand.weight_bytes * each.need.ranks
            for each in placements
            if not each.gpus and (demand := each.need.footprint.demand)
        )
    return sizes


def _room(machine: Machine, placement: Placement, available: int, share: float) -> Room | None:
    if not placement.gpus:
        return cpu_room(available, share, placement.need.ranks)
    total = min(machine.gpus[gpu].memory_bytes for gpu in placement.gpus)
    return gpu_room(total, placement.utilization) if total else None


def _sizes(placement: Placement, room: Room | None) -> Sizes | None:
    footprint = placement.need.footprint
    if room is None or (demand := footprint.demand) is None or not demand.block_bytes:
        return None
    if placement.gpus and not footprint.is_exact:
        # The other engines fill their share, however few streams they run.
        demand = dataclasses.replace(demand, max_num_seqs=_ANY_NUMBER_OF_STREAMS)
    try:
        return plan_sizes(demand, room)
    except StartError:
        return None
