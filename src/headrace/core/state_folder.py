"""What a server must remember over a restart. A repository may be read-only, so it is not there."""

import asyncio
import hashlib
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

import msgspec

from headrace.core.errors import OperatorError
from headrace.core.user_folders import user_folder

_T = TypeVar("_T")

_FORMAT = 1


class _Saved(msgspec.Struct):
    format: int
    state: msgspec.Raw


def default_state_directory(repositories: Sequence[str]) -> Path:
    """Servers of different repositories keep apart."""
    digest = hashlib.sha256(ascii(sorted(repositories)).encode()).hexdigest()
    return user_folder("STATE") / digest[:16]


class StateFolder:
    """MODEL/TOPIC.json. A saved struct may gain fields with defaults, and must lose none."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._in_order = asyncio.Lock()

    def read(self, model: str, topic: str, shape: type[_T]) -> _T | None:
        """Reads the disk. None if nothing is saved. Raises OperatorError."""
        if not os.path.exists(path := self._file(model, topic)):  # noqa: PTH110 (never raises)
            return None
        try:
            saved = msgspec.json.decode(path.read_bytes(), type=_Saved)
            if saved.format > _FORMAT:
                raise OperatorError(f"{path} was saved by a later release: use that, or delete it")
            return msgspec.json.decode(saved.state, type=shape)
        except OSError as error:
            raise OperatorError(f"cannot read {path}: {error.strerror}") from None
        except (ValueError, RecursionError, msgspec.DecodeError) as error:
            raise OperatorError(
                f"{path} is damaged ({error}): restore it, or delete it to forget the {topic}"
            ) from None

    async def write(self, model: str, topic: str, state: object) -> None:
        """Whenever the power fails, the file is the old or the new. Raises OperatorError."""
        path, saved = self._file(model, topic), {"format": _FORMAT, "state": state}
        async with self._in_order:
            try:
                await asyncio.to_thread(_replace, path, msgspec.json.encode(saved))
            except OSError as error:
                raise OperatorError(
                    f"cannot save {path}: {error.strerror}: see --state-directory"
                ) from None

    def _file(self, model: str, topic: str) -> Path:
        """`model` is the name of a folder in a repository."""
        return self._path / model / f"{topic}.json"


def _replace(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, name = tempfile.mkstemp(prefix=".", dir=path.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        Path(name).replace(path)
    finally:
        Path(name).unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
