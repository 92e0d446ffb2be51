"""The key file: reading it, and changing it without touching the lines that people wrote."""

import contextlib
import fcntl
import hashlib
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from headrace.core.errors import OperatorError, quoted
from headrace.core.settings_file import read_text
from headrace.core.toml_file import Key, cause_and_keys, mistake, parse_toml

VERSION = 1

_NAME = re.compile(r"\w[\w.@-]{0,63}")
_Rate = Annotated[int, msgspec.Meta(ge=1, le=10**15)]
_Text = Annotated[str, msgspec.Meta(min_length=1, max_length=256, pattern=r"\A\S(.*\S)?\Z")]


class KeyEntry(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True, frozen=True):
    sha256: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-fA-F]{64}\Z")]
    rights: tuple[Literal["inference", "admin", "shared_memory"], ...] = ("inference",)
    tenant: _Text | None = None
    """None is the key's name."""

    models: tuple[_Text, ...] | None = None
    """None is all."""

    priority: Annotated[int, msgspec.Meta(ge=-(2**31), lt=2**31)] = 0
    requests_per_minute: _Rate | None = None
    tokens_per_minute: _Rate | None = None


class _EntryError(Exception):
    def __init__(self, message: str, *keys: Key) -> None:
        super().__init__(message)
        self.keys = keys


def digest_of(key: bytes) -> str:
    """A key is long and random, so a slow hash would add nothing."""
    return hashlib.sha256(key).hexdigest()


def read_keys(path: Path) -> dict[str, KeyEntry]:
    return _parse(path, read_text(path))


def add_key(path: Path, name: str, fields: dict[str, Any]) -> None:
    try:
        entry = _entry(name, fields)
    except _EntryError as error:
        raise OperatorError(str(error)) from None
    table = [f"[keys.{name if re.fullmatch(r'[A-Za-z0-9_-]+', name) else _toml(name)}]"]
    table += [f"{field} = {_toml(value)}" for field, value in msgspec.to_builtins(entry).items()]
    with _locked(path):
        text = read_text(path) if path.exists() else ""
        text = text if text.strip() else f"version = {VERSION}\n"
        if name in (keys := _parse(path, text)):
            raise OperatorError(f"{path} has a key named {name!r} already: remove it first")
        _replace(path, "\n".join([text.rstrip("\n"), "", *table, ""]), keys | {name: entry})


def remove_key(path: Path, name: str) -> None:
    with _locked(path):
        keys = _parse(path, text := read_text(path))
        if keys.pop(name, None) is None:
            raise OperatorError(f"{path} has no key named {quoted(name)}")
        lines = text.split("\n")
        table = _table_of(lines, name)
        start = table.start - (table.start > 0 and not lines[table.start - 1].strip())
        _replace(path, "\n".join(lines[:start] + lines[table.stop :]), keys)


def _parse(path: Path, text: str) -> dict[str, KeyEntry]:
    document = parse_toml(path, text)
    version, tables = document.pop("version", None), document.pop("keys", {})
    if type(version) is int and version > VERSION:
        cause = f"version {version} is for a later release of Headrace"
        raise mistake(path, ("version",), cause, text)
    if type(version) is not int or version != VERSION:
        cause = f"the file must start with: version = {VERSION}"
        raise mistake(path, () if version is None else ("version",), cause, text)
    for field in [*document, *([] if isinstance(tables, dict) else ["keys"])]:
        cause = f"expected a table such as [keys.NAME], not {quoted(field)}"
        raise mistake(path, (field,), cause, text)
    keys: dict[str, KeyEntry] = {}
    names: dict[str, str] = {}
    for name, fields in tables.items():
        try:
            keys[name] = entry = _entry(name, fields)
            if (first := names.setdefault(entry.sha256, name)) != name:
                raise _EntryError(f"{name!r} is the same key as {first!r}", "sha256")
        except _EntryError as error:
            raise mistake(path, ("keys", name, *error.keys), str(error), text) from None
    return keys


def _entry(name: str, fields: object) -> KeyEntry:
    if not _NAME.fullmatch(name):
        raise _EntryError(
            f"{quoted(name)} cannot name a key: use up to 64 letters, digits and _ . @ -"
        )
    try:
        entry = msgspec.convert(fields, KeyEntry)
    except msgspec.ValidationError as error:
        cause, keys = cause_and_keys(error)
        if keys and (field := str(keys[0])) in _FORMS:
            cause = f"{field} must be {_FORMS[field]}"
        raise _EntryError(f"in the key {name!r}: {cause}", *keys) from None
    if entry.models is not None and "admin" in entry.rights:
        raise _EntryError(
            f"the key {name!r} cannot have both models and the right admin, "
            "which can load a pipeline that calls any model",
            "models",
        )
    return msgspec.structs.replace(entry, sha256=entry.sha256.lower())


_FORMS = {
    "sha256": "the key's SHA-256, as 64 hexadecimal digits in quotes",
    "rights": 'a list of "inference", "admin" and "shared_memory"',
    "tenant": "text of 1 to 256 characters, with no space around it",
    "models": 'a list of names with no space around them, such as ["llama", "team-*"]',
    "priority": "a whole number of 32 bits",
    "requests_per_minute": "a whole number from 1 up",
    "tokens_per_minute": "a whole number from 1 up",
}


def _table_of(lines: list[str], name: str) -> range:
    """Without the comments before the next. Empty unless the key has a [keys.NAME] line."""
    header = re.compile(rf"""\s*\[\s*keys\s*\.\s*(["']?){re.escape(name)}\1\s*\]""")
    if (start := next((n for n, line in enumerate(lines) if header.match(line)), None)) is None:
        return range(0)
    later = range(start + 1, len(lines))
    end = next((n for n in later if lines[n].lstrip().startswith("[")), len(lines))
    while lines[end - 1].lstrip()[:1] in ("", "#"):
        end -= 1
    return range(start, end)


def _toml(value: object) -> str:
    """JSON's numbers, strings and lists are TOML's too."""
    return msgspec.json.format(msgspec.json.encode(value), indent=0).decode()


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    """The folder, as the file itself is replaced."""
    folder = os.open(path.resolve().parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        yield
        os.fsync(folder)
    finally:
        os.close(folder)


def _replace(path: Path, text: str, wanted: dict[str, KeyEntry]) -> None:
    try:
        is_as_wanted = _parse(path, text) == wanted
    except OperatorError:
        is_as_wanted = False
    if not is_as_wanted:
        raise OperatorError(f"{path}: edit it by hand, or give each key a [keys.NAME] table")
    path = path.resolve()
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".headrace-") as scratch:
        new = Path(scratch) / path.name
        new.touch(0o600)
        with new.open("w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        if path.exists() and os.geteuid() == 0:
            # Or the server's own user could no longer read it.
            os.chown(new, path.stat().st_uid, path.stat().st_gid)
        new.replace(path)
