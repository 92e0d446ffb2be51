"""Reads a recorded trace in Mooncake's format: a line of JSON for each request."""

import gzip
import io
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import msgspec

from headrace.core.errors import OperatorError

BLOCK_TOKENS = 512
_MOST_TOKENS = 1 << 24
_LONGEST_LINE = 1 << 20


class Recorded(msgspec.Struct, frozen=True):
    timestamp: float
    """In milliseconds."""

    input_length: Annotated[int, msgspec.Meta(gt=0, le=_MOST_TOKENS)]
    output_length: Annotated[int, msgspec.Meta(ge=0, le=_MOST_TOKENS)]
    hash_ids: tuple[int, ...] = ()
    """One for each block of the prompt. Equal ids mean an equal prefix."""

    def __post_init__(self) -> None:
        if 0 < len(self.hash_ids) * BLOCK_TOKENS < self.input_length:
            raise ValueError(f"hash_ids needs one id for every {BLOCK_TOKENS} tokens")


def read_trace(path: Path) -> list[Recorded]:
    """In order of arrival."""
    decode, trace = msgspec.json.Decoder(Recorded).decode, []
    try:
        for number, line in enumerate(_lines(path), 1):
            try:
                trace += [decode(line)] if line.strip() else []
            except (ValueError, RecursionError) as error:
                raise OperatorError(f"{path}, line {number}: {error}") from None
    except (OSError, EOFError, UnicodeError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise OperatorError(f"cannot read the trace {path}: {cause}") from None
    if not trace:
        raise OperatorError(f"the trace {path} is empty")
    return sorted(trace, key=lambda each: each.timestamp)


def arrivals_s(trace: Sequence[Recorded], per_s: float | None = None) -> list[float]:
    """As recorded, or with all gaps scaled alike to give a mean of `per_s`."""
    offsets_s = [(each.timestamp - trace[0].timestamp) / 1000 for each in trace]
    if per_s is None:
        return offsets_s
    if not offsets_s[-1]:
        raise OperatorError("all requests arrive at once, so the trace has no pace to change")
    return [each * (len(trace) - 1) / per_s / offsets_s[-1] for each in offsets_s]


def _lines(path: Path) -> Iterator[str]:
    with path.open("rb") as file:
        data = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
        is_utf16 = data.peek(2).startswith((b"\xff\xfe", b"\xfe\xff"))
        with io.TextIOWrapper(data, "utf-16" if is_utf16 else "utf-8-sig") as text:
            yield from iter(lambda: text.readline(_LONGEST_LINE), "")
