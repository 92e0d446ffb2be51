"""A machine as placement sees it, whether it was found or described."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum

Core = tuple[int, ...]
"""The logical CPUs of one physical core."""


class Link(IntEnum):
    """Between two GPUs, the fastest first."""

    NVLINK = 0
    PCIE_SWITCH = 1
    PCIE = 2
    ACROSS_NODES = 3


@dataclass(frozen=True)
class Gpu:
    uuid: str
    """As CUDA_VISIBLE_DEVICES takes it."""

    name: str = "GPU"
    memory_bytes: int = 0
    """0 where the driver does not tell."""

    used_bytes: int = 0
    node: int | None = None
    is_mig: bool = False


@dataclass(frozen=True)
class Machine:
    nodes: Mapping[int, tuple[Core, ...]]
    """The cores of each NUMA node that has any for us. Empty where a process cannot be pinned."""

    memory_bytes: int
    """Available."""

    gpus: tuple[Gpu, ...] = ()
    """In the order of CUDA's numbers."""

    links: Mapping[frozenset[int], Link] = field(default_factory=dict)
    is_described: bool = False
    """It is taken to have whatever packages its GPUs call for."""

    def link(self, one: int, other: int) -> Link:
        is_apart = self.gpus[one].node != self.gpus[other].node
        return self.links.get(frozenset((one, other)), Link.ACROSS_NODES if is_apart else Link.PCIE)
