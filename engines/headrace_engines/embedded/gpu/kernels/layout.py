"""How a pass's tokens are described to the kernels, and where their keys and values live.

One layer's cache is [blocks, 2, kv_heads, BLOCK_SIZE, head_dim], with keys before values.
"""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from ...runner import BLOCK_SIZE

PADDING = -1
"""The position of a row that only fills a graph. It reads no block and writes none."""

SLOTS = tl.constexpr(BLOCK_SIZE)


class Layout(NamedTuple):
    """A row is a token. Rows that are a whole chunk come first, and are decoded. All are int32."""

    positions: Tensor
    table_starts: Tensor
    """Where in `tables` each row's sequence has its first block."""

    tiles: Tensor
    """[tiles, 2]: a first row and a count. They cover the other rows, each within one chunk."""

    tables: Tensor
    decoded_rows: int


@triton.jit
def key_offset(
    block: tl.tensor,
    position: tl.tensor,
    kv_head: tl.tensor,
    KV_HEADS: tl.constexpr,
    DIM: tl.constexpr,
) -> tl.tensor:
    """The value lies KV_HEADS * SLOTS * DIM further on. A layer can have over 2**31 elements."""
    within = (kv_head * SLOTS + position % SLOTS) * DIM
    return block.to(tl.int64) * (2 * KV_HEADS * SLOTS * DIM) + within
