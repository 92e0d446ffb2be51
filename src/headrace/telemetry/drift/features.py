"""Which numbers are read from a model's requests and answers, and how."""

import itertools
import math
import zlib
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from random import randrange
from typing import Literal

import numpy as np

from headrace.core.generation import FinishReason
from headrace.core.inference import Buffer, Tensor
from headrace.core.signature import Signature, TensorSpec
from headrace.telemetry.drift.histograms import Values
from headrace.telemetry.drift.report import Side
from headrace.telemetry.drift.settings import MAX_ELEMENTS
from headrace_backends.contract.datatypes import LAYOUTS

_HASHED_BYTES = 256

Kind = Literal["number", "text", "finish_reason"]
"""Text stands as 16 bits of a hash, and a finish reason as its number."""


@dataclass(frozen=True, slots=True)
class Feature:
    name: str
    side: Side
    kind: Kind = "number"
    form: str = ""
    """Its tensor's datatype and shape. If they change, it is another feature."""

    @property
    def key(self) -> str:
        return f"{self.side} {self.name} {self.form}".rstrip()


OF_AN_LLM = (
    Feature("prompt_tokens", "input"),
    Feature("completion_tokens", "output"),
    Feature("finish_reason", "output", "finish_reason"),
)
FINISH_REASONS: dict[FinishReason, int] = {"stop": 0, "length": 1, "tool_calls": 2}
"""Saved baselines hold these numbers."""


@dataclass(frozen=True, slots=True)
class Excerpt:
    elements: Values
    size: int
    """Of the row that they come from."""


_SUMMARIES: dict[str, Callable[[Excerpt], float | np.number]] = {
    "mean": lambda row: row.elements.mean(),
    "std": lambda row: row.elements.std(),
    "min": lambda row: row.elements.min(),
    "max": lambda row: row.elements.max(),
    "argmax": lambda row: row.elements.argmax(),
    "size": lambda row: row.size,
    "element": lambda row: row.elements[randrange(len(row.elements))],
}


@dataclass(frozen=True, slots=True)
class Reader:
    """Takes one row of a tensor: rows that came together are alike, and would count too much."""

    spec: TensorSpec
    side: Side
    reads: Literal["number", "text", "length"]
    summaries: tuple[str, ...] = ()
    """With none, each of the row's elements is a feature."""

    @property
    def has_rows(self) -> bool:
        return self.spec.shape[:1] == (-1,)

    @property
    def row_shape(self) -> tuple[int, ...]:
        return self.spec.shape[self.has_rows :]

    @property
    def width(self) -> float:
        return math.inf if -1 in self.row_shape else math.prod(self.row_shape)

    def features(self) -> list[Feature]:
        if self.summaries:
            endings = [f".{summary}" for summary in self.summaries]
        else:
            endings = [f"[{n}]" for n in range(int(self.width))] if self.width != 1 else [""]
        stem = self.spec.name + ".length" * (self.reads == "length")
        kind: Kind = "text" if self.reads == "text" else "number"
        form = f"{self.spec.datatype}{list(self.row_shape)}"
        return [Feature(stem + ending, self.side, kind, form) for ending in endings]

    def summarised(self) -> "Reader":
        if self.reads == "text":
            return replace(self, summaries=("element",))
        summaries = ["mean", "std", "min", "max", "element"]
        if self.width == math.inf:
            summaries.append("size")
        elif len(self.row_shape) == 1 and self.width <= MAX_ELEMENTS:
            summaries.append("argmax")
        return replace(self, summaries=tuple(summaries))

    def excerpt(self, tensor: Tensor, random: np.random.Generator) -> Excerpt | None:
        """A copy, of bounded size and cost. This alone runs while the request waits."""
        rows = tensor.shape[0] if self.has_rows and tensor.shape else 1
        size = math.prod(tensor.shape[self.has_rows :])
        if not rows * size or self.width not in (size, math.inf):
            return None
        if tensor.datatype == "BYTES":
            start = size * int(random.integers(min(rows, max(1, MAX_ELEMENTS // size))))
            strings = itertools.islice(
                _strings(tensor.data), start, start + min(size, MAX_ELEMENTS)
            )
            return Excerpt(np.fromiter(map(_STRING_READERS[self.reads], strings), float), size)
        start = size * int(random.integers(rows))
        row = np.frombuffer(tensor.data, LAYOUTS[tensor.datatype])[start : start + size]
        if size > MAX_ELEMENTS:
            row = row[random.integers(size, size=MAX_ELEMENTS)]
        if tensor.datatype == "BF16":
            row = (row["bfloat16"].astype(np.uint32) << 16).view(np.float32)
        with np.errstate(invalid="ignore"):  # a signalling NaN
            return Excerpt(row.astype(float), size)

    def values(self, excerpt: Excerpt) -> Values:
        """One for each feature."""
        if not self.summaries:
            return excerpt.elements
        with np.errstate(all="ignore"):
            return np.array([_SUMMARIES[name](excerpt) for name in self.summaries], float)


_STRING_READERS: dict[str, Callable[[memoryview], int]] = {
    "text": lambda text: zlib.crc32(text[:_HASHED_BYTES], len(text)) & 0xFFFF,
    "length": len,
}


def _strings(data: Buffer) -> Iterator[memoryview]:
    """Lazily and with no copy, since there may be millions of them, or megabytes in each."""
    view, at = memoryview(data), 0
    while (start := at + 4) <= len(view):
        at = start + int.from_bytes(view[at:start], "little")
        yield view[start:at]


def readers_of(signature: Signature, max_features: int, ignored: Collection[str]) -> list[Reader]:
    """Every tensor is summarised. Then, narrowest first, each gets its columns while they fit."""
    whole = sorted(
        (each for each in _all_readers(signature) if each.spec.name not in ignored),
        key=lambda each: each.width,
    )
    least = [min(each.width, len(each.summarised().summaries)) for each in whole]
    spare, readers = max_features - sum(least), []
    for reader, reserved in zip(whole, least, strict=True):
        if reader.width <= reserved + max(0, spare):
            spare -= reader.width - reserved
            readers.append(reader)
        else:
            readers.append(reader.summarised())
    counts = itertools.accumulate(len(each.features()) for each in readers)
    return [each for each, count in zip(readers, counts, strict=True) if count <= max_features]


def _all_readers(signature: Signature) -> Iterator[Reader]:
    sides: dict[Side, dict[str, TensorSpec]] = {
        "input": signature.inputs,
        "output": signature.outputs,
    }
    for side, specs in sides.items():
        for spec in specs.values():
            if spec.datatype == "BYTES":
                yield from (Reader(spec, side, "text"), Reader(spec, side, "length"))
            else:
                yield Reader(spec, side, "number")
