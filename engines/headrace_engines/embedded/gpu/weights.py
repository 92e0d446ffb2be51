"""Brings a rank's weights to the device, with the projections that share an input merged."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from ..native import checkpoint, tensors
from ..native.abi import Storage

Fill = Callable[[Tensor, checkpoint.Tensor], None]

STORED_DTYPES = {
    Storage.float32: torch.float32,
    Storage.bfloat16: torch.bfloat16,
    Storage.float16: torch.float16,
}

MERGED = (
    ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
    ("self_attn.o_proj",),
    ("mlp.gate_proj", "mlp.up_proj"),
    ("mlp.down_proj",),
)


@dataclass(frozen=True, eq=False)
class Linear:
    weight: Tensor
    bias: Tensor | None
    parts: dict[str, slice]
    """The outputs of each projection, by its name in transformers."""


@dataclass(frozen=True)
class Layer:
    qkv: Linear
    output: Linear
    gate_up: Linear
    down: Linear
    attention_norm: Tensor
    mlp_norm: Tensor
    query_norm: Tensor | None
    key_norm: Tensor | None

    @property
    def linears(self) -> tuple[Linear, ...]:
        return self.qkv, self.output, self.gate_up, self.down


def read_into(target: Tensor, source: checkpoint.Tensor) -> None:
    """A slab at a time, so that the host never holds a whole matrix."""
    for first, bits in source.slabs() if len(source.shape) == 2 else [(0, source.bits())]:
        values = torch.from_numpy(bits.view("u1")).view(STORED_DTYPES[source.storage])
        target[first : first + len(values)] = values.to(target.device)


@dataclass(frozen=True)
class Loader:
    dtype: torch.dtype
    device: torch.device
    fill: Fill

    def vector(self, source: checkpoint.Tensor) -> Tensor:
        vector = self._zeros(*source.shape)
        self.fill(vector, source)
        return vector

    def linear(self, projections: dict[str, tensors.Projection]) -> Linear:
        shapes = [each.weight.shape for each in projections.values()]
        weight = self._zeros(sum(shape[0] for shape in shapes), shapes[0][1])
        biased = any(each.bias for each in projections.values())
        bias = self._zeros(len(weight)) if biased else None
        parts, first = {}, 0
        for name, projection in projections.items():
            part = parts[name] = slice(first, first + projection.weight.shape[0])
            self.fill(weight[part], projection.weight)
            if bias is not None and projection.bias:
                self.fill(bias[part], projection.bias)
            first = part.stop
        return Linear(weight, bias, parts)

    def layer(self, layer: tensors.Layer) -> Layer:
        qkv, output, gate_up, down = (
            self.linear({f"{layer.name}.{name}": layer.projections[name] for name in names})
            for names in MERGED
        )
        return Layer(
            qkv,
            output,
            gate_up,
            down,
            self.vector(layer.attention_norm),
            self.vector(layer.mlp_norm),
            self.vector(layer.query_norm) if layer.query_norm else None,
            self.vector(layer.key_norm) if layer.key_norm else None,
        )

    def _zeros(self, *shape: int) -> Tensor:
        return torch.zeros(shape, dtype=self.dtype, device=self.device)
