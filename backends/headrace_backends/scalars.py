"""Triton's configurations give a scalar the dims [1], so clients send and get one element."""

from __future__ import annotations

from collections.abc import Collection

from .interface import Array, Config
from .joined import Predict


def with_scalars(config: Config, scalars: Collection[str], predict: Predict) -> Predict:
    """`scalars` names the tensors that have no axis in the model, as far as it says."""
    names = {
        entry["name"]
        for entry in (*config["input"], *config["output"])
        if entry["name"] in scalars and entry["dims"] == [1] and "reshape" not in entry
    }
    if not names:
        return predict

    def reshaping(inputs: dict[str, Array], wanted: list[str]) -> dict[str, Array]:
        inputs = {name: a.reshape(()) if name in names else a for name, a in inputs.items()}
        outputs = predict(inputs, wanted)
        return {
            name: a.reshape(1) if name in names and not a.ndim else a for name, a in outputs.items()
        }

    return reshaping
