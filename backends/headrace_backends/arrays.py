"""NumPy arrays to and from the protocol's bytes."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from typing import Any

import numpy as np

from .contract.channel import Buffer
from .contract.datatypes import LAYOUTS, join_strings, split_strings
from .interface import Array, ModelError

DTYPES = {datatype: np.dtype(layout) for datatype, layout in LAYOUTS.items()}
_DATATYPES = {dtype: datatype for datatype, dtype in DTYPES.items()}
# Below this a copy costs less than a view.
_COPIED_BYTES = 4096


def datatype_of(array: Array) -> str:
    dtype = array.dtype
    if (datatype := _DATATYPES.get(dtype)) is not None:
        return datatype
    if dtype.kind in "SUT":
        return "BYTES"
    if dtype.name == "bfloat16":
        return "BF16"
    if (datatype := _DATATYPES.get(dtype.newbyteorder("<"))) is None:
        raise ModelError(f"the protocol has no datatype for NumPy's {dtype}")
    return datatype


def decode(datatype: str, shape: Sequence[int], data: Buffer) -> Array:
    """The array has its own memory."""
    if datatype == "BYTES":
        return object_array(split_strings(data)).reshape(shape)
    return np.ndarray(shape, DTYPES[datatype], bytearray(data))


def decode_all(
    entries: Sequence[Any], payload: Buffer, at: int, side: str
) -> tuple[dict[str, Array], int]:
    """Tensors as the contract has them, and the place after them. Raises ModelError."""
    decoded = {}
    for name, datatype, shape, size in entries:
        try:
            decoded[name] = decode(datatype, shape, payload[at : at + size])
        except (ValueError, TypeError) as error:
            # Such as an empty tensor whose other sizes are beyond NumPy.
            raise ModelError(f"{side} {name!r} is unusable: {error}", "invalid") from None
        at += size
    return decoded, at


def encode_all(
    tensors: Mapping[str, Array], wanted: Container[str]
) -> tuple[list[Any], list[Buffer]]:
    """As the contract has them, and their bytes."""
    entries, parts = [], []
    data: Buffer
    for name, array in tensors.items():
        if name in wanted:
            datatype = _DATATYPES.get(array.dtype, "BYTES")
            if datatype != "BYTES" and array.nbytes < _COPIED_BYTES:
                data = array.tobytes()
            else:
                datatype, data = _encode(array)
            entries.append((name, datatype, array.shape, len(data)))
            parts.append(data)
    return entries, parts


def object_array(elements: Sequence[object]) -> Array:
    array = np.empty(len(elements), object)
    array[:] = elements
    return array


def as_bytes(element: object) -> bytes:
    return element if isinstance(element, bytes) else str(element).encode()


def _encode(array: Array) -> tuple[str, Buffer]:
    datatype = datatype_of(array)
    if datatype == "BYTES":
        return datatype, join_strings(map(as_bytes, array.ravel().tolist()))
    if array.dtype.byteorder == ">":
        array = array.astype(DTYPES[datatype])
    if array.nbytes < _COPIED_BYTES or not array.flags.c_contiguous:
        return datatype, array.tobytes()
    return datatype, array.reshape(-1).view(np.uint8).data
