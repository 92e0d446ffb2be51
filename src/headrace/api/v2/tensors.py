"""Tensors from what clients send, checked against what they claim, and back to JSON's values."""

import itertools
import json
import math
import struct
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from headrace.core.errors import InvalidRequestError, quoted
from headrace.core.inference import Buffer, Tensor
from headrace.core.signature import Shape
from headrace_backends.contract.datatypes import (
    ITEM_BYTES,
    LAYOUTS,
    STRUCT_CODES,
    join_strings,
    split_strings,
)

# BF16 goes by way of float32.
_CODES = STRUCT_CODES | {"BF16": "f"}
_FLOATS = ("FP16", "BF16", "FP32", "FP64")
_TYPES: dict[str, set[type]] = {
    **{datatype: {int, float} if datatype in _FLOATS else {int} for datatype in _CODES},
    **{"BOOL": {bool}, "BYTES": {str, bytes}},
}
# NumPy 1's limits. Even an empty array must have a size that can be multiplied out.
_MAX_AXES = 32
_MAX_ELEMENTS = 1 << 56
# From here a float32 rounds to BF16's infinity.
_BF16_LIMIT = float.fromhex("0x1.ffp127")
_LENGTH = struct.Struct("<I")
# A call into C holds the GIL to its end, so long lists go through it in slices.
_SLICE = 1 << 16
_WRITTEN_SLICE = 1 << 13


def count_elements(name: str, datatype: str, shape: Shape) -> int:
    if datatype not in LAYOUTS:
        raise _fault(name, f"has the datatype {quoted(datatype)}; expected {', '.join(LAYOUTS)}")
    if len(shape) > _MAX_AXES:
        raise _fault(name, f"has {len(shape)} axes; expected at most {_MAX_AXES}")
    if shape and min(shape) < 0:
        raise _fault(name, f"has the shape {list(shape)}; expected sizes of 0 or more")
    count = math.prod(shape)
    if (count or math.prod(filter(None, shape))) > _MAX_ELEMENTS:
        raise _fault(name, "has a shape that no memory can hold")
    return count


def check_size(name: str, datatype: str, shape: Shape, size: int) -> int:
    """Gives the number of elements. BYTES can be checked only once they are read."""
    count = count_elements(name, datatype, shape)
    if datatype != "BYTES" and size != (wanted := count * ITEM_BYTES[datatype]):
        raise _fault(name, f"must have {wanted} bytes, as {datatype} {list(shape)}; got {size}")
    return count


def from_bytes(name: str, datatype: str, shape: Shape, data: Buffer) -> Tensor:
    count = check_size(name, datatype, shape, len(data))
    if datatype == "BYTES":
        _check_strings(name, count, data)
    elif datatype == "BOOL" and (strays := bytes(data).translate(None, b"\0\1")):
        raise _fault(name, f"is BOOL, so each byte must be 0 or 1; got {strays[0]}")
    return Tensor(name, datatype, shape, data)


def from_values(name: str, datatype: str, shape: Shape, values: Sequence[Any]) -> Tensor:
    """The values are flat, or nested lists. A slice of them must be a list."""
    count = count_elements(name, datatype, shape)
    values = flattened(name, values)
    if len(values) != count:
        raise _fault(name, f"must have {count} values, for shape {list(shape)}; got {len(values)}")
    parts: list[bytes] = []
    try:
        for some in _slices(values) if count > _SLICE else (values[:],):
            if not set(map(type, some)) <= _TYPES[datatype]:
                break
            parts.append(_packed(datatype, some))
        else:
            return Tensor(name, datatype, shape, b"".join(parts))
    except (struct.error, OverflowError, UnicodeError):
        pass
    at = next(at for at in range(len(parts) * _SLICE, count) if not _fits(datatype, values[at]))
    shown = "a list" if isinstance(values[at], list) else json.dumps(values[at])[:40]
    raise _fault(name, f"is {datatype}, which cannot hold {shown}, the value at index {at}")


def flattened(name: str, values: Sequence[Any]) -> Sequence[Any]:
    while values and isinstance(values[0], list):
        width = len(values[0])
        flat: list[Any] = []
        for rows in _slices(values, _SLICE // (width + 1) + 1):
            if set(map(type, rows)) != {list} or set(map(len, rows)) != {width}:
                raise _fault(name, "has nested lists of unequal lengths")
            flat += itertools.chain.from_iterable(rows)
        values = flat
    return values


def to_values(tensor: Tensor) -> Sequence[Any]:
    """Flat. Raises UnicodeDecodeError for BYTES that are not text."""
    datatype, data = tensor.datatype, tensor.data
    if datatype == "BYTES":
        return [each.decode() for each in split_strings(data)]
    count = len(data) // ITEM_BYTES[datatype]
    if datatype == "BF16":
        narrow, data = bytes(data), bytearray(4 * count)
        data[2::4], data[3::4] = narrow[::2], narrow[1::2]
    return struct.unpack(f"<{count}{_CODES[datatype]}", data)


def to_json(tensor: Tensor, *, bare_if_one: bool = False) -> object:
    """For msgspec's encoder."""
    try:
        if math.prod(tensor.shape) <= _WRITTEN_SLICE:
            return _shown(tensor.datatype, to_values(tensor), bare_if_one)
        runs = (_shown(tensor.datatype, each, False) for each in _value_slices(tensor))
        return msgspec.Raw(b"[%b]" % b",".join(msgspec.json.encode(run)[1:-1] for run in runs))
    except UnicodeDecodeError:
        raise InvalidRequestError(
            f"Output {tensor.name!r} is not UTF-8, so JSON cannot hold it: ask for binary data."
        ) from None


def _shown(datatype: str, values: Sequence[Any], bare_if_one: bool) -> object:
    shown = values[0] if bare_if_one and len(values) == 1 else values
    if datatype in _FLOATS and not math.isfinite(sum(values)):
        # msgspec would write null. Triton's clients read NaN and Infinity.
        return msgspec.Raw(json.dumps(shown, separators=(",", ":")))
    return shown


def _value_slices(tensor: Tensor) -> Iterator[Sequence[Any]]:
    if tensor.datatype == "BYTES":
        return _slices(to_values(tensor), _WRITTEN_SLICE)
    runs = _slices(memoryview(tensor.data), _WRITTEN_SLICE * ITEM_BYTES[tensor.datatype])
    return (to_values(msgspec.structs.replace(tensor, data=run)) for run in runs)


def _slices(values: Sequence[Any], size: int = _SLICE) -> Iterator[Sequence[Any]]:
    return (values[at : at + size] for at in range(0, len(values), size))


def _packed(datatype: str, values: Sequence[Any]) -> bytes:
    if datatype == "BYTES":
        return join_strings([each.encode() if isinstance(each, str) else each for each in values])
    data = struct.pack(f"<{len(values)}{_CODES[datatype]}", *values)
    return _narrowed(data) if datatype == "BF16" else data


def _narrowed(data: bytes) -> bytes:
    """From float32 to BF16, rounding to the nearest and from a tie to even."""
    if any(_BF16_LIMIT <= abs(each) < math.inf for each in memoryview(data).cast("f")):
        raise OverflowError
    halves = [(bits + 0x7FFF + (bits >> 16 & 1)) >> 16 for bits in memoryview(data).cast("I")]
    return struct.pack(f"<{len(halves)}H", *halves)


def _fits(datatype: str, value: object) -> bool:
    try:
        return type(value) in _TYPES[datatype] and bool(_packed(datatype, [value]))
    except (struct.error, OverflowError, UnicodeError):
        return False


def _check_strings(name: str, count: int, data: Buffer) -> None:
    at, found, size = 0, 0, len(data)
    while found < count and at + _LENGTH.size <= size:
        at += _LENGTH.size + _LENGTH.unpack_from(data, at)[0]
        found += at <= size
    if found < count or at != size:
        came = f"{found} in its {size} bytes" if found < count else f"{size - at} bytes more"
        raise _fault(name, f"must have {count} strings, each after its 4-byte length; got {came}")


def _fault(name: str, problem: str) -> InvalidRequestError:
    return InvalidRequestError(f"Input {quoted(name)} {problem}.", name)
