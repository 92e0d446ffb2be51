"""KV blocks out of and into a cache in the host's memory: arrays of [block, bytes]."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray


def read_blocks(caches: Sequence[NDArray[np.uint8]], blocks: Sequence[int]) -> bytes:
    return np.hstack([cache[list(blocks)] for cache in caches]).tobytes()


def write_blocks(caches: Sequence[NDArray[np.uint8]], blocks: Sequence[int], data: bytes) -> None:
    ends = np.cumsum([cache.shape[1] for cache in caches])
    rows = np.frombuffer(data, np.uint8).reshape(len(blocks), ends[-1])
    for cache, part in zip(caches, np.hsplit(rows, ends[:-1]), strict=True):
        cache[list(blocks)] = part
