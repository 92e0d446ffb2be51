"""Packs a checkpoint's tensors into the form that the kernels read."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from . import abi
from .arena import Arena, Floats
from .checkpoint import Tensor
from .library import Kernels
from .tensors import Projection


@dataclass(frozen=True)
class Packed:
    matrix: abi.Matrix
    bias: Floats | None
    width: int
    """Of its input, without padding."""

    places: Sequence[np.ndarray]
    """For each projection in it, the column of each output."""


class Packer:
    """Owns the memory of all that it packs."""

    def __init__(self, kernels: Kernels, storage: abi.Storage) -> None:
        self._kernels = kernels
        self._storage = storage
        self._matrices = Arena()
        self._vectors = Arena()

    def vector(self, tensor: Tensor) -> Floats:
        (width,) = tensor.shape
        vector = self._vectors.floats(abi.padded(width))
        vector[:width] = tensor.floats()
        return vector

    def side_by_side(self, *parts: Projection) -> Packed:
        """One matrix whose output is the parts' outputs, one after another."""
        ends = np.cumsum([part.weight.shape[0] for part in parts]).tolist()
        places = [np.arange(begin, end) for begin, end in zip([0, *ends], ends, strict=False)]
        return self._pack(parts, places, abi.padded(ends[-1]))

    def gated(self, gate: Projection, up: Projection) -> Packed:
        """One matrix for Finish.swiglu, where vectors of gate and up columns take turns."""
        lanes, outputs = self._kernels.lanes, np.arange(gate.weight.shape[0])
        places = outputs + outputs // lanes * lanes
        return self._pack((gate, up), (places, places + lanes), 2 * abi.padded(len(outputs)))

    def matrix(self, weight: Floats) -> abi.Matrix:
        """Of a contiguous [outputs, inputs]."""
        outputs, width = weight.shape
        matrix = self._zeros(width, abi.padded(outputs))
        self._kernels.pack(matrix, weight, abi.Storage.float32, np.arange(outputs, dtype=np.int32))
        return matrix

    def _pack(
        self, parts: Sequence[Projection], places: Sequence[np.ndarray], columns: int
    ) -> Packed:
        width = parts[0].weight.shape[1]
        matrix = self._zeros(width, columns)
        bias = self._vectors.floats(columns) if any(part.bias for part in parts) else None
        for part, place in zip(parts, places, strict=True):
            for first, slab in part.weight.slabs():
                slab_places = place[first : first + len(slab)].astype(np.int32)
                self._kernels.pack(matrix, slab, part.weight.storage, slab_places)
            if bias is not None and part.bias:
                bias[place] = part.bias.floats()
        return Packed(matrix, bias, width, places)

    def _zeros(self, width: int, columns: int) -> abi.Matrix:
        depth = abi.padded(width)
        data = self._matrices.take(self._storage.bytes_for(depth * columns))
        return abi.Matrix(data.ctypes.data, self._storage, depth, columns)
