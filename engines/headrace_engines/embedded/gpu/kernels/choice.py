"""Chooses a token from each row of logits, by the rules of the host's sampler.

Nothing is sorted. A token's exponent is (logit - best logit) / temperature, and min_p, top_k and
top_p each raise a floor under the exponents, which is found by bisection.
"""

import math

import triton
import triton.language as tl
from torch import Tensor

from ...draws import GREEDY_BELOW
from . import Twinned, padded
from .vocabulary import best_after, load_run, row_constants

NO_TOKEN = -1

_NO_TOKEN = tl.constexpr(NO_TOKEN)
_GREEDY_BELOW = tl.constexpr(GREEDY_BELOW)
# Far below what a draw can resolve.
_LEAST_WEIGHT = tl.constexpr(1e-30)


@triton.jit
def _measure(
    row: tl.tensor,
    peak: tl.tensor,
    cooling: tl.tensor,
    floor: tl.tensor,
    WEIGHED: tl.constexpr,
    VOCAB: tl.constexpr,
    RUN: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The weight or count of the tokens from the floor up, their least exponent, and the next."""
    amount = tl.zeros([RUN], tl.float32)
    least = tl.zeros([RUN], tl.float32)
    below = tl.full([RUN], float("-inf"), tl.float32)
    for first in range(0, VOCAB, RUN):
        exponents = (load_run(row, first + tl.arange(0, RUN), VOCAB) - peak) * cooling
        kept = exponents >= floor
        if WEIGHED:
            amount += tl.where(kept, tl.exp(exponents), 0.0)
        else:
            amount += kept.to(tl.float32)
        least = tl.where(kept, tl.minimum(least, exponents), least)
        below = tl.where(kept, below, tl.maximum(below, exponents))
    return tl.sum(amount, 0), tl.min(least, 0), tl.max(below, 0)


@triton.jit
def _raise_floor(
    row: tl.tensor,
    peak: tl.tensor,
    cooling: tl.tensor,
    floor: tl.tensor,
    goal: tl.tensor,
    WEIGHED: tl.constexpr,
    VOCAB: tl.constexpr,
    RUN: tl.constexpr,
) -> tl.tensor:
    """As far as leaves the goal on or above it. The bounds jump to tokens, so they soon meet."""
    ceiling = tl.zeros_like(floor)
    while floor < ceiling:
        middle = (floor + ceiling) * 0.5
        middle = tl.where(middle > floor, middle, ceiling)
        amount, least, below = _measure(row, peak, cooling, middle, WEIGHED, VOCAB, RUN)
        floor = tl.where(amount >= goal, least, floor)
        ceiling = tl.where(amount >= goal, ceiling, below)
    return floor


@triton.jit
def _run_weights(
    row: tl.tensor,
    peak: tl.tensor,
    cooling: tl.tensor,
    floor: tl.tensor,
    run: tl.tensor,
    VOCAB: tl.constexpr,
    RUN: tl.constexpr,
) -> tl.tensor:
    exponents = (load_run(row, run * RUN + tl.arange(0, RUN), VOCAB) - peak) * cooling
    return tl.where(exponents >= floor, tl.exp(exponents), 0.0)


@triton.jit
def _locate(weights: tl.tensor, target: tl.tensor, COUNT: tl.constexpr) -> tl.tensor:
    """Where the running sum reaches the target. However it rounds, that entry has weight."""
    at = tl.arange(0, COUNT)
    last = tl.max(tl.where(weights > 0, at, 0), 0)
    return tl.min(tl.where((weights > 0) & (tl.cumsum(weights, 0) >= target), at, last), 0)


@triton.jit
def _choose_row(
    logits: tl.tensor,
    settings: tl.tensor,
    tokens: tl.tensor,
    PADDED_RUNS: tl.constexpr,
    VOCAB: tl.constexpr,
    RUN: tl.constexpr,
) -> None:
    row = logits + tl.program_id(0).to(tl.int64) * VOCAB
    settings += tl.program_id(0) * 5
    temperature = tl.load(settings)
    peak, token = best_after(row, float("inf"), -1, VOCAB, RUN)
    usable = tl.abs(peak) < float("inf")
    if usable & (temperature >= _GREEDY_BELOW):
        cooling = 1 / tl.minimum(temperature.to(tl.float32), 1e30)
        top_k = tl.load(settings + 1).to(tl.float32)
        top_p = tl.load(settings + 2).to(tl.float32)
        floor = tl.log(tl.maximum(tl.load(settings + 3).to(tl.float32), _LEAST_WEIGHT))
        if (top_k > 0) & (top_k < VOCAB):
            floor = _raise_floor(row, peak, cooling, floor, top_k, False, VOCAB, RUN)
        if top_p < 1:
            total, _least, _below = _measure(row, peak, cooling, floor, True, VOCAB, RUN)
            floor = _raise_floor(row, peak, cooling, floor, top_p * total, True, VOCAB, RUN)

        runs = tl.arange(0, PADDED_RUNS)
        sums = tl.zeros([PADDED_RUNS], tl.float64)
        for each in range((VOCAB + RUN - 1) // RUN):
            weight = tl.sum(_run_weights(row, peak, cooling, floor, each, VOCAB, RUN), 0)
            sums = tl.where(runs == each, weight.to(tl.float64), sums)
        target = tl.load(settings + 4) * tl.sum(sums, 0)
        run = _locate(sums, target, PADDED_RUNS)
        target -= tl.sum(tl.where(runs < run, sums, 0.0), 0)
        weights = _run_weights(row, peak, cooling, floor, run, VOCAB, RUN)
        token = run * RUN + _locate(weights.to(tl.float64), target, RUN)
    tl.store(tokens + tl.program_id(0), tl.where(usable, token, _NO_TOKEN))


def _choose(logits: Tensor, settings: Tensor, tokens: Tensor) -> None:
    """Writes an int32 for each row, which is NO_TOKEN if its best logit is not finite.

    `settings` is [rows, 5] in fp64: temperature, top_k, top_p, min_p, and the uniform number.
    """
    rows, vocab_size = logits.shape
    constants = row_constants(vocab_size)
    runs = max(padded(-(-vocab_size // constants["RUN"])), 2)
    _choose_row[(rows,)](logits, settings, tokens, runs, **constants)


def _choose_twin(logits: Tensor, settings: Tensor, tokens: Tensor) -> None:
    for index, (temperature, top_k, top_p, min_p, share) in enumerate(settings.tolist()):
        row = logits[index].double()
        if not math.isfinite(row.max()):
            tokens[index] = NO_TOKEN
        elif temperature < GREEDY_BELOW:
            tokens[index] = row.argmax()
        else:
            weights = ((row - row.max()) / temperature).exp()
            ranked = weights.sort(descending=True).values
            ranked = ranked[ranked >= max(min_p, float(ranked[: int(top_k) or None][-1]))]
            sums = ranked.cumsum(0)
            ends = (weights * (weights >= ranked[(sums < top_p * sums[-1]).sum()])).cumsum(0)
            tokens[index] = (ends < share * ends[-1]).sum()


choose = Twinned(_choose, _choose_twin)
