"""One way to call a causal LM, whatever arguments its family takes."""

import inspect
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

CACHE_ARGUMENTS = ("cache", "past_key_values", "cache_params", "state")

# ALiBi needs no positions, only distances, which padding on the left does not change.
POSITIONLESS = ("bloom", "mpt")
# These take position ids, yet also read a position off the length of the cache.
POSITION_FROM_CACHE = ("llama4", "llama4_text")
# Given several tokens, Mamba 1's scan starts from a zero state, whatever the cache holds.
FORGETFUL_SCAN = ("mamba", "falcon_mamba", "jamba", "zamba")


@dataclass(frozen=True)
class Output:
    logits: torch.Tensor
    """[sequences, logit_count, vocab_size]"""

    cache: Any
    """None if the family has no cache."""


@dataclass(frozen=True)
class Embeddings:
    """What stands in for the embeddings of some of a sequence's tokens."""

    positions: torch.Tensor
    rows: torch.Tensor


class CausalModel:
    def __init__(self, module: Any, model_type: str) -> None:
        self._module = module
        self._arguments = set(inspect.signature(module.forward).parameters)
        self._cache_argument = next((a for a in CACHE_ARGUMENTS if a in self._arguments), None)
        self.resumes_prefill = model_type not in FORGETFUL_SCAN
        self.allows_padding = model_type in POSITIONLESS or (
            "position_ids" in self._arguments and model_type not in POSITION_FROM_CACHE
        )

    def __call__(
        self,
        token_ids: list[list[int]],
        starts: list[int],
        cache: Any,
        logit_count: int,
        media: Sequence[object] = (),
    ) -> Output:
        """Rows have equally many tokens. The cache is padded on the left to the largest start."""
        count, past = len(token_ids[0]), max(starts)
        # [sequences, past + count], negative in the padding
        positions = torch.tensor(starts)[:, None] + torch.arange(-past, count)
        offered = {
            # Recurrent layers cannot take a mask that covers the past, and never need one.
            "attention_mask": (positions >= 0).long() if min(starts) < past else None,
            "position_ids": positions[:, past:],
            "logits_to_keep": torch.arange(count - logit_count, count),
            "use_cache": True,
        }
        inputs = {name: value for name, value in offered.items() if name in self._arguments}
        if self._cache_argument:
            inputs[self._cache_argument] = cache
        with ExitStack() as hooks:
            if any(media):
                table, splice = self._module.get_input_embeddings(), partial(_splice, media, starts)
                hooks.enter_context(table.register_forward_hook(splice))
            output = self._module(input_ids=torch.tensor(token_ids), **inputs)
        logits = output.logits[:, output.logits.shape[1] - logit_count :]
        return Output(logits, output.get(self._cache_argument))


def _splice(
    media: Sequence[object], starts: list[int], table: object, ids: object, embedded: torch.Tensor
) -> None:
    for rows, given, start in zip(embedded, media, starts, strict=True):
        if isinstance(given, Embeddings):
            here = (given.positions >= start) & (given.positions < start + len(rows))
            rows[given.positions[here] - start] = given.rows[here].to(rows.dtype)
