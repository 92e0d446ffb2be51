"""pb_utils.Tensor."""

from __future__ import annotations

from typing import Any

import numpy as np

from .. import arrays
from ..interface import Array
from . import dlpack
from .errors import TritonModelException

# In the order of the configuration's DataType, which starts at 1.
DATATYPES = (
    *("BOOL", "UINT8", "UINT16", "UINT32", "UINT64", "INT8", "INT16", "INT32", "INT64"),
    *("FP16", "FP32", "FP64", "BYTES", "BF16"),
)
_BF16 = arrays.DTYPES["BF16"]


class Tensor:
    """Always in the host's memory."""

    __slots__ = ("_name", "array")

    def __init__(self, name: str, array: Array) -> None:
        if type(array) is not np.ndarray:
            if not isinstance(array, (np.ndarray, np.generic, list, tuple)):
                raise TritonModelException(
                    f"Tensor {name!r} needs a NumPy array, not {type(array).__name__}"
                )
            array = np.asarray(array)
        self._name = name
        self.array = array

    @staticmethod
    def from_dlpack(name: str, source: Any) -> Tensor:
        return Tensor(name, dlpack.array_of(source))

    def name(self) -> str:
        return self._name

    def as_numpy(self) -> Array:
        # Comparing with BF16's layout is slow, and only a layout has names.
        if self.array.dtype.names is None or self.array.dtype != _BF16:
            return self.array
        try:
            from ml_dtypes import bfloat16
        except ModuleNotFoundError:
            raise TritonModelException(
                f"tensor {self._name!r} is BF16, which NumPy lacks: install ml_dtypes, "
                "or use to_dlpack"
            ) from None
        viewed: Array = self.array.view(bfloat16)
        return viewed

    def triton_dtype(self) -> int:
        return DATATYPES.index(arrays.datatype_of(self.array)) + 1

    def shape(self) -> list[int]:
        return list(self.array.shape)

    def is_cpu(self) -> bool:
        return True

    def to_dlpack(self) -> Any:
        return dlpack.capsule_of(self.array)

    def __dlpack__(self, stream: object = None, **_: object) -> Any:
        return self.to_dlpack()

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CPU, 0
