"""Reads safetensors files a slab at a time.

The safetensors package cannot give bfloat16 without torch, and it maps whole files, which would
count the weights twice against a memory limit while they are being packed.
"""

import json
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ...contract.launch import StartError
from . import NotTunedError
from .abi import Storage

_STORAGES = {"F32": Storage.float32, "BF16": Storage.bfloat16, "F16": Storage.float16}
_SLAB_BYTES = 4 << 20


@dataclass(frozen=True)
class Tensor:
    """A vector or a matrix in a file, or a part of one."""

    file: Path
    offset: int
    shape: tuple[int, ...]
    storage: Storage
    row_bytes: int
    """From one row to the next, in the file."""

    def part(self, rows: range, columns: range | None = None) -> "Tensor":
        """Reading it reads nothing of the rest."""
        offset, shape = self.offset + rows.start * self.row_bytes, (len(rows), *self.shape[1:])
        if columns is not None:
            offset += self.storage.bytes_for(columns.start)
            shape = (len(rows), len(columns))
        return replace(self, offset=offset, shape=shape)

    def slabs(self) -> Iterator[tuple[int, NDArray[np.generic]]]:
        """The first row's index and the raw bits, for consecutive runs of a matrix's rows."""
        rows, width = self.shape
        step = max(1, _SLAB_BYTES // self.storage.bytes_for(width))
        for first in range(0, rows, step):
            yield first, self.part(range(first, min(first + step, rows))).bits()

    def floats(self) -> NDArray[np.float32]:
        bits = self.bits()
        if self.storage is Storage.float16:
            return bits.view(np.float16).astype(np.float32)
        if self.storage is Storage.bfloat16:
            bits = bits.astype(np.uint32) << 16
        return bits.view(np.float32)

    def bits(self) -> NDArray[np.generic]:
        """The elements as stored, as unsigned integers."""
        dtype = f"<u{self.storage.bytes_for(1)}"
        if self.storage.bytes_for(math.prod(self.shape[1:])) == self.row_bytes:
            count = math.prod(self.shape)
            return np.fromfile(self.file, dtype, count, offset=self.offset).reshape(self.shape)
        bits = np.empty(self.shape, dtype)
        with self.file.open("rb", buffering=0) as stream:
            for index, row in enumerate(bits):
                if (
                    os.preadv(stream.fileno(), [row], self.offset + index * self.row_bytes)
                    < row.nbytes
                ):
                    raise ValueError("the weights were cut short while they were being read")
        return bits


class Checkpoint:
    def __init__(self, folder: Path) -> None:
        self._tensors: dict[str, Tensor] = {}
        for file in _weight_files(folder):
            try:
                self._tensors.update(read_header(file))
            except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
                raise StartError(f"cannot read {file}: {error}") from error

    def __contains__(self, name: str) -> bool:
        return name in self._tensors

    def tensor(self, name: str, *shape: int) -> Tensor:
        if name not in self._tensors:
            raise StartError(f"the checkpoint has no tensor {name}")
        tensor = self._tensors[name]
        if tensor.shape != shape:
            raise StartError(f"{name} has shape {tensor.shape}, but config.json implies {shape}")
        return tensor


def _weight_files(folder: Path) -> list[Path]:
    if (single := folder / "model.safetensors").exists():
        return [single]
    index = folder / "model.safetensors.index.json"
    if not index.exists():
        raise StartError(f"{folder} has no model.safetensors; other weight formats are not read")
    try:
        names = set(json.loads(index.read_bytes())["weight_map"].values())
        return [folder / name for name in sorted(names)]
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise StartError(f"cannot read {index}: {error}") from error


def read_header(file: Path) -> Iterator[tuple[str, Tensor]]:
    size = file.stat().st_size
    with file.open("rb") as stream:
        start = 8 + int.from_bytes(stream.read(8), "little")
        if start > size:
            raise ValueError("it is cut short, or is no safetensors file (a Git LFS pointer?)")
        header = json.loads(stream.read(start - 8))
    header.pop("__metadata__", None)
    for name, entry in header.items():
        if entry["dtype"] not in _STORAGES:
            raise NotTunedError(f"the kernels do not read {entry['dtype']} weights")
        storage, shape = _STORAGES[entry["dtype"]], tuple(entry["shape"])
        offset = start + entry["data_offsets"][0]
        if offset + storage.bytes_for(math.prod(shape)) > size:
            raise ValueError(f"it is cut short in {name}")
        yield name, Tensor(file, offset, shape, storage, storage.bytes_for(math.prod(shape[1:])))
