"""Penalties, bias and grammar masks: a program for each edited row, which applies them in turn."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from ...draws import LARGEST_LOGIT
from . import Twinned

_RUN = 1024
_LARGEST_LOGIT = tl.constexpr(LARGEST_LOGIT)


class PackedEdits(NamedTuple):
    """The `Edits` of several rows, end to end."""

    spans: Tensor
    """[edited rows, 6] in int64: the row; the bounds of its part of `scaled_ids`; those of its
    part of `added_ids` and `amounts`; and where its part of `masks` starts, or -1."""

    factors: Tensor
    """[edited rows] in fp64."""

    scaled_ids: Tensor
    added_ids: Tensor
    amounts: Tensor
    masks: Tensor


@triton.jit
def _edit_row(
    logits: tl.tensor,
    spans: tl.tensor,
    factors: tl.tensor,
    scaled_ids: tl.tensor,
    added_ids: tl.tensor,
    amounts: tl.tensor,
    masks: tl.tensor,
    VOCAB: tl.constexpr,
    RUN: tl.constexpr,
) -> None:
    spans += tl.program_id(0) * 6
    row = logits + tl.load(spans) * VOCAB
    lanes = tl.arange(0, RUN)

    factor = tl.load(factors + tl.program_id(0))
    end = tl.load(spans + 2)
    for first in range(tl.load(spans + 1), end, RUN):
        real = first + lanes < end
        where = row + tl.load(scaled_ids + first + lanes, real, 0)
        old = tl.load(where, real, 0.0).to(tl.float64)
        new = tl.where(old > 0, old / factor, old * factor).to(tl.float32)
        new = tl.where(new > _LARGEST_LOGIT, _LARGEST_LOGIT, new)
        tl.store(where, tl.where(new < -_LARGEST_LOGIT, -_LARGEST_LOGIT, new), real)
    # Another thread may have the same token in the next phase.
    tl.debug_barrier()

    end = tl.load(spans + 4)
    for first in range(tl.load(spans + 3), end, RUN):
        real = first + lanes < end
        where = row + tl.load(added_ids + first + lanes, real, 0)
        tl.store(where, tl.load(where, real) + tl.load(amounts + first + lanes, real), real)
    tl.debug_barrier()

    mask_start = tl.load(spans + 5)
    if mask_start >= 0:
        for first_id in range(0, VOCAB, 8 * RUN):
            ids = first_id + tl.arange(0, 8 * RUN)
            bits = tl.load(masks + mask_start + ids // 8, ids < VOCAB, 0).to(tl.int32)
            tl.store(row + ids, float("-inf"), (ids < VOCAB) & ((bits >> ids % 8) & 1 == 0))


def _edit(logits: Tensor, edits: PackedEdits) -> None:
    """In place, on fp32."""
    _edit_row[(len(edits.spans),)](logits, *edits, logits.shape[1], _RUN, num_warps=8)


def _edit_twin(logits: Tensor, edits: PackedEdits) -> None:
    every = torch.arange(logits.shape[1], device=logits.device)
    for span, factor in zip(edits.spans.tolist(), edits.factors.tolist(), strict=True):
        row, scaled, added, mask_start = logits[span[0]], span[1:3], span[3:5], span[5]
        ids = edits.scaled_ids[slice(*scaled)]
        old = row[ids].double()
        new = torch.where(old > 0, old / factor, old * factor)
        row[ids] = new.clamp(-LARGEST_LOGIT, LARGEST_LOGIT).float()
        row[edits.added_ids[slice(*added)]] += edits.amounts[slice(*added)]
        if mask_start >= 0:
            row[(edits.masks[mask_start + every // 8] >> every % 8) & 1 == 0] = -torch.inf


edit = Twinned(_edit, _edit_twin)
