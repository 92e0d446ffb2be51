"""A tensor model's inputs: made up from its metadata, or filled from the user's file."""

import math
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from headrace.bench.prompts import Prompts
from headrace.bench.v2 import Input
from headrace.core.errors import InvalidRequestError, OperatorError, quoted
from headrace.core.inference import Tensor
from headrace.core.settings_file import read_json_object
from headrace.core.signature import Shape, shape_for
from headrace_backends.contract.datatypes import LAYOUTS, join_strings

_MOST_ELEMENTS = 1 << 27
_WORDS_IN_A_STRING = 16


class _Content(msgspec.Struct):
    content: list[Any]
    shape: Shape | None = None


Example = Mapping[str, list[Any] | _Content]
"""One request's values, by input."""


class _File(msgspec.Struct):
    data: list[dict[str, list[Any] | _Content]]


def read_examples(path: Path) -> Sequence[Example]:
    """The file is perf_analyzer's: {"data": [{"INPUT": [1, 2]}, ...]}."""
    try:
        examples = msgspec.convert(read_json_object(path), _File).data
    except msgspec.ValidationError as error:
        raise OperatorError(f'{path}: {error}; write {{"data": [{{"INPUT": [1, 2]}}]}}') from None
    if not examples:
        raise OperatorError(f"{path}: its data is empty")
    return examples


def make_tensors(
    inputs: Sequence[Input], optional: Collection[str], shapes: Mapping[str, Shape], given: Example
) -> list[Tensor]:
    """An optional input is sent only if it is named."""
    names, named = [each.name for each in inputs], {*shapes, *given}
    for name in sorted(named.difference(names)):
        raise OperatorError(f"the model has no input {quoted(name)}; it has {', '.join(names)}")
    tensors = []
    for each in inputs:
        if each.name in named or each.name not in optional:
            try:
                tensors.append(_tensor(each, shapes.get(each.name), given.get(each.name)))
            except (ValueError, TypeError, OverflowError, InvalidRequestError) as error:
                raise OperatorError(f"input {each.name!r} ({each.datatype}): {error}") from None
    return tensors


def _tensor(spec: Input, shape: Shape | None, given: list[Any] | _Content | None) -> Tensor:
    if spec.datatype not in LAYOUTS:
        raise ValueError("this datatype is not in the protocol")
    if isinstance(given, _Content):
        return _tensor(spec, given.shape or shape, given.content)
    values = None if given is None else np.array(given, object)
    if shape is None and values is not None:
        is_flat = values.ndim == 1
        shape = shape_for(spec.name, values.size, spec.shape) if is_flat else values.shape
    shape = _fitted(shape, spec.shape) if shape else tuple(abs(size) for size in spec.shape)
    if (count := math.prod(shape)) > _MOST_ELEMENTS:
        raise ValueError(f"the shape {list(shape)} has over {_MOST_ELEMENTS:,} elements")
    if values is None:
        values = _made_up(spec.datatype, count)
    elif values.size != count:
        raise ValueError(f"the shape {list(shape)} needs {count} values; got {values.size}")
    return Tensor(spec.name, spec.datatype, shape, _encoded(values.ravel(), spec.datatype))


def _fitted(shape: Shape, pattern: Shape) -> Shape:
    """The batch's axis may be left out, as perf_analyzer's users do."""
    whole = (1, *shape) if len(shape) == len(pattern) - 1 else shape
    if len(whole) != len(pattern) or any(
        size < 0 or wanted not in (-1, size) for size, wanted in zip(whole, pattern, strict=True)
    ):
        raise ValueError(f"the shape {list(shape)} does not fit the model's {list(pattern)}")
    return whole


def _made_up(datatype: str, count: int) -> np.ndarray:
    if datatype == "BYTES":
        return np.full(count, Prompts().text(words=_WORDS_IN_A_STRING), object)
    # One is a valid token id, index and mask, where a random integer is none of them.
    is_float = "F" in datatype
    return np.random.default_rng(0).random(count, np.float32) if is_float else np.ones(count, "u1")


def _encoded(values: np.ndarray, datatype: str) -> bytes:
    if datatype == "BYTES":
        return join_strings(str(each).encode() for each in values)
    if datatype == "BF16":
        return bytes((values.astype("<f4").view("<u4") >> 16).astype("<u2"))
    typed: np.ndarray = values.astype(LAYOUTS[datatype])
    if typed.dtype.kind != "f" and (typed != values).any():
        raise ValueError(f"it cannot hold {values[typed != values][0]!r}")
    return typed.tobytes()
