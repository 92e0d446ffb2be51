"""Draws on the host, for a runner that gives logits."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ..contract import engine_pb2 as pb
from .draws import GREEDY_BELOW, LARGEST_LOGIT, Draw, Drawn, Edits, Sampler, uniform
from .runner import Chunk, Logits, Runner

# Rows are drawn in groups whose weights stay in the CPU's cache between passes.
_GROUP_BYTES = 400_000
_RUN = 256
# exp() of this is far below what a draw can resolve, yet no denormal.
_LEAST_EXPONENT = -80.0

# What each byte of a mask adds to its eight logits. Looking it up takes no branch.
_BANS = np.where(np.arange(256)[:, None] >> np.arange(8) & 1, 0, -np.inf).astype(np.float32)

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


def draw_rows(logits: Logits, draws: Sequence[Draw]) -> Drawn:
    """Changes the logits."""
    unedited = {}
    for row, draw in enumerate(draws):
        if draw.top_logprobs is not None:
            unedited[row] = logits[row].copy() if draw.edits else logits[row]
        if draw.edits:
            edit(logits[row], draw.edits)
    tokens = sample(logits, [draw.sampler for draw in draws], [draw.position for draw in draws])
    logprobs = {}
    for row, values in unedited.items():
        if (token := tokens[row]) is not None:
            draw = draws[row]
            tokens[row] = token = token if draw.given is None else draw.given
            logprobs[row] = _logprobs(values, token, draw.top_logprobs or 0)
    return Drawn(tokens, logprobs)


def edit(row: Logits, edits: Edits) -> None:
    if edits.scaled:
        ids, factor = edits.scaled
        values = row[ids].astype(np.float64)
        with np.errstate(over="ignore"):
            scaled = np.where(values > 0, values / factor, values * factor)
        row[ids] = scaled.clip(-LARGEST_LOGIT, LARGEST_LOGIT)
    if edits.added:
        ids, amounts = edits.added
        row[ids] += amounts
    if edits.allowed is not None:
        row += _BANS.take(edits.allowed, axis=0).ravel()[: len(row)]


def _logprobs(row: Logits, token: int, top: int) -> pb.TokenLogprobs:
    shifted = row - row.max()
    log_total = np.log(np.exp(np.maximum(shifted, _LEAST_EXPONENT)).sum())
    logprobs = pb.TokenLogprobs(
        logprob=shifted[token] - log_total, rank=np.count_nonzero(row > row[token]) + 1
    )
    if top := min(top, len(row)):
        leaders = np.flatnonzero(row >= np.partition(row, -top)[-top])
        leaders = leaders[np.argsort(-row[leaders], kind="stable")[:top]]
        logprobs.top_token_ids.extend(leaders.tolist())
        logprobs.top_logprobs.extend((shifted[leaders] - log_total).tolist())
    return logprobs


def sample(
    logits: Logits, samplers: Sequence[Sampler], positions: Sequence[int]
) -> list[int | None]:
    """A token for each row, or None where the row has no finite best logit."""
    best = np.array([row.argmax() for row in logits], dtype=np.intp)
    peaks = logits[np.arange(len(best)), best]
    usable = np.isfinite(peaks).tolist()
    tokens: list[int | None] = [
        t if ok else None for t, ok in zip(best.tolist(), usable, strict=True)
    ]

    drawn = [i for i, s in enumerate(samplers) if s.temperature >= GREEDY_BELOW and usable[i]]
    group = max(1, _GROUP_BYTES // (logits.shape[1] * logits.itemsize))
    for begin in range(0, len(drawn), group):
        rows = drawn[begin : begin + group]
        weights = _weights(logits[rows], peaks[rows], [samplers[i].temperature for i in rows])
        for i, row in zip(rows, weights, strict=True):
            tokens[i] = _draw(row, samplers[i], uniform(samplers[i].seed, positions[i]))
    return tokens


def _weights(logits: Logits, peaks: Logits, temperatures: list[float]) -> _Weights:
    """Unnormalised probabilities, in place. Each row's greatest is 1."""
    logits -= peaks[:, None]
    logits /= np.minimum(temperatures, 1e30).astype(np.float32)[:, None]
    np.maximum(logits, _LEAST_EXPONENT, out=logits)
    return np.exp(logits, out=logits)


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
