"""Kernel operations in order, with as few calls as the pauses between them allow."""

from __future__ import annotations

import ctypes
import itertools
from collections.abc import Callable

from . import abi
from .batch import FlatBatch
from .library import Kernels

Pause = Callable[[FlatBatch], None]


class Route:
    def __init__(self) -> None:
        # The operations hold only the addresses of these.
        self._steps: list[ctypes.Structure | Pause] = []
        self._legs: list[ctypes.Array[abi.Operation] | Pause] = []

    def add(self, *steps: ctypes.Structure | Pause) -> None:
        self._steps += steps
        self._legs = []

    def run(self, kernels: Kernels, batch: FlatBatch) -> None:
        for leg in self._legs or self._join():
            if callable(leg):
                leg(batch)
            else:
                kernels.run(leg, batch.native)

    def _join(self) -> list[ctypes.Array[abi.Operation] | Pause]:
        for _, group in itertools.groupby(self._steps, callable):
            steps = list(group)
            self._legs += [step for step in steps if callable(step)]
            if operations := [_operation(step) for step in steps if not callable(step)]:
                self._legs.append((abi.Operation * len(operations))(*operations))
        return self._legs


def _operation(arguments: ctypes.Structure) -> abi.Operation:
    return abi.Operation(abi.KINDS.index(type(arguments)), ctypes.addressof(arguments))
