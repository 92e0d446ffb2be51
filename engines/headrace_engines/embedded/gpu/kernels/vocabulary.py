"""Walks over one row of logits, RUN at a time, for the kernels that give a program to each row."""

import triton
import triton.language as tl

from . import padded


def row_constants(vocab_size: int) -> dict[str, int]:
    run = min(max(padded(vocab_size) // 4, 128), 8192)
    return {"VOCAB": vocab_size, "RUN": run, "num_warps": max(run // 512, 1)}


@triton.jit
def load_run(row: tl.tensor, ids: tl.tensor, VOCAB: tl.constexpr) -> tl.tensor:
    return tl.load(row + ids, ids < VOCAB, float("-inf")).to(tl.float32)


@triton.jit
def best_after(
    row: tl.tensor, last: tl.tensor, last_id: tl.tensor, VOCAB: tl.constexpr, RUN: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """The logit and id that follow these, by falling logit and then by id. NaN ranks first."""
    best = tl.full([RUN], float("-inf"), tl.float32)
    best_ids = tl.full([RUN], VOCAB, tl.int32)
    for first in range(0, VOCAB, RUN):
        ids = first + tl.arange(0, RUN)
        logits = load_run(row, ids, VOCAB)
        logits = tl.where(logits == logits, logits, float("inf"))
        follows = (logits < last) | ((logits == last) & (ids > last_id))
        better = follows & ((logits > best) | (ids < best_ids))
        best = tl.where(better, logits, best)
        best_ids = tl.where(better, ids, best_ids)
    peak = tl.max(best, 0)
    return peak, tl.min(tl.where(best == peak, best_ids, VOCAB), 0)
