"""Reads a LoRA adapter in PEFT's layout, without torch."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..contract.adapter_config import MALFORMED, check_config, rank_and_scale
from ..contract.adapters import CONFIG_FILE, WEIGHTS_FILE
from ..contract.refusal import RefusedError
from .native import NotTunedError
from .native.checkpoint import Tensor, read_header
from .parallel.shard import Cut

_FACTOR = re.compile(r"(?:base_model\.model\.)?(.+)\.lora_([AB])\.weight")


@dataclass(frozen=True)
class Delta:
    """A linear layer's output gains `input @ down.T @ up.T`."""

    down: NDArray[np.float32]
    """[rank, inputs]"""

    up: NDArray[np.float32]
    """[outputs, rank], with the adapter's scale in it."""


def read_adapter(folder: Path, targets: Mapping[str, Cut], max_rank: int) -> dict[str, Delta]:
    """`targets` are the linear layers that can take a delta, by their names in transformers.

    Each delta is cut as its layer is. Raises RefusedError, and on every rank alike.
    """
    try:
        config = json.loads((folder / CONFIG_FILE).read_bytes())
        check_config(config)
        factors = _factors(dict(read_header(folder / WEIGHTS_FILE)))
        deltas = {}
        for module, (down, up) in factors.items():
            # An adapter trained on the bare decoder lacks the prefix.
            name = next((n for n in (module, f"model.{module}") if n in targets), None)
            if name is None:
                raise RefusedError(f"the adapter changes {module}, which cannot take a delta here")
            rank, scale = rank_and_scale(config, module, max_rank)
            deltas[name] = _delta(module, down, up, targets[name], rank, scale)
        return deltas
    except OSError as error:
        raise RefusedError(f"the worker cannot read the adapter: {error.strerror}") from None
    except (*MALFORMED, NotTunedError) as error:
        raise RefusedError(f"the adapter's files are malformed: {error}") from None


def _factors(tensors: Mapping[str, Tensor]) -> dict[str, tuple[Tensor, Tensor]]:
    halves: dict[str, dict[str, Tensor]] = {}
    for name, tensor in tensors.items():
        if not (match := _FACTOR.fullmatch(name)):
            what = "an embedding" if re.search("embed|lm_head", name) else "more than LoRA factors"
            raise RefusedError(f"the adapter holds {what} ({name}), which is not supported")
        halves.setdefault(match[1], {})[match[2]] = tensor
    if not halves:
        raise RefusedError("the adapter has no weights")
    for module, pair in halves.items():
        if len(pair) < 2:
            raise RefusedError(f"the adapter has only one of lora_A and lora_B for {module}")
    return {module: (pair["A"], pair["B"]) for module, pair in halves.items()}


def _delta(module: str, down: Tensor, up: Tensor, cut: Cut, rank: int, scale: float) -> Delta:
    outputs, inputs = cut.shape
    if (down.shape, up.shape) != ((rank, inputs), (outputs, rank)):
        raise RefusedError(
            f"the adapter does not fit the model: {module} has factors {down.shape} and "
            f"{up.shape}, where rank {rank} needs {(rank, inputs)} and {(outputs, rank)}"
        )
    # Both are read whole, so that all ranks come to the same verdict.
    with np.errstate(all="ignore"):
        a, b = down.floats(), up.floats() * np.float32(scale)
    if not (np.isfinite(a).all() and np.isfinite(b).all()):
        raise RefusedError(f"the adapter has values that are not finite in {module}")
    return Delta(a.take(cut.inputs, axis=1), b.take(cut.outputs, axis=0))
