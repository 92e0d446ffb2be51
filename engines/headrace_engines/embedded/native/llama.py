"""The Llama family's forward pass, or one rank's share of it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..runner import Progress
from .abi import Finish
from .arena import Floats
from .batch import FlatBatch
from .program import Heads, Program
from .tensors import Layer, LlamaTensors
from .weights import Packer

if TYPE_CHECKING:
    from ..parallel.collective import Collective

_QKV = ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj")
_GATED = ("mlp.gate_proj", "mlp.up_proj")


class Llama:
    """Packs the weights, and adds the operations to a program."""

    def __init__(
        self,
        tensors: LlamaTensors,
        program: Program,
        packer: Packer,
        cache_element_bytes: int,
        collective: Collective | None,
    ) -> None:
        self._tensors = tensors
        self._program = program
        self._packer = packer
        self._cache_element_bytes = cache_element_bytes
        self._collective = collective
        config = tensors.config
        self._heads = heads = Heads(len(tensors.heads), len(tensors.kv_heads), config.head_dim)
        self._hidden = program.buffer(config.hidden_size)
        self._gated = program.buffer(len(tensors.shard.part(config.intermediate_size)))
        self._qkv = program.buffer((heads.queries + 2 * heads.kv) * heads.dim)
        self._attended = program.buffer(heads.queries * heads.dim)

    def build(self, progress: Progress) -> Floats:
        """Returns the buffer of this rank's logits, which is equally wide on all."""
        tensors, program, packer = self._tensors, self._program, self._packer
        table = packer.table(tensors.embedding)
        program.embed(table, len(tensors.vocabulary), self._hidden)
        if self._collective:
            program.pause(self._blank_foreign_rows)
            program.pause(self._sum_over_ranks)
        for index, layer in enumerate(tensors.layers):
            progress("loading weights", index / len(tensors.layers))
            self._attention(layer, tensors.config.windows[index])
            if layer is tensors.layers[-1]:
                program.keep_rows_with_logits(self._hidden, self._attended)
            self._add_to_hidden(layer, "self_attn.o_proj", self._attended)
            weights = packer.gated(*(layer.projections[name] for name in _GATED))
            norm, modules = packer.vector(layer.mlp_norm), _modules(layer, *_GATED)
            program.linear(weights, self._hidden, self._gated, Finish.swiglu, norm, modules)
            self._add_to_hidden(layer, "mlp.down_proj", self._gated)
        logits = program.buffer(tensors.shard.longest_part(tensors.config.vocab_size))
        head = packer.table(tensors.output) if tensors.output else table
        program.linear(head, self._hidden, logits, norm=packer.vector(tensors.final_norm))
        return logits

    def _attention(self, layer: Layer, window: int) -> None:
        program, packer = self._program, self._packer
        weights = packer.side_by_side(*(layer.projections[name] for name in _QKV))
        norm, modules = packer.vector(layer.attention_norm), _modules(layer, *_QKV)
        program.linear(weights, self._hidden, self._qkv, Finish.store, norm, modules)
        norms = (
            packer.vector(each) if each else None for each in (layer.query_norm, layer.key_norm)
        )
        bias = layer.projections["self_attn.k_proj"].bias
        program.attention(
            self._heads,
            self._cache_element_bytes,
            self._qkv,
            self._attended,
            window,
            *norms,
            key_bias=bias.floats() if bias else None,
        )

    def _add_to_hidden(self, layer: Layer, name: str, source: Floats) -> None:
        weights = self._packer.side_by_side(layer.projections[name])
        # Only the first rank keeps the residual, so that the sum has it once.
        finish = Finish.store if self._tensors.shard.rank else Finish.add
        self._program.linear(weights, source, self._hidden, finish, None, _modules(layer, name))
        if self._collective:
            self._program.pause(self._sum_over_ranks)

    def _blank_foreign_rows(self, batch: FlatBatch, rows: int) -> None:
        self._hidden[batch.foreign_rows] = 0

    def _sum_over_ranks(self, batch: FlatBatch, rows: int) -> None:
        assert self._collective
        self._collective.sum_rows(self._hidden[:rows])


def _modules(layer: Layer, *names: str) -> list[str]:
    return [f"{layer.name}.{name}" for name in names]
