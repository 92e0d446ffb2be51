"""Runs BERT's family on a CPU with no padding: the sequences' tokens are the rows of one matrix.

Only attention needs to know where a sequence ends. The weights are transformers' own.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.nn import functional

from .checkpoint import Checkpoint
from .texts import Tokens

_FAMILY = ("bert", "roberta", "xlm-roberta", "camembert")
# Enough rows for a product to run at full speed, and few enough for its result to stay in cache.
_PASS_TOKENS = 1024


def can_pack(checkpoint: Checkpoint) -> bool:
    model, config = checkpoint.model, checkpoint.config
    return bool(
        model.device.type == "cpu"
        and config.model_type in _FAMILY
        and type(model).__module__.startswith("transformers.models.")
        and not getattr(config, "is_decoder", False)
        and getattr(config, "position_embedding_type", None) in (None, "absolute")
    )


class Packed:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._model = checkpoint.model
        self._classifies = checkpoint.classifies
        self._layers = [
            _Layer(each, checkpoint.config) for each in self._model.base_model.encoder.layer
        ]

    def run(self, sequences: Sequence[Tokens]) -> list[Any]:
        """For each, a classifier's logits or else its tokens' states, in float32."""
        with torch.inference_mode():
            return [result for group in _passes(sequences) for result in self._pass(group)]

    def _pass(self, sequences: Sequence[Tokens]) -> Sequence[Any]:
        base, lengths = self._model.base_model, [len(each.ids) for each in sequences]
        ids: Any = torch.tensor([token for each in sequences for token in each.ids])
        types = [kind for each in sequences for kind in each.types or [0] * len(each.ids)]
        positions = torch.cat([self._positions(part) for part in ids.split(lengths)])
        (states,) = base.embeddings(
            input_ids=ids[None], token_type_ids=torch.tensor([types]), position_ids=positions[None]
        )
        for layer in self._layers:
            states = layer(states, lengths)
        if not self._classifies:
            return list(states.float().split(lengths))
        firsts = torch.stack([part[:1] for part in states.split(lengths)])
        pooled = firsts if base.pooler is None else base.pooler(firsts)
        return list(self._model.classifier(pooled).float())

    def _positions(self, ids: Any) -> Any:
        padding = self._model.base_model.embeddings.position_embeddings.padding_idx
        if padding is None:
            return torch.arange(len(ids))
        # RoBERTa counts from after its padding token, and passes over any in the text.
        counts = ids != padding
        return counts.cumsum(0) * counts + padding


class _Layer:
    def __init__(self, layer: Any, config: Any) -> None:
        attention = layer.attention.self
        parts = attention.query, attention.key, attention.value
        self._weight = torch.cat([part.weight.data for part in parts])
        self._bias = torch.cat([part.bias.data for part in parts])
        for part, weight in zip(parts, self._weight.chunk(3)):
            part.weight.data = weight  # so that they are not held twice
        self._heads = config.num_attention_heads
        self._layer = layer
        is_gelu = config.hidden_act == "gelu"
        self._activate = torch.ops.aten.gelu_ if is_gelu else layer.intermediate.intermediate_act_fn

    def __call__(self, states: Any, lengths: list[int]) -> Any:
        """States are [tokens, width]."""
        layer = self._layer
        joined: Any = functional.linear(states, self._weight, self._bias)
        # [query key value, 1, heads, tokens, head's width]
        joined = joined.view(1, len(states), 3, self._heads, -1).permute(2, 0, 3, 1, 4)
        attended = [
            functional.scaled_dot_product_attention(*part)[0].transpose(0, 1)
            for part in joined.split(lengths, dim=3)
        ]
        states = _add_and_norm(layer.attention.output, torch.cat(attended).flatten(1), states)
        return _add_and_norm(layer.output, self._activate(layer.intermediate.dense(states)), states)


def _add_and_norm(output: Any, inner: Any, residual: Any) -> Any:
    summed = residual + output.dense.bias
    return output.LayerNorm(summed.addmm_(inner, output.dense.weight.T))


def _passes(sequences: Sequence[Tokens]) -> Iterator[Sequence[Tokens]]:
    """Runs of about equal size, so that the last is not a small one."""
    total = sum(len(each.ids) for each in sequences)
    size, begin, tokens = total / max(round(total / _PASS_TOKENS), 1), 0, 0.0
    for end, each in enumerate(sequences, 1):
        tokens += len(each.ids)
        if tokens >= size or end == len(sequences):
            yield sequences[begin:end]
            begin, tokens = end, tokens % size
