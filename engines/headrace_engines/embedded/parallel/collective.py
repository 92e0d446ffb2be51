"""What the ranks compute together, over torch.distributed: NCCL on GPUs, and Gloo on the CPU."""

from collections.abc import Collection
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
        self._others = [rank for rank in range(shard.size) if rank != shard.rank]

    def connect(self, store_file: Path) -> None:
        """Waits for all the others. They meet through a private file, and talk on loopback."""
        keep_quiet_and_local()
        rank, size = self.shard.rank, self.shard.size
        store = dist.FileStore(str(store_file), size)  # type: ignore[attr-defined]
        if self.device.type == "cpu":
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
        self._exchange(rows, self._others, self._others).sum(axis=0, out=rows)

    def join_on_first(self, rows: _Floats) -> _Floats:
        """The first rank gets all ranks' columns side by side, and the others their own back."""
        if self.shard.rank:
            self._exchange(rows, [0], [])
            return rows
        return np.hstack(list(self._exchange(rows, [], self._others)))

    def _exchange(self, rows: _Floats, takers: Collection[int], givers: Collection[int]) -> _Floats:
        """[rank, *shape], filled for this rank and the givers. It takes one round of messages."""
        parts = np.empty((self.shard.size, *rows.shape), np.float32)
        parts[self.shard.rank] = rows
        if rows.size:
            pieces = torch.from_numpy(parts).unbind()
            works = [self._group.recv([pieces[rank]], rank, 0) for rank in givers]
            works += [self._group.send([pieces[self.shard.rank]], rank, 0) for rank in takers]
            for work in works:
                work.wait()
        return parts
