"""Triton kernels, each beside a plain PyTorch twin.

No integer that changes from step to step is a kernel's argument, unless it is listed as not to be
specialised on: Triton would compile the kernel again, while streams wait.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Concatenate, Generic, ParamSpec, TypeVar

from torch import Tensor

_P = ParamSpec("_P")
_R = TypeVar("_R")


@dataclass(frozen=True)
class Twinned(Generic[_P, _R]):
    """One operation. Tensors on the CPU go to the twin."""

    kernel: Callable[Concatenate[Tensor, _P], _R]
    twin: Callable[Concatenate[Tensor, _P], _R]

    def __call__(self, first: Tensor, /, *args: _P.args, **kwargs: _P.kwargs) -> _R:
        return (self.twin if first.is_cpu else self.kernel)(first, *args, **kwargs)


def padded(size: int) -> int:
    """The next power of two, which every side of a Triton tile is."""
    return 1 << (size - 1).bit_length()
