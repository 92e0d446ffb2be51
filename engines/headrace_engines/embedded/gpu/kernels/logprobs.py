"""Logprobs: a program for each row that wants them, and a walk for each of its likeliest tokens."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from . import Twinned
from .vocabulary import best_after, load_run, row_constants


@triton.jit(do_not_specialize=["width"])
def _score_row(
    logits: tl.tensor,
    tokens: tl.tensor,
    wishes: tl.tensor,
    integers: tl.tensor,
    logprobs: tl.tensor,
    width: tl.tensor,
    VOCAB: tl.constexpr,
    RUN: tl.constexpr,
) -> None:
    wishes += tl.program_id(0) * 3
    integers += tl.program_id(0) * width
    logprobs += tl.program_id(0) * width
    index = tl.load(wishes)
    row = logits + index.to(tl.int64) * VOCAB
    given = tl.load(wishes + 1)
    token = tl.where(given >= 0, given, tl.maximum(tl.load(tokens + index), 0))
    own = tl.load(row + token).to(tl.float32)

    peak, leader_id = best_after(row, float("inf"), -1, VOCAB, RUN)
    weights = tl.zeros([RUN], tl.float32)
    above = tl.zeros([RUN], tl.int32)
    for first in range(0, VOCAB, RUN):
        run = load_run(row, first + tl.arange(0, RUN), VOCAB)
        weights += tl.exp(run - peak)
        above += (run > own).to(tl.int32)
    log_total = tl.log(tl.sum(weights, 0))
    tl.store(integers, tl.sum(above, 0) + 1)
    tl.store(logprobs, own - peak - log_total)

    leader = peak
    for place in range(1, tl.load(wishes + 2) + 1):
        if place > 1:
            leader, leader_id = best_after(row, leader, leader_id, VOCAB, RUN)
        tl.store(integers + place, leader_id)
        tl.store(logprobs + place, leader - peak - log_total)


def _score(logits: Tensor, tokens: Tensor, wishes: Tensor, most: int) -> tuple[Tensor, Tensor]:
    """`wishes` is [n, 3] in int32: a row, a token or -1 for tokens[row], and a count up to `most`.

    Both results are [n, 1 + most]: the token's rank and the ids of the likeliest; their logprobs.
    """
    integers, logprobs = _results(wishes, most)
    constants = row_constants(logits.shape[1])
    _score_row[(len(wishes),)](logits, tokens, wishes, integers, logprobs, 1 + most, **constants)
    return integers, logprobs


def _score_twin(logits: Tensor, tokens: Tensor, wishes: Tensor, most: int) -> tuple[Tensor, Tensor]:
    integers, logprobs = _results(wishes, most)
    for at, (index, given, count) in enumerate(wishes.tolist()):
        row, token = logits[index].float(), given if given >= 0 else max(int(tokens[index]), 0)
        leaders = row.argsort(descending=True, stable=True)[:count].tolist()
        integers[at, : 1 + count] = torch.tensor([int((row > row[token]).sum()) + 1, *leaders])
        logprobs[at, : 1 + count] = row.log_softmax(0)[[token, *leaders]]
    return integers, logprobs


def _results(wishes: Tensor, most: int) -> tuple[Tensor, Tensor]:
    shape = (len(wishes), 1 + most)
    return wishes.new_zeros(shape), wishes.new_zeros(shape, dtype=torch.float32)


score = Twinned(_score, _score_twin)
