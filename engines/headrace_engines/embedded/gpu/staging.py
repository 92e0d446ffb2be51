"""Takes a step's arrays to the device in one copy, which the host does not wait for."""

from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .device import Action, HostDevice

Array = NDArray[Any]

# Triton compiles a kernel anew for a pointer that is less aligned.
ALIGNMENT = 16

_DTYPES = {
    np.dtype(name): getattr(torch, name)
    for name in ("uint8", "int32", "int64", "float32", "float64")
}


class Staging:
    """An array's place depends only on the sizes of those before it, so a graph can rely on it."""

    def __init__(self, device: HostDevice, size: int) -> None:
        self._device = device
        self._reserve(size)

    def _reserve(self, size: int) -> None:
        self._buffer = torch.zeros(size, dtype=torch.uint8, device=self._device.where)
        # The host fills one while the other may still wait for its turn to be copied.
        self._sources: deque[tuple[Tensor, Action]] = deque(
            (self._device.pinned(size), self._device.mark()) for _ in range(2)
        )

    def make_room(self, arrays: Sequence[Array]) -> None:
        """It may move every place, so it is not for arrays that a graph reads."""
        if (size := _starts(arrays)[-1]) > len(self._buffer):
            self._reserve(2 * size)

    def send(self, arrays: Sequence[Array]) -> None:
        """They replace the last ones, for all work that is started from now on."""
        *starts, size = _starts(arrays)
        source, wait_until_copied = self._sources.popleft()
        wait_until_copied()
        host = source.numpy()
        for start, array in zip(starts, arrays, strict=True):
            host[start : start + array.nbytes] = array.reshape(-1).view(np.uint8)
        self._buffer[:size].copy_(source[:size], non_blocking=True)
        self._sources.append((source, self._device.mark()))

    def places(self, arrays: Sequence[Array]) -> list[Tensor]:
        """Where on the device such arrays are after `send`."""
        return [
            self._buffer[start : start + array.nbytes].view(_DTYPES[array.dtype]).view(array.shape)
            for start, array in zip(_starts(arrays), arrays, strict=False)
        ]


def _starts(arrays: Sequence[Array]) -> list[int]:
    starts = [0]
    for array in arrays:
        starts.append(starts[-1] + -(-array.nbytes // ALIGNMENT) * ALIGNMENT)
    return starts
