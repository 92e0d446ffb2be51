"""What a checkpoint's small files say of its size. The weights need not be there."""

import contextlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from headrace.core.errors import OperatorError
from headrace.core.settings_file import read_json_object
from headrace.repository.hub.cache import INDEX_SUFFIX, SAFETENSORS, cached_snapshot
from headrace.repository.source import HubModel
from headrace_engines.contract.shards import Shape
from headrace_engines.contract.weights import weight_bytes

# With the keys that transformers would not work out as we do, if they were left out.
_LLAMA_FAMILY = {
    "llama": (),
    "mistral": ("num_key_value_heads",),
    "qwen2": ("num_key_value_heads",),
    "qwen3": ("num_key_value_heads", "head_dim"),
}
_USUAL_POSITIONS = 2048
_MAX_HEADER_BYTES = 16 << 20
_UNREADABLE = (OperatorError, OSError, LookupError, TypeError, ValueError, AttributeError)


@dataclass(frozen=True)
class Outline:
    shape: Shape | None = None
    max_positions: int = _USUAL_POSITIONS
    stored_bytes: int = 0
    """0 if not known."""

    is_float32: bool = False
    is_llama: bool = False
    """Of that family and not quantised, so that its shape tells all."""

    has_windows: bool = False
    is_text_only: bool = False


def outline_of(location: Path | HubModel) -> Outline:
    """Of what is on the disk. What is wrong with a checkpoint is for its engine to tell."""
    folder = location if isinstance(location, Path) else cached_snapshot(location)
    if folder is None:
        return Outline()
    try:
        config = read_json_object(folder / "config.json")
        text = config.get("text_config") or config
        family = config.get("model_type")
        return Outline(
            _shape(text),
            _max_positions(text),
            _stored_bytes(folder),
            _is_float32(folder, config),
            family in _LLAMA_FAMILY
            and all(key in config for key in ("intermediate_size", *_LLAMA_FAMILY[family]))
            and not config.get("quantization_config")
            and "AutoModelForCausalLM" not in config.get("auto_map", ()),
            bool(text.get("sliding_window") and text.get("use_sliding_window", True)),
            is_text_only=text is config and "vision_config" not in config,
        )
    except _UNREADABLE:
        return Outline(stored_bytes=_stored_bytes(folder))


def _shape(config: Mapping[str, Any]) -> Shape:
    def size(*names: str, otherwise: int = 0) -> int:
        value = next((config[name] for name in names if config.get(name)), otherwise)
        if type(value) is not int or not 0 < value < 2**31:
            raise ValueError(names[0])
        return value

    heads, width = size("num_attention_heads", "n_head"), size("hidden_size", "n_embd")
    return Shape(
        size("num_hidden_layers", "n_layer"),
        heads,
        size("num_key_value_heads", otherwise=heads),
        size("head_dim", otherwise=width // heads),
        width,
        size("intermediate_size", otherwise=3 * width),
        size("vocab_size"),
        bool(config.get("tie_word_embeddings")),
    )


def _max_positions(config: Mapping[str, Any]) -> int:
    positions = config.get("max_position_embeddings") or config.get("n_positions")
    positions = int(positions or _USUAL_POSITIONS)
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    if (rope.get("rope_type") or rope.get("type")) != "yarn":
        return positions
    trained = rope.get("original_max_position_embeddings") or positions
    return max(positions, int(trained * (rope.get("factor") or 1)))


def _stored_bytes(folder: Path) -> int:
    with contextlib.suppress(*_UNREADABLE):
        index = read_json_object(folder / (SAFETENSORS + INDEX_SUFFIX))
        return int(index["metadata"]["total_size"])
    with contextlib.suppress(OSError):
        return weight_bytes(folder)
    return 0


def _is_float32(folder: Path, config: Mapping[str, Any]) -> bool:
    """The embedded engine goes by the tensors, of which config.json may be wrong."""
    with contextlib.suppress(*_UNREADABLE), min(folder.glob("*.safetensors")).open("rb") as file:
        header = json.loads(
            file.read(min(int.from_bytes(file.read(8), "little"), _MAX_HEADER_BYTES))
        )
        return all(each["dtype"] == "F32" for each in header.values() if each.get("shape", [])[1:])
    return (config.get("dtype") or config.get("torch_dtype")) == "float32"
