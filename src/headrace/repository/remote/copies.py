"""One model's place in the cache, which several servers may share.

    objects/ID       each object, which gets its name once it is whole and on the disk
    DIGEST/NAME/...  a copy: the model's folder in one state, of hard links into objects/
    loaded.json      the listing of the copy that loaded last

A copy gains files, and never has one changed, so a version runs on whatever the bucket does.
Whoever uses a copy has a shared lock on it, and whoever adds or removes has the whole place's.
"""

import asyncio
import contextlib
import errno
import fcntl
import os
import shutil
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import msgspec

from headrace.repository.remote.listing import Listing, Object, digest_of

_Result = TypeVar("_Result")

# Not the loop's own threads, which requests need.
_DISK = ThreadPoolExecutor(1, "headrace-cache")
_LOCK_POLL_S = 0.05


async def on_disk(work: Callable[..., _Result], *arguments: object) -> _Result:
    return await asyncio.get_running_loop().run_in_executor(_DISK, work, *arguments)


class Copies:
    """Its methods raise OSError."""

    def __init__(self, place: Path) -> None:
        self._place = place
        self._objects = place / "objects"
        self._loaded = place / "loaded.json"

    def folder(self, model: Listing) -> Path:
        return self._place / model.digest / model.name

    def loaded(self) -> Listing | None:
        try:
            return msgspec.json.decode(self._loaded.read_bytes(), type=Listing)
        except (OSError, msgspec.DecodeError):
            return None

    def note_loaded(self, model: Listing) -> None:
        if model != self.loaded():
            draft = self.folder(model).with_name(f".{os.urandom(8).hex()}")
            with draft.open("wb") as file:
                file.write(msgspec.json.encode(model))
                file.flush()
                os.fsync(file)
            draft.replace(self._loaded)

    def forget_loaded(self) -> None:
        self._loaded.unlink(missing_ok=True)

    @contextlib.asynccontextmanager
    async def changing(self) -> AsyncIterator[None]:
        self._objects.mkdir(parents=True, exist_ok=True)
        while True:
            with locked(self._place, fcntl.LOCK_EX) as is_ours:
                if is_ours:
                    yield
                    return
            await asyncio.sleep(_LOCK_POLL_S)

    def lay_out(self, model: Listing) -> None:
        """Every version gets its folder, so that a policy chooses as it would in the bucket."""
        for path in (".", *model.versions):
            (self.folder(model) / path).mkdir(parents=True, exist_ok=True)

    def lacking(self, model: Listing, wanted: Sequence[Object]) -> list[Object]:
        return [each for each in wanted if not _is_whole(self.folder(model) / each.path, each)]

    def to_download(self, wanted: Sequence[Object]) -> list[Object]:
        """Refuses at once what would fill the disk."""
        absent = [each for each in wanted if not _is_whole(self._file(each), each)]
        if sum(each.size_bytes for each in absent) > shutil.disk_usage(self._place).free:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return absent

    async def receive(self, wanted: Object, chunks: AsyncIterator[bytes]) -> None:
        draft = self._file(wanted).with_suffix(".part")
        try:
            with draft.open("wb") as file:
                async for chunk in chunks:
                    await on_disk(file.write, chunk)
                await on_disk(file.flush)
                await on_disk(os.fsync, file)
            draft.chmod(0o444)
            draft.replace(self._file(wanted))
        finally:
            draft.unlink(missing_ok=True)

    def link(self, model: Listing, objects: Sequence[Object]) -> None:
        for each in objects:
            path = self.folder(model) / each.path
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)
            path.hardlink_to(self._file(each))

    def sweep(self, newest: Listing | None, wanted: Collection[Object] = ()) -> None:
        """Removes what nobody uses. The caller has the place's lock."""
        spared = {each.digest for each in (newest, self.loaded()) if each}
        for copy in self._place.iterdir():
            if copy.name not in spared and copy not in (self._objects, self._loaded):
                with locked(copy, fcntl.LOCK_EX) as is_unused:
                    if is_unused:
                        shutil.rmtree(copy, ignore_errors=True)
        still_wanted = set(map(self._file, wanted))
        for file in self._objects.iterdir():
            if file.stat().st_nlink == 1 and file not in still_wanted:
                file.unlink()

    def sweep_if_idle(self, newest: Listing | None) -> None:
        with contextlib.suppress(OSError), locked(self._place, fcntl.LOCK_EX) as is_ours:
            if is_ours:
                self.sweep(newest)

    def _file(self, wanted: Object) -> Path:
        return self._objects / digest_of(tuple(wanted))


@contextlib.contextmanager
def locked(folder: Path, kind: int) -> Iterator[bool]:
    """Whether the lock was free. It ends with the process, however that ends."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
            is_ours = True
        except BlockingIOError:
            is_ours = False
        yield is_ours
    finally:
        os.close(descriptor)


def _is_whole(path: Path, wanted: Object) -> bool:
    return path.is_file() and path.stat().st_size == wanted.size_bytes
