"""Finds the fastest kernel library that this CPU can run, and calls it."""

from __future__ import annotations

import ctypes
import os
import weakref
from ctypes import POINTER, c_int, c_void_p
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ...contract.launch import StartError
from . import NotTunedError, abi
from .targets import Target, targets

KERNELS_VARIABLE = "HEADRACE_KERNELS"

_FOLDER = Path(__file__).parent


class Kernels:
    """One library and its threads. Calls release the GIL, and must not overlap."""

    def __init__(self, file: Path, label: str, threads: int) -> None:
        library = ctypes.CDLL(str(file))
        if getattr(library, "headrace_abi_version", int)() != abi.VERSION:
            raise OSError("they were built from other sources: install Headrace again")
        library.headrace_start_pool.restype = c_void_p
        library.headrace_stop_pool.argtypes = (c_void_p,)
        library.headrace_pack.argtypes = (
            *(c_void_p, POINTER(abi.Matrix), c_void_p),
            *(c_int, c_int, c_int, c_void_p),
        )
        library.headrace_matrix_bytes.argtypes = (POINTER(abi.Matrix),)
        library.headrace_matrix_bytes.restype = ctypes.c_int64
        library.headrace_run.argtypes = (c_void_p, c_void_p, c_int, c_int, POINTER(abi.Batch))
        self._library = library
        self._pool = library.headrace_start_pool(threads)
        if not self._pool:
            raise MemoryError("no memory for the kernels' threads")
        weakref.finalize(self, library.headrace_stop_pool, self._pool)
        self.label = label
        self.threads = threads
        self.lanes: int = library.headrace_lanes()

    def matrix_bytes(self, matrix: abi.Matrix) -> int:
        return int(self._library.headrace_matrix_bytes(matrix))

    def pack(
        self,
        matrix: abi.Matrix,
        rows: NDArray[np.generic],
        storage: abi.Storage,
        columns: NDArray[np.int32],
    ) -> None:
        source, places = rows.ctypes.data, columns.ctypes.data
        self._library.headrace_pack(self._pool, matrix, source, storage, *rows.shape, places)

    def run(self, operations: ctypes.Array[abi.Operation], batch: abi.Batch) -> None:
        self._library.headrace_run(self._pool, operations, 0, len(operations), batch)


def runnable_targets(cpu_flags: frozenset[str]) -> list[Target]:
    return [target for target in targets() if target.cpu_flags <= cpu_flags]


def this_cpu_flags() -> frozenset[str]:
    try:
        with Path("/proc/cpuinfo").open() as lines:
            return frozenset(next((line for line in lines if line.startswith("flags")), "").split())
    except OSError:
        return frozenset()


def _allowed_targets() -> list[Target]:
    runnable = runnable_targets(this_cpu_flags())
    if not (asked := os.environ.get(KERNELS_VARIABLE)):
        return runnable
    if named := [target for target in runnable if target.name == asked]:
        return named
    names = ", ".join(target.name for target in runnable)
    raise StartError(f"{KERNELS_VARIABLE} is {asked!r}, but this CPU runs only these: {names}")


def best_kernels(threads: int) -> Kernels:
    reason = "the kernels could not be compiled when Headrace was installed"
    for target in _allowed_targets():
        if (file := _FOLDER / target.file_name).exists():
            try:
                return Kernels(file, target.label, threads)
            except OSError as error:
                reason = f"the kernels do not load ({error})"
    raise NotTunedError(reason)
