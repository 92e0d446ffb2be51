"""Reading the files that people write by hand, however their editor saved them."""

import codecs
import json
import unicodedata
from pathlib import Path
from typing import Any

from headrace.core.errors import OperatorError, quoted


def read_text(path: Path) -> str:
    """UTF-8, or UTF-16 with its byte order mark. Every line ending becomes a newline."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise OperatorError(f"cannot read {path}: {error.strerror}") from None
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise OperatorError(f"{path}, line {line}: this is not UTF-8 text") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_json_object(path: Path) -> dict[str, Any]:
    try:
        document = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise OperatorError(
            f"{path}, line {error.lineno}: not valid JSON: {_cause(error)}"
        ) from None
    except (RecursionError, ValueError) as error:
        raise OperatorError(f"{path}: not valid JSON: {error}") from None
    if not isinstance(document, dict):
        raise OperatorError(f"{path}: expected a JSON object, in braces")
    return document


def read_yaml_mapping(path: Path) -> dict[str, Any]:
    import yaml  # few models have any, and it is slow to import

    try:
        document = yaml.safe_load(read_text(path))
        # It has to reach a worker as JSON.
        json.dumps(document)
    except (yaml.YAMLError, RecursionError, TypeError, ValueError) as error:
        raise OperatorError(f"{path}: not valid YAML of plain values: {error}") from None
    if not isinstance(document, dict):
        raise OperatorError(f"{path}: expected lines such as 'model: NAME'")
    return document


def read_optional_json_object(path: Path) -> dict[str, Any]:
    return read_json_object(path) if path.exists() else {}


def stray_character(character: str) -> str:
    """Its name, unless it is ASCII. Text from a page has quotes and spaces that only look so."""
    if character.isascii():
        return ""
    return unicodedata.name(character, f"character U+{ord(character):04X}").lower()


def _cause(error: json.JSONDecodeError) -> str:
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos :].strip()
    if not before and not after:
        return "the file is empty"
    if stray := stray_character(error.doc[error.pos : error.pos + 1]):
        return f"{error.msg}: replace the {stray}"
    if after.startswith(("//", "/*", "#")):
        return "it cannot have comments"
    if before.endswith(",") and after.startswith(("}", "]")):
        return f"no comma may come before this {after[0]}"
    return f"{error.msg}, at {quoted(after.splitlines()[0], 30) if after else 'the end'}"
