"""Draws on the host, for a runner that gives logits."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ..contract import engine_pb2 as pb
from .draws import GREEDY_BELOW, LARGEST_LOGIT, Draw, Drawn, Edits, Sampler, uniform
from .runner import Chunk, Logits, Runner

_RUN = 256
# exp() of this is far below what a draw can resolve, yet no denormal.
_LEAST_EXPONENT = -80.0

_Weights = NDArray[np.float32]


class HostDrawing:
    """Gives a Runner the calls of a DeviceRunner. Each has done its work when it returns."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner

    def launch(self, chunks: Sequence[Chunk]) -> None:
        self._logits = self._runner.forward(chunks)

    def draw(self, draws: Sequence[Draw]) -> None:
        self._drawn = draw_rows(self._logits, draws)

    def collect(self) -> Drawn:
        return self._drawn

    def forget(self, sequence_id: int) -> None:
        self._runner.forget(sequence_id)


def draw_rows(logits: Logits, draws: Sequence[Draw]) -> Drawn:
    """May change the logits."""
    drawn = Drawn([], {})
    for index, (row, draw) in enumerate(zip(logits, draws, strict=True)):
        token = _choose(row if draw.top_logprobs is None else row.copy(), draw)
        if token is not None and draw.given is not None:
            token = draw.given
        if token is not None and draw.top_logprobs is not None:
            drawn.logprobs[index] = _logprobs(row, token, draw.top_logprobs)
        drawn.tokens.append(token)
    return drawn


def edit(row: Logits, edits: Edits) -> None:
    """All but the mask."""
    if edits.scaled:
        ids, factor = edits.scaled
        values = row[ids].astype(np.float64)
        with np.errstate(over="ignore"):
            scaled = np.where(values > 0, values / factor, values * factor)
        row[ids] = scaled.clip(-LARGEST_LOGIT, LARGEST_LOGIT)
    if edits.added:
        ids, amounts = edits.added
        row[ids] += amounts


def _choose(row: Logits, draw: Draw) -> int | None:
    if not draw.edits:
        return _sample(row, draw)
    edit(row, draw.edits)
    if draw.edits.allowed is None:
        return _sample(row, draw)
    # A grammar often allows only a few tokens, and drawing among those alone repays its mask.
    bits = np.unpackbits(draw.edits.allowed, count=len(row), bitorder="little")
    allowed = np.flatnonzero(bits.view(np.bool_))
    chosen = _sample(row.take(allowed), draw) if len(allowed) else None
    return None if chosen is None else int(allowed[chosen])


def _logprobs(row: Logits, token: int, top: int) -> pb.TokenLogprobs:
    shifted = row - row.max()
    log_total = np.log(np.exp(np.maximum(shifted, _LEAST_EXPONENT)).sum())
    logprobs = pb.TokenLogprobs(
        logprob=shifted[token] - log_total, rank=int(np.count_nonzero(row > row[token])) + 1
    )
    if top := min(top, len(row)):
        leaders = np.flatnonzero(row >= np.partition(row, -top)[-top])
        leaders = leaders[np.argsort(-row[leaders], kind="stable")[:top]]
        logprobs.top_token_ids.extend(leaders.tolist())
        logprobs.top_logprobs.extend((shifted[leaders] - log_total).tolist())
    return logprobs


def _sample(row: Logits, draw: Draw) -> int | None:
    best, sampler = int(row.argmax()), draw.sampler
    if not math.isfinite(peak := row[best]):
        return None
    if sampler.temperature < GREEDY_BELOW:
        return best
    # Unnormalised probabilities, in place. The greatest is 1.
    row -= peak
    row /= min(sampler.temperature, 1e30)
    np.exp(np.maximum(row, _LEAST_EXPONENT, out=row), out=row)
    return _draw(row, sampler, uniform(sampler.seed, draw.position))


def _draw(weights: _Weights, sampler: Sampler, share: float) -> int:
    if least := _least_kept(weights, sampler):
        kept = np.flatnonzero(weights >= least)
        return int(kept[_locate(weights[kept], share)[0]])
    # A running sum over the whole vocabulary is slow, so find the run first and then the token.
    run, within = _locate(np.add.reduceat(weights, np.arange(0, len(weights), _RUN)), share)
    return run * _RUN + _locate(weights[run * _RUN : (run + 1) * _RUN], within)[0]


def _locate(weights: _Weights, share: float) -> tuple[int, float]:
    """The entry that lies `share` of the way through the total weight, and how far into it."""
    ends = np.cumsum(weights, dtype=np.float64)
    target = share * ends[-1]
    index = int(np.searchsorted(ends, target))
    return index, min(max(1 - float(ends[index] - target) / float(weights[index]), 1e-9), 1)


def _least_kept(weights: _Weights, sampler: Sampler) -> float:
    """The least weight that passes min_p, then top_k, then top_p. Ties all pass."""
    least = sampler.min_p
    if 0 < sampler.top_k < len(weights):
        least = max(least, float(np.partition(weights, -sampler.top_k)[-sampler.top_k]))
    if sampler.top_p == 1:
        return least
    kept = weights[weights >= least] if least else weights
    total = float(kept.sum())
    # Weights below this cannot add up to the tail that top_p cuts, so they need no sorting.
    ranked = np.sort(kept[kept >= (1 - sampler.top_p) * total / len(kept) / 2])[::-1]
    last = np.searchsorted(np.cumsum(ranked, dtype=np.float64), sampler.top_p * total)
    return float(ranked[min(int(last), len(ranked) - 1)])
