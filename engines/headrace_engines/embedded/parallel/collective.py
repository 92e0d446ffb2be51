"""What the ranks compute together, over torch.distributed: NCCL on GPUs, and Gloo on the CPU."""

from datetime import timedelta
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from numpy.typing import NDArray

from .shard import Shard

# A dead rank is noticed at once, by its pipe. This only ends the wait for one that hangs.
_PATIENCE = timedelta(minutes=10)


class Collective:
    """One rank's end. Every rank makes the same calls in the same order, with equal shapes."""

    def __init__(self, shard: Shard, device: str) -> None:
        """`device` is "cpu" or "cuda". Rank r has the r-th visible GPU."""
        self.shard = shard
        self.device = torch.device("cuda", shard.rank) if device == "cuda" else torch.device("cpu")

    def connect(self, store: Path) -> None:
        """Waits for all the others. They meet through a private file, so no port is agreed on."""
        on_gpu = self.device.type == "cuda"
        if on_gpu:
            torch.cuda.set_device(self.device)
        dist.init_process_group(
            "nccl" if on_gpu else "gloo",
            store=dist.FileStore(str(store), self.shard.size),
            rank=self.shard.rank,
            world_size=self.shard.size,
            timeout=_PATIENCE,
            device_id=self.device if on_gpu else None,
        )

    def all_reduce(self, tensor: torch.Tensor) -> None:
        """Sums a contiguous tensor over the ranks, in place."""
        dist.all_reduce(tensor)

    def all_gather(self, tensor: torch.Tensor) -> torch.Tensor:
        """[rank, *shape]"""
        parts = tensor.new_empty(self.shard.size * tensor.numel())
        dist.all_gather_into_tensor(parts, tensor.reshape(-1))
        return parts.view(self.shard.size, *tensor.shape)

    def exchange(self, part: NDArray[np.float32]) -> NDArray[np.float32]:
        """`all_gather` for an array."""
        return self.all_gather(torch.from_numpy(np.ascontiguousarray(part))).numpy()
