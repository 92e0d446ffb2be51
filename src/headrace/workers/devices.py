"""The cores, memory and GPUs that the server may give to its workers."""

import dataclasses
import functools
import os
from collections import defaultdict
from pathlib import Path

import psutil

from headrace.workers.hardware import Core, Machine
from headrace.workers.nvml import VisibleGpus
from headrace_engines.contract.machine import available_memory_bytes, core_of

_visible_gpus = functools.cache(VisibleGpus)


def this_machine() -> Machine:
    """With the memory that is free now."""
    gpus = _visible_gpus()
    cpus = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set()
    nodes = cores_by_node(Path("/sys/devices/system/cpu"), frozenset(cpus))
    return Machine(nodes, available_memory_bytes(), gpus.now(), gpus.links)


def this_machine_when_idle() -> Machine:
    machine = this_machine()
    gpus = tuple(dataclasses.replace(gpu, used_bytes=0) for gpu in machine.gpus)
    return dataclasses.replace(machine, memory_bytes=psutil.virtual_memory().total, gpus=gpus)


def gpu_count() -> int:
    return len(_visible_gpus().now())


def cuda_view(gpu: int) -> tuple[dict[str, str], int]:
    """The variables under which a process numbers the GPUs as we do, and its number for `gpu`."""
    gpus = _visible_gpus().now()
    if not gpus:
        return {}, gpu
    if any(each.is_mig for each in gpus):
        # A process can have only one MIG instance.
        gpus, gpu = gpus[gpu : gpu + 1], 0
    return {"CUDA_VISIBLE_DEVICES": ",".join(each.uuid for each in gpus)}, gpu


@functools.cache
def cores_by_node(folder: Path, cpus: frozenset[int]) -> dict[int, tuple[Core, ...]]:
    nodes: dict[int, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for cpu in sorted(cpus):
        core = core_of(cpu, folder)
        links = (folder / f"cpu{cpu}").glob("node[0-9]*")
        nodes[next((int(link.name[4:]) for link in links), 0)][core].append(cpu)
    return {node: tuple(map(tuple, cores.values())) for node, cores in sorted(nodes.items())}
