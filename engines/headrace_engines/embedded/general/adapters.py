"""LoRA on any transformers model: hooks that are on its linear layers only during a pass."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import torch
from transformers.pytorch_utils import Conv1D

from headrace_engines.embedded.lora import read_adapter
from headrace_engines.embedded.parallel.shard import Cut

_Factors = tuple[torch.Tensor, torch.Tensor]


class Adapters:
    def __init__(self, model: torch.nn.Module, run: Callable[[], object], max_rank: int) -> None:
        """`run` makes a pass. A layer that it never calls, as in a vision tower, is no target."""
        self._max_rank = max_rank
        self._layers: dict[str, torch.nn.Module] = {}
        self._targets: dict[str, Cut] = {}
        self._factors: dict[str, dict[str, _Factors]] = {"": {}}
        with ExitStack() as hooks:
            for name, layer in model.named_modules():
                if isinstance(layer, torch.nn.Linear | Conv1D):
                    hooks.enter_context(layer.register_forward_hook(partial(self._note, name)))
            run()

    def add(self, digest: str, folder: Path) -> None:
        self._factors[digest] = {
            name: (torch.from_numpy(delta.down), torch.from_numpy(delta.up))
            for name, delta in read_adapter(folder, self._targets, self._max_rank).items()
        }

    def remove(self, digest: str) -> None:
        del self._factors[digest]

    @contextmanager
    def applied(self, digest: str) -> Iterator[None]:
        with ExitStack() as hooks:
            for name, factors in self._factors[digest].items():
                hooks.enter_context(
                    self._layers[name].register_forward_hook(partial(_add, factors))
                )
            yield

    def _note(
        self, name: str, layer: torch.nn.Module, inputs: tuple[torch.Tensor], output: object
    ) -> None:
        # A router is a linear layer that may give more than its product.
        if inputs and isinstance(output, torch.Tensor):
            shape = output.shape[-1], inputs[0].shape[-1]
            self._layers[name] = layer
            self._targets[name] = Cut(shape, range(shape[0]), range(shape[1]))


def _add(
    factors: _Factors, layer: torch.nn.Module, inputs: tuple[torch.Tensor], output: torch.Tensor
) -> torch.Tensor:
    down, up = factors
    return (output + inputs[0].float() @ down.T @ up.T).to(output.dtype)
