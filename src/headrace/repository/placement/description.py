"""A machine that is not at hand: `8x80G`, or a TOML file."""

import itertools
import os
import re
import tomllib
from pathlib import Path
from typing import Annotated

import msgspec
import psutil

from headrace.core.errors import OperatorError, quoted
from headrace.core.settings_file import read_text
from headrace.workers.hardware import Gpu, Link, Machine

_MAX_GPUS = 64
_SHORT = re.compile(r"\s*(\d{1,4})\s*[x*]\s*(.+)", re.IGNORECASE | re.ASCII)
_SIZE = re.compile(r"\s*(\d{1,7}(?:\.\d{1,2})?)\s*([MGT])(?:i?B)?\s*", re.IGNORECASE | re.ASCII)
_SHIFTS = {"M": 20, "G": 30, "T": 40}


class _Gpus(msgspec.Struct, forbid_unknown_fields=True):
    memory: str | int | float
    count: Annotated[int, msgspec.Meta(ge=1, le=_MAX_GPUS)] = 1
    nvlink: bool = False
    numa_node: Annotated[int, msgspec.Meta(ge=0)] = 0


class _Description(msgspec.Struct, forbid_unknown_fields=True):
    memory: str | int | float | None = None
    cores: Annotated[int, msgspec.Meta(ge=0, le=1 << 14)] = 0
    numa_nodes: Annotated[int, msgspec.Meta(ge=1, le=64)] = 1
    gpus: list[_Gpus] = []


def described_machine(given: str) -> Machine:
    """Raises OperatorError."""
    if not os.path.exists(given):  # noqa: PTH110 (Path.exists raises on a name that is too long)
        if not (short := _SHORT.fullmatch(given)) or not int(short[1]):
            raise OperatorError(
                f"--machine {quoted(given)} is neither GPUs such as 8x80G nor a file"
            )
        return _machine(_Description(gpus=[_Gpus(short[2], int(short[1]), nvlink=True)]))
    text = read_text(Path(given))
    try:
        if not (document := tomllib.loads(text)):
            raise OperatorError("it describes nothing: give memory, cores or [[gpus]]")
        return _machine(msgspec.convert(document, _Description))
    except (tomllib.TOMLDecodeError, msgspec.ValidationError, OperatorError) as error:
        raise OperatorError(f"{given}: {error}") from None


def _machine(description: _Description) -> Machine:
    cores, node_count = description.cores, description.numa_nodes
    gpus: list[Gpu] = []
    links: dict[frozenset[int], Link] = {}
    for group in description.gpus:
        members = range(len(gpus), len(gpus) + group.count)
        if members.stop > _MAX_GPUS:
            raise OperatorError(f"a machine may have {_MAX_GPUS} GPUs, not {members.stop}")
        if group.numa_node >= node_count:
            raise OperatorError(
                f"numa_node is {group.numa_node}, but numa_nodes allows 0 to {node_count - 1}"
            )
        gpus += [Gpu(str(at), "GPU", _bytes(group.memory), node=group.numa_node) for at in members]
        pairs = itertools.combinations(members if group.nvlink else (), 2)
        links |= dict.fromkeys(map(frozenset, pairs), Link.NVLINK)
    edges = [cores * node // node_count for node in range(node_count + 1)]
    nodes = {
        node: tuple((cpu,) for cpu in range(begin, end))
        for node, (begin, end) in enumerate(itertools.pairwise(edges))
        if begin < end
    }
    given = description.memory
    memory_bytes = psutil.virtual_memory().total if given is None else _bytes(given)
    return Machine(nodes, memory_bytes, tuple(gpus), links, is_described=True)


def _bytes(size: object) -> int:
    """Memory is sold in powers of two, however the unit is spelled."""
    if (match := _SIZE.fullmatch(str(size))) and float(match[1]):
        return int(float(match[1]) * (1 << _SHIFTS[match[2].upper()]))
    raise OperatorError(
        f'{quoted(str(size))} is not an amount of memory with its unit, such as "80G"'
    )
