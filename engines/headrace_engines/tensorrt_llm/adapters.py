"""LoRA adapters, held against the model before TensorRT-LLM sees them.

The engine checks their shapes in the middle of a step, and takes one rank and scale for all layers.
"""

import asyncio
import json
import re
from collections.abc import Mapping
from typing import Any

from safetensors import SafetensorError, safe_open

from ..contract.adapter_config import MALFORMED, rank_and_scale
from ..contract.adapters import CONFIG_FILE, WEIGHTS_FILE
from ..contract.refusal import RefusedError
from ..outside.adapter_copies import Copy
from .options import LORA_MODULES

_FACTOR = re.compile(r".*\.layers\.(\d+)\.(?:self_attn|mlp)\.(\w+)\.lora_([AB])\.weight")


def adapter_id(copy: Copy) -> int:
    """The engine's cached blocks go by it, so it outlasts the copy."""
    return int(copy.digest[:15], 16)


class TensorRtLoader:
    def __init__(self, model: Mapping[str, Any], lora_config: Any) -> None:
        """`model` is the checkpoint's configuration."""
        self._model = model
        self._lora_config = lora_config

    async def load(self, copy: Copy) -> None:
        try:
            await asyncio.to_thread(self._check, copy)
        except (*MALFORMED, SafetensorError) as error:
            raise RefusedError(f"the adapter's files are malformed: {error}") from None

    async def unload(self, copy: Copy) -> None:
        """The engine drops those used least by itself."""

    def _check(self, copy: Copy) -> None:
        config = json.loads((copy.folder / CONFIG_FILE).read_bytes())
        if config.get("rank_pattern") or config.get("alpha_pattern"):
            raise RefusedError("TensorRT-LLM supports neither rank_pattern nor alpha_pattern")
        rank, _ = rank_and_scale(config, "", self._lora_config.max_lora_rank)
        with safe_open(copy.folder / WEIGHTS_FILE, "numpy") as file:
            shapes = {name: tuple(file.get_slice(name).get_shape()) for name in file.keys()}  # noqa: SIM118
        if not shapes:
            raise RefusedError("the adapter has no weights")
        layers = self._layer_shapes()
        for name, shape in shapes.items():
            match = _FACTOR.fullmatch(name)
            if (
                not match
                or match[2] not in layers
                or int(match[1]) >= self._model["num_hidden_layers"]
            ):
                raise RefusedError(f"the adapter holds {name}, which cannot take a delta here")
            outputs, inputs = layers[match[2]]
            if shape != ((rank, inputs) if match[3] == "A" else (outputs, rank)):
                raise RefusedError(f"the adapter does not fit the model: {name} is {shape}")
            if any(name.replace(f"lora_{match[3]}", f"lora_{half}") not in shapes for half in "AB"):
                raise RefusedError(f"the adapter has only one of lora_A and lora_B in {name}")

    def _layer_shapes(self) -> dict[str, tuple[int, int]]:
        """Outputs and inputs, of those that the engine has made room for."""
        model = self._model
        hidden, inner, heads = (
            model[key] for key in ("hidden_size", "intermediate_size", "num_attention_heads")
        )
        head = model.get("head_dim") or hidden // heads
        keys = (model.get("num_key_value_heads") or heads) * head
        shapes = {
            "q_proj": (heads * head, hidden),
            "k_proj": (keys, hidden),
            "v_proj": (keys, hidden),
            "o_proj": (hidden, heads * head),
            "gate_proj": (inner, hidden),
            "up_proj": (inner, hidden),
            "down_proj": (hidden, inner),
        }
        targets = self._lora_config.lora_target_modules
        return {name: shape for name, shape in shapes.items() if LORA_MODULES[name] in targets}
