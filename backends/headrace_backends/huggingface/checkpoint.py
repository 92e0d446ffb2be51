"""A checkpoint's model, loaded whole onto its device."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import torch
import transformers

from ..contract.checkpoints import ALLOW_PICKLE, NEEDS_ALLOW_PICKLE, architecture_of, head_of
from ..interface import ModelError, ModelSpec

_LOADERS = {
    "text classifier": "AutoModelForSequenceClassification",
    "image classifier": "AutoModelForImageClassification",
}
_DTYPES = ("float32", "bfloat16", "float16", "auto")


def activation_named(path: str) -> Any:
    """Such as torch.nn.modules.activation.Tanh. A checkpoint may name only torch's own."""
    kind = getattr(torch.nn.modules, path.rpartition(".")[2], None)
    if not (path.startswith("torch.nn.") and isinstance(kind, type)):
        raise ModelError(f"the activation {path!r} is not one of torch.nn's")
    return kind()


class Checkpoint:
    def __init__(self, spec: ModelSpec) -> None:
        self.folder = Path(spec.file)
        self.options = {
            "local_files_only": True,
            "trust_remote_code": spec.switch("trust_remote_code", False),
        }
        self._allows_pickle = spec.switch(ALLOW_PICKLE, False)
        settings = self.settings("config.json")
        if (head := head_of(settings)) == "other":
            raise ModelError(
                f"{architecture_of(settings)} is neither an encoder nor a classifier of whole "
                "texts or images: export it, or call it from a Python model"
            )
        if (dtype := spec.parameter("dtype") or "float32") not in _DTYPES:
            raise ModelError(f"dtype must be one of {', '.join(_DTYPES)}, not {dtype!r}")
        if spec.kind == "GPU" and not torch.cuda.is_available():
            raise ModelError("this PyTorch finds no GPU: install its CUDA build, or use KIND_CPU")
        self.check_weights(self.folder)
        torch.set_num_threads(spec.threads)
        model, report = getattr(transformers, _LOADERS.get(head, "AutoModel")).from_pretrained(
            self.folder,
            dtype=dtype,
            use_safetensors=None if self._allows_pickle else True,
            output_loading_info=True,
            **self.options,
        )
        self.classifies = head in _LOADERS
        self.takes_images = model.main_input_name == "pixel_values"
        # transformers fills what is missing with random numbers. An encoder needs no pooler.
        missing = sorted(report["missing_keys"])
        self.has_pooler = not missing
        if needed := [name for name in missing if self.classifies or "pooler." not in name]:
            raise ModelError(
                f"{self.folder} lacks {len(needed)} of the weights that its config.json calls for, "
                f"such as {needed[0]}"
            )
        self.config = model.config
        self.sentence_settings = self.settings("config_sentence_transformers.json")
        self.model = model.to(f"cuda:{spec.gpu}" if spec.kind == "GPU" else "cpu").eval()

    def check_weights(self, folder: Path) -> None:
        is_pickled = any(folder.glob("pytorch_model*.bin")) and not any(
            folder.glob("model*.safetensors")
        )
        if is_pickled and not self._allows_pickle:
            raise ModelError(f"{folder}: {NEEDS_ALLOW_PICKLE}")

    def settings(self, name: str) -> Any:
        """Of one of its JSON files. One that it lacks is empty."""
        path = self.folder / name
        try:
            return json.loads(path.read_bytes()) if path.exists() else {}
        except ValueError as error:
            raise ModelError(f"{path} is not valid JSON: {error}") from None

    @property
    def positions(self) -> int | None:
        """How many tokens it can take."""
        count: int | None = getattr(self.config, "max_position_embeddings", None)
        # RoBERTa's family numbers positions from after its padding token.
        embeddings = getattr(self.model.base_model, "embeddings", None)
        padding = getattr(getattr(embeddings, "position_embeddings", None), "padding_idx", None)
        return count if count is None or padding is None else count - padding - 1

    def run(self, features: Any) -> Any:
        model = self.model
        tensors = {
            name: each.to(model.device, model.dtype if each.is_floating_point() else None)
            for name, each in features.items()
        }
        with torch.inference_mode():
            return model(**tensors)
