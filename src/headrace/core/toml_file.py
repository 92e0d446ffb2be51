"""A TOML file that people write, whose every mistake is told with its line."""

import bisect
import contextlib
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec.inspect import CollectionType, LiteralType, StructType, Type, UnionType, type_info

from headrace.core.errors import OperatorError
from headrace.core.settings_file import read_text, stray_character

_T = TypeVar("_T")

Key = str | int

_LONGEST_VALUE_LINES = 200


def read_toml(path: Path, shape: type[_T]) -> _T:
    """Raises OperatorError."""
    text = read_text(path)
    try:
        return msgspec.convert(parse_toml(path, text), shape)
    except msgspec.ValidationError as error:
        cause, keys = cause_and_keys(error)
        if words := list(_words_for(type_info(shape), keys)):
            cause += f": use {' or '.join(words)}"
        raise mistake(path, keys, cause, text) from None


def parse_toml(path: Path, text: str) -> dict[str, Any]:
    """Raises OperatorError."""
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        cause, _, place = str(error).partition(" (at ")
        if at := re.match(r"line (\d+), column (\d+)", place):
            line, column = int(at[1]), int(at[2])
            if stray := stray_character(text.split("\n")[line - 1][column - 1 : column]):
                cause += f": replace the {stray}"
        else:  # It is the first statement that never ends.
            line = _first_line(text, None)
        raise OperatorError(f"{path}, line {line}: not valid TOML: {cause}") from None


def place_of(path: Path, *keys: Key, text: str | None = None) -> str:
    return f"{path}, line {_first_line(read_text(path) if text is None else text, keys)}"


def mistake(
    path: Path, keys: tuple[Key, ...], cause: str, text: str | None = None
) -> OperatorError:
    return OperatorError(f"{place_of(path, *keys, text=text)}: {cause}")


def cause_and_keys(error: msgspec.ValidationError) -> tuple[str, tuple[Key, ...]]:
    cause, _, place = str(error).partition(" - at `$")
    steps = re.findall(r"\.(\w+)|\[(\d+)\]", place)
    keys = tuple(name or int(number) for name, number in steps)
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", cause, re.DOTALL):
        return f"unknown field `{unknown[1]}`: correct or remove it", (*keys, unknown[1])
    name = place.strip(".`")
    return f"{name}: {cause}" if name else cause, keys


def _words_for(kind: Type, keys: tuple[Key, ...]) -> Iterator[str]:
    """Those that the key may be set to, if it is a choice. msgspec's errors do not name them."""
    if isinstance(kind, UnionType):
        for each in kind.types:
            yield from _words_for(each, keys)
    elif isinstance(kind, LiteralType):
        yield from (f'"{word}"' for word in kind.values)
    elif keys and isinstance(kind, CollectionType):
        yield from _words_for(kind.item_type, keys[1:])
    elif keys and isinstance(kind, StructType):
        for field in kind.fields:
            if field.encode_name == keys[0]:
                yield from _words_for(field.type, keys[1:])


def _first_line(text: str, keys: tuple[Key, ...] | None) -> int:
    """tomllib keeps no places. So it reads beginnings of the text, to find the first that has
    the key: that holds for dotted keys, inline tables and values of several lines alike."""
    lines = text.split("\n")

    def has_reached(count: int) -> bool:
        for end in range(count, min(count + _LONGEST_VALUE_LINES, len(lines)) + 1):
            with contextlib.suppress(ValueError, RecursionError):
                document = tomllib.loads("\n".join(lines[:end]))
                return keys is not None and _has(document, keys)
        return True

    return bisect.bisect_left(range(1, len(lines)), True, key=has_reached) + 1


def _has(value: Any, keys: tuple[Key, ...]) -> bool:
    try:
        for key in keys:
            value = value[key]
    except (LookupError, TypeError):
        return False
    return True
