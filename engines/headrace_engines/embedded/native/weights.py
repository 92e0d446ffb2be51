"""Packs a checkpoint's tensors into the form that the kernels read."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from . import abi
from .arena import Arena, Floats
from .checkpoint import Tensor
from .library import Kernels
from .tensors import Projection

_BALANCE_ROWS = 512
_LEAST_BALANCE = 1 / 16
# Measured best: a weight's size tells only part of its input's.
_BALANCE_POWERS = {abi.Storage.int8: 0.5, abi.Storage.int4: 0.75}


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

    def table(self, part: Projection) -> Packed:
        """The embedding or the output layer. Those keep 8 bits: their errors go to the logits."""
        storage = abi.Storage.int8 if self._storage is abi.Storage.int4 else self._storage
        rows = part.weight.shape[0]
        return self._pack([part], [np.arange(rows)], abi.padded(rows), storage)

    def side_by_side(self, *parts: Projection) -> Packed:
        """One matrix whose output is the parts' outputs, one after another."""
        ends = np.cumsum([part.weight.shape[0] for part in parts]).tolist()
        places = [np.arange(begin, end) for begin, end in zip([0, *ends], ends, strict=False)]
        return self._pack(parts, places, abi.padded(ends[-1]), self._storage)

    def gated(self, gate: Projection, up: Projection) -> Packed:
        """One matrix for Finish.swiglu, where vectors of gate and up columns take turns."""
        lanes, outputs = self._kernels.lanes, np.arange(gate.weight.shape[0])
        places = outputs + outputs // lanes * lanes
        columns = 2 * abi.padded(len(outputs))
        return self._pack((gate, up), (places, places + lanes), columns, self._storage)

    def matrix(self, weight: Floats) -> abi.Matrix:
        """Of a contiguous [outputs, inputs]."""
        outputs, width = weight.shape
        matrix = self._zeros(width, abi.padded(outputs), self._storage)
        self._kernels.pack(matrix, weight, abi.Storage.float32, np.arange(outputs, dtype=np.int32))
        return matrix

    def _pack(
        self,
        parts: Sequence[Projection],
        places: Sequence[np.ndarray],
        columns: int,
        storage: abi.Storage,
    ) -> Packed:
        width = parts[0].weight.shape[1]
        matrix = self._zeros(width, columns, storage)
        if storage in _BALANCE_POWERS:
            # The parts share their inputs. The last is `v` or `up`, whose errors cost the most.
            balance = self._vectors.floats(matrix.depth)
            balance[:width], balance[width:] = input_balance(parts[-1].weight, storage), 1
            matrix.balance = balance.ctypes.data
        bias = self._vectors.floats(columns) if any(part.bias for part in parts) else None
        for part, place in zip(parts, places, strict=True):
            for first, slab in part.weight.slabs():
                slab_places = place[first : first + len(slab)].astype(np.int32)
                self._kernels.pack(matrix, slab, part.weight.storage, slab_places)
            if bias is not None and part.bias:
                bias[place] = part.bias.floats()
        return Packed(matrix, bias, width, places)

    def _zeros(self, width: int, columns: int, storage: abi.Storage) -> abi.Matrix:
        matrix = abi.Matrix(None, storage, abi.padded(width), columns)
        matrix.data = self._matrices.take(self._kernels.matrix_bytes(matrix)).ctypes.data
        return matrix


def input_balance(weight: Tensor, storage: abi.Storage) -> Floats:
    """How large each input's weights are, against the other inputs'.

    Training leaves small weights on the inputs that are large. Rounded on the same grid as their
    neighbours they would be lost, so each input's weights are first divided by this.
    """
    sizes = np.abs(weight.part(range(min(weight.shape[0], _BALANCE_ROWS))).floats())
    sizes /= sizes.mean(1, keepdims=True) + np.finfo(np.float32).tiny
    balance: Floats = np.maximum(sizes.mean(0) ** _BALANCE_POWERS[storage], _LEAST_BALANCE)
    return balance
