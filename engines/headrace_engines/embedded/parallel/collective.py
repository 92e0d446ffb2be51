"""What the ranks compute together, over torch.distributed: NCCL on GPUs, and Gloo on the CPU."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from numpy.typing import NDArray

from ...contract.quiet import keep_quiet_and_local
from .shard import Shard

# A dead rank is noticed at once, by its process. This only ends the wait for one that hangs.
_PATIENCE = timedelta(minutes=30)

_Floats = NDArray[np.float32]


class Collective:
    """One rank's end. Every rank makes the same calls in the same order, with equal shapes."""

    _group: Any

    def __init__(self, shard: Shard, device: str) -> None:
        """`device` is "cpu" or "cuda". Rank r has the r-th visible GPU."""
        self.shard = shard
        self.device = torch.device("cuda", shard.rank) if device == "cuda" else torch.device("cpu")

    def connect(self, store_file: Path) -> None:
        """Waits for all the others. They meet through a private file, and talk on loopback."""
        keep_quiet_and_local()
        rank, size = self.shard.rank, self.shard.size
        store = dist.FileStore(str(store_file), size)  # type: ignore[attr-defined]
        if self.device.type == "cpu":
            with _new_threads_wait_their_turn():
                self._group = dist.ProcessGroupGloo(store, rank, size, _PATIENCE)
            return
        torch.cuda.set_device(self.device)
        dist.init_process_group(
            "nccl",
            store=store,
            rank=rank,
            world_size=size,
            timeout=_PATIENCE,
            device_id=self.device,
        )
        self._group = dist.group.WORLD

    def all_reduce(self, tensor: torch.Tensor) -> None:
        """Sums a contiguous tensor over the ranks, in place."""
        dist.all_reduce(tensor, group=self._group)

    def all_gather(self, tensor: torch.Tensor) -> torch.Tensor:
        """[rank, *shape]"""
        parts = tensor.new_empty((self.shard.size, *tensor.shape))
        dist.all_gather(list(parts), tensor, group=self._group)
        return parts

    def sum_rows(self, rows: _Floats) -> None:
        """`all_reduce` for an array, always in the order of the ranks.

        Gloo's own starts each piece of a buffer at another rank, so a row's rounding would depend
        on its place in the batch.
        """
        size = self.shard.size
        self._exchange(rows, [1] * size, [1] * size).sum(axis=0, out=rows)

    def join_on_first(self, rows: _Floats) -> _Floats:
        """The first rank gets all ranks' columns side by side, and the others their own back."""
        rank, size = self.shard.rank, self.shard.size
        parts = self._exchange(rows, [1] + [0] * (size - 1), [int(rank == 0)] * size)
        return rows if rank else np.hstack(list(parts))

    def _exchange(self, rows: _Floats, gives: list[int], takes: list[int]) -> _Floats:
        """A copy goes to each rank with a 1 in `gives`, and one comes from each in `takes`.

        That is one round of messages, where a ring takes one for every other rank.
        """
        taken = np.empty((sum(takes), *rows.shape), np.float32)
        if rows.size:
            given = torch.from_numpy(rows[None].repeat(sum(gives), axis=0))
            self._group.alltoall_base(torch.from_numpy(taken), given, takes, gives).wait()
        return taken


@contextmanager
def _new_threads_wait_their_turn() -> Iterator[None]:
    """Gloo's socket thread spins on a lock. If it has taken the core from the lock's holder, that
    lasts a whole time slice. Under the batch policy, a thread that wakes takes no core.
    """
    policy = os.sched_getscheduler(0)
    _set_policy(os.SCHED_BATCH)
    try:
        yield
    finally:
        _set_policy(policy)


def _set_policy(policy: int) -> None:
    # A sandbox may forbid it, which costs only speed.
    with suppress(OSError):
        os.sched_setscheduler(0, policy, os.sched_param(0))
