"""The Llama family's forward pass, for one rank. It never waits for the device."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import linear, pad

from ..native.tensors import LlamaTensors
from ..parallel.collective import Collective
from ..runner import BLOCK_SIZE, Progress
from .adapters import Adapters
from .kernels.attention import attend
from .kernels.layout import Layout
from .kernels.rotary import Rotary, rotate_and_cache
from .kernels.rowwise import add_and_norm, embed, swiglu
from .weights import Layer, Linear, Loader


class Pass(NamedTuple):
    """A `Batch` on the device."""

    tokens: Tensor
    drawn: Tensor
    layout: Layout
    kept_rows: Tensor | None
    """None keeps all."""

    adapter_slots: Tensor | None
    """None if no row has an adapter."""


class Llama:
    def __init__(
        self,
        tensors: LlamaTensors,
        loader: Loader,
        collective: Collective | None,
        blocks: int,
        max_model_len: int,
        progress: Progress,
    ) -> None:
        config = self._config = tensors.config
        self._collective = collective
        self._first_token = tensors.vocabulary.start
        self._embedding = loader.linear({"": tensors.embedding})
        self.layers: list[Layer] = []
        for layer in tensors.layers:
            progress("loading weights", len(self.layers) / len(tensors.layers))
            self.layers.append(loader.layer(layer))
        self._final_norm = loader.vector(tensors.final_norm)
        self._output = loader.linear({"": tensors.output}) if tensors.output else self._embedding
        self.adapters: Adapters | None = None

        frequencies = torch.from_numpy(config.rope.frequencies).to(loader.device)
        angles = torch.arange(max_model_len, device=loader.device)[:, None] * frequencies
        self._turns = torch.cat([angles.cos(), angles.sin()], 1) * config.rope.amplitude
        self.cache = self._final_norm.new_zeros(
            (len(self.layers), blocks, 2, len(tensors.kv_heads), BLOCK_SIZE, config.head_dim)
        )

    def logits(self, work: Pass) -> Tensor:
        """Caches the rows' keys and values, and returns [kept rows, vocab_size]."""
        epsilon, adapters, foreign = self._config.norm_epsilon, self.adapters, None
        if adapters and work.adapter_slots is not None:
            foreign = adapters.foreign_columns(work.adapter_slots)

        def project(weights: Linear, inputs: Tensor) -> Tensor:
            outputs = linear(inputs, weights.weight, weights.bias)
            if adapters and foreign is not None:
                adapters.add_deltas(weights, inputs, outputs, foreign)
            return outputs

        change = self._sum(
            embed(self._embedding.weight, self._first_token, work.tokens, work.drawn)
        )
        residual = torch.zeros_like(change)
        for layer, cache, window in zip(self.layers, self.cache, self._config.windows, strict=True):
            normed, residual = add_and_norm(change, residual, layer.attention_norm, epsilon)
            rotary = Rotary(self._turns, layer.query_norm, layer.key_norm, epsilon)
            queries = rotate_and_cache(project(layer.qkv, normed), cache, work.layout, rotary)
            attended = attend(queries, cache, work.layout, window).flatten(1)
            change = self._sum(project(layer.output, attended))
            normed, residual = add_and_norm(change, residual, layer.mlp_norm, epsilon)
            change = self._sum(project(layer.down, swiglu(project(layer.gate_up, normed))))
        normed, _ = add_and_norm(change, residual, self._final_norm, epsilon)
        if work.kept_rows is not None:
            normed = normed.index_select(0, work.kept_rows)
        return self._gather(linear(normed, self._output.weight, self._output.bias))

    def _sum(self, part: Tensor) -> Tensor:
        if self._collective:
            self._collective.all_reduce(part)
        return part

    def _gather(self, part: Tensor) -> Tensor:
        """Every rank gets the same logits, and so draws the same tokens."""
        vocab_size = self._config.vocab_size
        if not (self._collective and len(part)):
            return part
        each = -(-vocab_size // self._collective.shard.size)
        parts = self._collective.all_gather(pad(part, (0, each - part.shape[1])))
        return parts.transpose(0, 1).flatten(1)[:, :vocab_size].contiguous()
