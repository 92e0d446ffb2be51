"""Parses a JSON request body, with errors that name the field at fault."""

import codecs
import json
import math
import re
from typing import Any, TypeVar

import msgspec

from headrace.core import json_pieces
from headrace.core.errors import InvalidRequestError

_T = TypeVar("_T")

# `convert` checks them all in one go, holding the GIL.
_MAX_VALUES = 1 << 23
_SURROGATE = re.compile("[\ud800-\udfff]")
_AT_PATH = re.compile(r" - at `\$\.?(.*)`$")
_MISSING = re.compile(r"Object missing required field `(.*)`")


def parse_object(body: bytes, what: str = "The request body") -> dict[str, Any]:
    """All its numbers are finite, and all its strings are valid Unicode."""
    body = body.removeprefix(codecs.BOM_UTF8)

    def parse_whole(text: bytes) -> Any:
        try:
            return msgspec.json.decode(text)
        except (msgspec.MsgspecError, UnicodeDecodeError) as error:
            fault = _find_bad_value(text) if len(body) <= json_pieces.PIECE_BYTES else None
            raise fault or InvalidRequestError(f"{what} is not valid JSON: {error}") from None

    document = json_pieces.parse(body, parse_whole, what, _MAX_VALUES)
    if not isinstance(document, dict):
        raise InvalidRequestError(f"{what} must be a JSON object.")
    return document


def convert(document: dict[str, Any], shape: type[_T], *, strict: bool = True) -> _T:
    try:
        return msgspec.convert(document, shape, strict=strict)
    except msgspec.ValidationError as error:
        at_path = _AT_PATH.search(str(error))
        path = at_path[1] if at_path else ""
        reason = _AT_PATH.sub("", str(error))
    if missing := _MISSING.fullmatch(reason):
        field = f"{path}.{missing[1]}".lstrip(".")
        raise InvalidRequestError(f"The field '{field}' is required.", field)
    raise InvalidRequestError(f"Invalid '{path}': {reason[:200]}.", path)


def _find_bad_value(body: bytes) -> InvalidRequestError | None:
    """Python's own parser takes NaN, infinities and lone surrogates, so it can say where."""
    try:
        unvisited: list[tuple[str, object]] = [("", json.loads(body.decode()))]
    except ValueError:
        return None
    while unvisited:
        path, value = unvisited.pop()
        field = path.lstrip(".").encode(errors="replace").decode()
        if isinstance(value, dict):
            unvisited += [(f"{path}.{key[:60]}"[:200], item) for key, item in value.items()]
        elif isinstance(value, list):
            unvisited += [(f"{path}[{place}]"[:200], item) for place, item in enumerate(value)]
        elif isinstance(value, float) and not math.isfinite(value):
            return InvalidRequestError(f"Invalid '{field}': a number must be finite.", field)
        elif isinstance(value, str) and _SURROGATE.search(value):
            return InvalidRequestError(f"Invalid '{field}': it has a lone surrogate.", field)
    return None
