"""From tokens' states to an embedding, as the checkpoint's sentence-transformers files say."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from safetensors.torch import load_file
from torch.nn import functional

from ..contract.encoders import EMBEDDING
from ..interface import Array, ModelError, ModelSpec
from .checkpoint import Checkpoint, activation_named

_Step = Callable[[Any], Any]


def _weighted_mean(states: Any, skipped: int) -> Any:
    weights = torch.arange(skipped + 1, skipped + len(states) + 1, dtype=states.dtype)
    return weights @ states / weights.sum()


# Of [tokens, width], and how many came before. In the order in which older files join them.
_POOLINGS: dict[str, Callable[[Any, int], Any]] = {
    "cls": lambda states, _: states[0],
    "max": lambda states, _: states.amax(0),
    "mean": lambda states, _: states.mean(0),
    "mean_sqrt_len_tokens": lambda states, _: states.sum(0) / len(states) ** 0.5,
    "weightedmean": _weighted_mean,
    "lasttoken": lambda states, _: states[-1],
}
_MODULES = ("Transformer", "Pooling", "Dense", "Normalize", "Dropout")


class Embedder:
    def __init__(self, checkpoint: Checkpoint, spec: ModelSpec) -> None:
        modules = [
            (each["type"].rpartition(".")[2], each["path"])
            for each in checkpoint.settings("modules.json")
        ]
        if others := [kind for kind, _ in modules if kind not in _MODULES]:
            raise ModelError(
                f"modules.json has {others[0]}, but only {', '.join(_MODULES)} are supported"
            )
        if strays := [path for _, path in modules if path[:1] == "/" or ".." in path.split("/")]:
            raise ModelError(f"modules.json names {strays[0]!r}, which is outside its folder")
        folder = dict(modules).get("Pooling")
        settings = {} if folder is None else checkpoint.settings(f"{folder}/config.json")
        self._includes_prompt = settings.get("include_prompt", True)
        chosen = spec.parameter("pooling") or ("mean" if folder is None else None)
        self._poolings = [chosen] if chosen else _poolings_in(settings)
        if not self._poolings or not set(self._poolings) <= _POOLINGS.keys():
            raise ModelError(
                f"the pooling is {' and '.join(self._poolings)!r}: set the parameter pooling to "
                f"one of {', '.join(_POOLINGS)}"
            )
        self._steps: list[_Step] = [
            _dense(checkpoint, path) if kind == "Dense" else functional.normalize
            for kind, path in modules
            if kind in ("Dense", "Normalize")
        ]
        normalizes = self._steps[-1:] == [functional.normalize]
        if spec.switch("normalize", normalizes) != normalizes:
            self._steps = self._steps[:-1] if normalizes else [*self._steps, functional.normalize]
        self._width = checkpoint.sentence_settings.get("truncate_dim")

    def pooled(self, states: Any, prompt_length: int) -> Any:
        skipped = 0 if self._includes_prompt else min(prompt_length, len(states) - 1)
        return torch.cat([_POOLINGS[how](states[skipped:], skipped) for how in self._poolings])

    def outputs(self, pooled: Any) -> dict[str, Array]:
        for step in self._steps:
            pooled = step(pooled)
        return {EMBEDDING: pooled[:, : self._width].numpy()}


def _poolings_in(settings: dict[str, Any]) -> Sequence[str]:
    if named := settings.get("pooling_mode"):
        return [named] if isinstance(named, str) else list(named)
    # Older files have a switch for each way, such as pooling_mode_mean_tokens.
    endings = "", "_token", "_tokens"
    return [
        how for how in _POOLINGS if any(settings.get(f"pooling_mode_{how}{end}") for end in endings)
    ]


def _dense(checkpoint: Checkpoint, path: str) -> _Step:
    settings, folder = checkpoint.settings(f"{path}/config.json"), checkpoint.folder / path
    names = {settings.get(f"module_{side}_name") for side in ("input", "output")}
    if names - {None, "sentence_embedding"}:
        raise ModelError(f"{folder} does not act on the pooled embedding, as only such a Dense may")
    checkpoint.check_weights(folder)
    if (folder / "model.safetensors").exists():
        stored = load_file(folder / "model.safetensors")
    elif (folder / "pytorch_model.bin").exists():
        stored = torch.load(folder / "pytorch_model.bin", "cpu", weights_only=True)
    else:
        raise ModelError(f"modules.json has Dense, but {folder} has no model.safetensors")
    weights = {name: tensor.float() for name, tensor in stored.items()}
    activate = activation_named(settings.get("activation_function", "torch.nn.Tanh"))

    def dense(pooled: Any) -> Any:
        result = activate(
            functional.linear(pooled, weights["linear.weight"], weights.get("linear.bias"))
        )
        if not settings.get("use_residual"):
            return result
        across = weights.get("residual.weight")
        return result + (pooled if across is None else functional.linear(pooled, across))

    return dense
