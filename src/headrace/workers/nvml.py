"""The GPUs that CUDA would show this process, as NVML describes them."""

import contextlib
import dataclasses
import itertools
import logging
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pynvml

from headrace.workers.hardware import Gpu, Link

log = logging.getLogger(__name__)

_VISIBLE = "CUDA_VISIBLE_DEVICES"
_NODE_WORDS = 16
_ORDER_TIMEOUT_S = 60
_LINKS = {
    pynvml.NVML_TOPOLOGY_INTERNAL: Link.PCIE_SWITCH,
    pynvml.NVML_TOPOLOGY_SINGLE: Link.PCIE_SWITCH,
    pynvml.NVML_TOPOLOGY_MULTIPLE: Link.PCIE_SWITCH,
    pynvml.NVML_TOPOLOGY_SYSTEM: Link.ACROSS_NODES,
}


@dataclasses.dataclass(frozen=True)
class _Device:
    gpu: Gpu
    handle: Any = None
    parts: tuple["_Device", ...] | None = None
    """Its MIG instances. None if MIG is off."""

    @property
    def usable(self) -> tuple["_Device", ...]:
        return (self,) if self.parts is None else self.parts


class VisibleGpus:
    def __init__(self) -> None:
        self._devices = _visible(_in_cuda_order(_boards()), os.environ.get(_VISIBLE))
        pairs = itertools.combinations(enumerate(self._devices), 2)
        self.links = {
            frozenset((at, other_at)): link
            for (at, one), (other_at, other) in pairs
            if (link := _link(one, other)) is not None
        }

    def now(self) -> tuple[Gpu, ...]:
        return tuple(map(_with_memory, self._devices))


def _boards() -> list[_Device]:
    """In NVML's order, which is that of the PCI bus."""
    try:
        pynvml.nvmlInit()
        count = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError:
        # A container may be given the devices and CUDA, but not NVML.
        return [_Device(Gpu(str(at))) for at, _ in enumerate(Path("/dev").glob("nvidia[0-9]*"))]
    boards = []
    for index in range(count):
        # NVML counts those that this process may not use too. CUDA does not.
        with contextlib.suppress(pynvml.NVMLError):
            handle = pynvml.nvmlDeviceGetHandleByIndex(index)
            node = _node(handle)
            boards.append(_Device(_gpu(handle, node), handle, _mig_instances(handle, node)))
    return boards


def _gpu(handle: Any, node: int | None, *, is_mig: bool = False) -> Gpu:
    uuid, name = pynvml.nvmlDeviceGetUUID(handle), pynvml.nvmlDeviceGetName(handle)
    return Gpu(uuid, name, node=node, is_mig=is_mig)


def _node(handle: Any) -> int | None:
    with contextlib.suppress(pynvml.NVMLError):
        scope = pynvml.NVML_AFFINITY_SCOPE_NODE
        words = pynvml.nvmlDeviceGetMemoryAffinity(handle, _NODE_WORDS, scope)
        nodes = sum(word << 64 * at for at, word in enumerate(words))
        if nodes.bit_count() == 1:
            return int(nodes.bit_length() - 1)
    return None


def _mig_instances(handle: Any, node: int | None) -> tuple[_Device, ...] | None:
    try:
        if pynvml.nvmlDeviceGetMigMode(handle)[0] != pynvml.NVML_DEVICE_MIG_ENABLE:
            return None
    except pynvml.NVMLError:
        return None
    instances = []
    for slot in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(handle)):
        with contextlib.suppress(pynvml.NVMLError):  # an empty slot
            part = pynvml.nvmlDeviceGetMigDeviceHandleByIndex(handle, slot)
            instances.append(_Device(_gpu(part, node, is_mig=True), part))
    return tuple(instances)


def _in_cuda_order(boards: list[_Device]) -> list[_Device]:
    """CUDA puts the fastest first, by a rule of its own, so unlike boards need its word."""
    is_alike = len({board.gpu.name for board in boards}) < 2
    if is_alike or os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID":
        return boards
    try:
        order = subprocess.run(
            [sys.executable, "-I", str(Path(__file__).with_name("cuda_order.py"))],
            env={name: value for name, value in os.environ.items() if name != _VISIBLE},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=_ORDER_TIMEOUT_S,
            check=True,
        ).stdout.split()
    except (OSError, subprocess.SubprocessError):
        log.warning("CUDA does not tell its order of the GPUs, so they count by PCI address")
        return boards
    places = {uuid: at for at, uuid in enumerate(order)}
    return sorted(boards, key=lambda board: places.get(board.gpu.uuid, len(order)))


def _visible(boards: Sequence[_Device], named: str | None) -> list[_Device]:
    """As in CUDA, the list ends before an entry that names none, and a repeat voids it."""
    if named is None:
        return [device for board in boards for device in board.usable]
    devices = [*boards, *(part for board in boards for part in board.parts or ())]
    chosen: list[_Device] = []
    for entry in map(str.strip, named.split(",")):
        if entry.startswith(("GPU-", "MIG-")):
            found = [device for device in devices if device.gpu.uuid.startswith(entry)]
        else:
            found = [board for at, board in enumerate(boards) if str(at) == entry]
        if len(found) != 1:
            break
        chosen += found[0].usable
    return chosen if len({device.gpu.uuid for device in chosen}) == len(chosen) else []


def _link(one: _Device, other: _Device) -> Link | None:
    if one.handle is None or one.gpu.is_mig or other.gpu.is_mig:
        return None
    with contextlib.suppress(pynvml.NVMLError):
        # This sees through an NVSwitch, which the list of a GPU's own links does not.
        over = pynvml.NVML_P2P_CAPS_INDEX_NVLINK
        status = pynvml.nvmlDeviceGetP2PStatus(one.handle, other.handle, over)
        if status == pynvml.NVML_P2P_STATUS_OK:
            return Link.NVLINK
    with contextlib.suppress(pynvml.NVMLError):
        level = pynvml.nvmlDeviceGetTopologyCommonAncestor(one.handle, other.handle)
        return _LINKS.get(level, Link.PCIE)
    return None


def _with_memory(device: _Device) -> Gpu:
    with contextlib.suppress(pynvml.NVMLError):
        memory = pynvml.nvmlDeviceGetMemoryInfo(device.handle, pynvml.nvmlMemory_v2)
        # CUDA, and so an engine, does not count what the driver reserves.
        total = memory.total - memory.reserved
        return dataclasses.replace(device.gpu, memory_bytes=total, used_bytes=total - memory.free)
    return device.gpu
