"""A worker's own copies of the adapters that its outside engine may read.

These engines read an adapter again whenever it has left their cache, in the middle of a step, and
die if its files have changed or gone. So they are only ever shown a copy that has been tried.
"""

import asyncio
import itertools
import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from ..contract import engine_pb2 as pb
from ..contract.adapter_config import MALFORMED, check_config
from ..contract.adapters import CONFIG_FILE, WEIGHTS_FILE, checked_folder
from ..contract.refusal import RefusedError
from .streams import Streams


@dataclass(frozen=True)
class Copy:
    digest: str
    folder: Path
    number: int
    """From 1, and never used again."""


class AdapterLoader(Protocol):
    async def load(self, copy: Copy) -> None:
        """Raises RefusedError, if the engine could not apply it in full."""

    async def unload(self, copy: Copy) -> None:
        """Once it returns, the engine will not read the copy again."""


class AdapterCopies:
    def __init__(self, folder: Path, kept: int, loader: AdapterLoader, streams: Streams) -> None:
        """Beyond the `kept` last used, only those of live streams stay."""
        self._folder = folder
        self._kept = kept
        self._loader = loader
        self._streams = streams
        # The one that was used last comes last.
        self._copies: dict[str, Copy] = {}
        self._numbers = itertools.count(1)
        self._changing = asyncio.Lock()

    async def get(self, adapter: pb.Adapter) -> Copy:
        """Raises RefusedError."""
        if adapter.digest not in self._copies:
            async with self._changing:
                if adapter.digest not in self._copies:
                    await self._make_room()
                    self._copies[adapter.digest] = await self._load(adapter)
        copy = self._copies[adapter.digest] = self._copies.pop(adapter.digest)
        return copy

    async def _load(self, adapter: pb.Adapter) -> Copy:
        folder = await asyncio.to_thread(self._copy_files, adapter)
        copy = Copy(adapter.digest, folder, next(self._numbers))
        try:
            await self._loader.load(copy)
        except Exception:
            shutil.rmtree(folder)
            raise
        return copy

    async def _make_room(self) -> None:
        while len(self._copies) >= self._kept:
            used = {stream.submit.adapter.digest for stream in self._streams.live.values()}
            if (idle := next((each for each in self._copies if each not in used), None)) is None:
                return
            copy = self._copies.pop(idle)
            await self._loader.unload(copy)
            shutil.rmtree(copy.folder)

    def _copy_files(self, adapter: pb.Adapter) -> Path:
        unchecked = self._folder / "unchecked"
        unchecked.mkdir(parents=True, exist_ok=True)
        try:
            for name in (CONFIG_FILE, WEIGHTS_FILE):
                shutil.copyfile(Path(adapter.folder, name), unchecked / name)
            checked_folder(pb.Adapter(digest=adapter.digest, folder=str(unchecked)))
            check_config(json.loads((unchecked / CONFIG_FILE).read_bytes()))
            # vLLM's block hashes cover the path, so it must be the same each time.
            return unchecked.rename(self._folder / adapter.digest)
        except OSError as error:
            raise RefusedError(f"the worker cannot read the adapter: {error.strerror}") from None
        except MALFORMED as error:
            raise RefusedError(f"the adapter's files are malformed: {error}") from None
        finally:
            shutil.rmtree(unchecked, ignore_errors=True)
