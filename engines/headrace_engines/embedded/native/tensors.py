"""Where a rank's share of a Llama lies in the checkpoint. Nothing is read but its headers."""

from dataclasses import dataclass

from ...contract.shards import Shape
from ..parallel.shard import Cut, Shard
from .checkpoint import Checkpoint, Tensor
from .config import LlamaConfig


@dataclass(frozen=True)
class Projection:
    """One linear layer of the checkpoint."""

    weight: Tensor
    bias: Tensor | None = None


@dataclass(frozen=True)
class Layer:
    name: str
    """In transformers, and so in an adapter: "model.layers.0"."""

    projections: dict[str, Projection]
    """By the names within the layer: "self_attn.q_proj"."""

    attention_norm: Tensor
    mlp_norm: Tensor
    query_norm: Tensor | None
    key_norm: Tensor | None


class LlamaTensors:
    """Biases and head norms are there if the checkpoint has them. Raises StartError."""

    def __init__(self, config: LlamaConfig, checkpoint: Checkpoint, shard: Shard) -> None:
        self._checkpoint = checkpoint
        self.config = config
        self.shard = shard
        self.shape = Shape(
            layers=len(config.windows),
            heads=config.heads,
            kv_heads=config.kv_heads,
            head_dim=config.head_dim,
            hidden_size=config.hidden_size,
            intermediate_size=config.intermediate_size,
            vocab_size=config.vocab_size,
            tied_embeddings=config.tied_embeddings,
        )
        self.heads, self.kv_heads = shard.heads(self.shape)
        self.vocabulary = shard.part(config.vocab_size)
        self._cuts = shard.layer_cuts(self.shape)

        # A checkpoint saved from the bare decoder has no prefix.
        root = "" if "embed_tokens.weight" in checkpoint else "model."
        table, table_cut = f"{root}embed_tokens", shard.table_cut(self.shape)
        if config.tied_embeddings and f"{table}.weight" not in checkpoint:
            table = "lm_head"
        self.embedding = self._projection(table, table_cut)
        self.layers = [self._layer(root, index) for index in range(self.shape.layers)]
        self.final_norm = checkpoint.tensor(f"{root}norm.weight", config.hidden_size)
        self.output = None if config.tied_embeddings else self._projection("lm_head", table_cut)
        """None if the embedding serves."""

    def adapter_targets(self) -> dict[str, Cut]:
        return {
            f"{layer.name}.{name}": cut for layer in self.layers for name, cut in self._cuts.items()
        }

    def _layer(self, root: str, index: int) -> Layer:
        stored, config = f"{root}layers.{index}", self.config

        def norm(name: str, size: int = config.hidden_size) -> Tensor:
            return self._checkpoint.tensor(f"{stored}.{name}.weight", size)

        def head_norm(name: str) -> Tensor | None:
            present = f"{stored}.{name}.weight" in self._checkpoint
            return norm(name, config.head_dim) if present else None

        return Layer(
            name=f"model.layers.{index}",
            projections={
                name: self._projection(f"{stored}.{name}", cut) for name, cut in self._cuts.items()
            },
            attention_norm=norm("input_layernorm"),
            mlp_norm=norm("post_attention_layernorm"),
            query_norm=head_norm("self_attn.q_norm"),
            key_norm=head_norm("self_attn.k_norm"),
        )

    def _projection(self, name: str, cut: Cut) -> Projection:
        weight = self._checkpoint.tensor(f"{name}.weight", *cut.shape).part(cut.outputs, cut.inputs)
        if not (cut.has_bias and f"{name}.bias" in self._checkpoint):
            return Projection(weight)
        bias = self._checkpoint.tensor(f"{name}.bias", cut.shape[0])
        return Projection(weight, bias.part(cut.outputs))
