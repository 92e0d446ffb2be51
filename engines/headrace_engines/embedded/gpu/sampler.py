"""Draws on the device. The tokens stay there for the next pass, and a copy goes to the host."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ...contract import engine_pb2 as pb
from ..draws import GREEDY_BELOW, Draw, Drawn, uniform
from .device import HostDevice
from .kernels.choice import NO_TOKEN, choose
from .kernels.edits import PackedEdits, edit
from .kernels.logprobs import score
from .staging import Array, Staging

_GREEDY = (0.0, 0.0, 1.0, 0.0, 0.0)
_STAGING_BYTES = 8 << 20


class DeviceSampler:
    def __init__(self, device: HostDevice, most_rows: int) -> None:
        self._device = device
        self._staging = Staging(device, _STAGING_BYTES)
        self.tokens = torch.zeros(most_rows, dtype=torch.int32, device=device.where)
        self._wishes: list[tuple[int, int, int]] = []
        self._results: list[Tensor] = []
        self._wait = device.mark()

    def draw(self, logits: Tensor, draws: Sequence[Draw]) -> None:
        """`logits` may have more rows. They are left as they are."""
        self._wishes, self._results = [], []
        if draws:
            self._start(logits[: len(draws)], draws)
        self._wait = self._device.mark()

    def collect(self) -> Drawn:
        self._wait()
        if not self._results:
            return Drawn([], {})
        drawn, *scores = (result.tolist() for result in self._results)
        tokens = [None if token == NO_TOKEN else token for token in drawn]
        logprobs = {}
        for (row, given, count), integers, values in zip(self._wishes, *scores, strict=True):
            if tokens[row] is not None:
                tokens[row] = tokens[row] if given < 0 else given
                logprobs[row] = pb.TokenLogprobs(
                    logprob=values[0],
                    rank=integers[0],
                    top_token_ids=integers[1 : 1 + count],
                    top_logprobs=values[1 : 1 + count],
                )
        return Drawn(tokens, logprobs)

    def _start(self, logits: Tensor, draws: Sequence[Draw]) -> None:
        vocab_size = logits.shape[1]
        settings: list[float] = []
        for row, draw in enumerate(draws):
            sampler = draw.sampler
            if sampler.temperature < GREEDY_BELOW:
                settings += _GREEDY
            else:
                share = uniform(sampler.seed, draw.position)
                settings += sampler.temperature, sampler.top_k, sampler.top_p, sampler.min_p, share
            if draw.top_logprobs is not None:
                given = -1 if draw.given is None else draw.given
                self._wishes.append((row, given, min(draw.top_logprobs, vocab_size)))
        arrays: list[Array] = [
            np.array(settings, np.float64).reshape(-1, 5),
            np.array(self._wishes, np.int32),
            *pack_edits(draws),
        ]
        self._staging.make_room(arrays)
        self._staging.send(arrays)
        sent_settings, wishes, *edits = self._staging.places(arrays)

        edited, tokens = logits, self.tokens[: len(draws)]
        if edits:
            edited = logits.to(torch.float32, copy=True)
            edit(edited, PackedEdits(*edits))
        choose(edited, sent_settings, tokens)
        results = [tokens]
        if self._wishes:
            results += score(logits, tokens, wishes, max(count for *_, count in self._wishes))
        self._results = [self._device.fetch(result) for result in results]


def pack_edits(draws: Sequence[Draw]) -> list[Array]:
    """The fields of PackedEdits, or nothing if no row is edited."""
    edited = [(row, draw.edits) for row, draw in enumerate(draws) if draw.edits]
    if not edited:
        return []
    spans, factors = [], []
    # No array is empty, as an empty tensor has no address.
    scaled_ids: list[Array] = [np.zeros(1, np.int64)]
    added_ids: list[Array] = [np.zeros(1, np.int64)]
    amounts: list[Array] = [np.zeros(1, np.float32)]
    masks: list[Array] = [np.zeros(1, np.uint8)]
    scaled_end = added_end = masks_end = 1
    for row, edits in edited:
        scaled_start, added_start, mask_start = scaled_end, added_end, -1
        if edits.scaled:
            scaled_ids.append(edits.scaled[0])
            scaled_end += len(edits.scaled[0])
        if edits.added:
            added_ids.append(edits.added[0])
            amounts.append(edits.added[1])
            added_end += len(edits.added[0])
        if edits.allowed is not None:
            masks.append(edits.allowed)
            mask_start, masks_end = masks_end, masks_end + len(edits.allowed)
        spans.append((row, scaled_start, scaled_end, added_start, added_end, mask_start))
        factors.append(edits.scaled[1] if edits.scaled else 1)
    return [
        np.array(spans, np.int64),
        np.array(factors, np.float64),
        np.concatenate(scaled_ids, dtype=np.int32),
        np.concatenate(added_ids, dtype=np.int32),
        np.concatenate(amounts, dtype=np.float32),
        np.concatenate(masks),
    ]
