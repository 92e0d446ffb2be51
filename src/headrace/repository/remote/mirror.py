"""A repository in object storage: what it holds, and whole local copies of its models."""

import asyncio
import contextlib
import fcntl
import logging
import math
import re
import time
import weakref
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Literal

from headrace.core.errors import OperatorError
from headrace.core.tasks import together
from headrace.repository.remote.bucket import CHANGED, Bucket
from headrace.repository.remote.copies import Copies, locked, on_disk
from headrace.repository.remote.listing import Listing, Object, Settling, models_among

log = logging.getLogger(__name__)

Need = Literal["nothing", "models", "news"]
"""What a caller cannot do without: some models, if only the cache's, or the store's own answer."""

_DOWNLOADS_AT_ONCE = 8


class RepeatedError(OperatorError):
    """A download has failed just as it did the last time, which the log has."""


class Mirror:
    def __init__(self, url: str, bucket: Bucket, root: Path, settle_s: float) -> None:
        self.url = url
        self.root = root
        self.models: dict[str, Listing] = {}
        """Replaced whole, so that any thread may read it."""
        self._bucket = bucket
        self._settling = Settling(settle_s)
        self._listings = weakref.WeakValueDictionary[Path, Listing]()
        self._looking = asyncio.Lock()
        self._looked_at = 0.0
        self._outage, self._is_outage_logged = "", False
        self._failures: dict[str, str] = {}

    def folders(self) -> list[Path]:
        """Each has its files only once it is `fetched`."""
        return [self._copies(name).folder(model) for name, model in self.models.items()]

    def with_addresses(self, message: str) -> str:
        in_copy = rf"{re.escape(str(self.root))}/([^/]+)/\w+(?=/\1)"
        return re.sub(in_copy, lambda _: self.url, message)

    async def look(self, need: Need) -> None:
        """If the store cannot be listed, the models stay. Callers who wait share one listing."""
        asked = time.monotonic()
        async with self._looking:
            if self._looked_at <= asked:
                await self._list()
        if self._outage and (need == "news" or (need == "models" and not self.models)):
            raise OperatorError(self._outage)
        if self._outage and not self._is_outage_logged:
            log.warning("%s; until it answers, its models are those of the cache", self._outage)
        elif self._is_outage_logged and not self._outage:
            log.info("the repository %s answers again", self.url)
        self._is_outage_logged = bool(self._outage)

    @contextlib.asynccontextmanager
    async def fetched(
        self, folder: Path, versions_in: Callable[[Path], Collection[str]]
    ) -> AsyncIterator[None]:
        """Within it the folder has the shared files, and the versions that these choose."""
        name, copies = folder.name, self._copies(folder.name)
        model = self.models.get(name)
        with contextlib.ExitStack() as holds:
            try:
                if model is None or copies.folder(model) != folder:
                    raise OperatorError(CHANGED)
                self._listings[folder] = model
                async with copies.changing():
                    await on_disk(copies.lay_out, model)
                    holds.enter_context(locked(folder.parent, fcntl.LOCK_SH))
                    await self._complete(model, ())
                    await self._complete(model, await on_disk(versions_in, folder))
            except OperatorError as error:
                raise self._failure(name, str(error)) from None
            except OSError as error:
                raise self._failure(name, f"the cache cannot take it: {error.strerror}") from None
            self._failures.pop(name, None)
            async with self.kept(folder):
                holds.close()
                yield

    @contextlib.asynccontextmanager
    async def kept(self, folder: Path) -> AsyncIterator[None]:
        """No server removes the copy meanwhile."""
        try:
            with locked(folder.parent, fcntl.LOCK_SH):
                yield
        finally:
            await on_disk(self._copies(folder.name).sweep_if_idle, self.models.get(folder.name))

    async def note_loaded(self, folder: Path) -> None:
        """While it is `fetched`. A start that cannot reach the store falls back on it."""
        try:
            await on_disk(self._copies(folder.name).note_loaded, self._listings[folder])
        except OSError as error:
            log.warning("%s: the cache cannot note that it loaded: %s", folder.name, error.strerror)

    async def _list(self) -> None:
        began, is_first = time.monotonic(), not self._looked_at
        try:
            listed = await on_disk(models_among, await self._bucket.objects())
        except OperatorError as error:
            self._outage = f"cannot read the repository {self.url}: {error}"
            self.models = await on_disk(self._cached) if is_first else self.models
        else:
            self._outage = ""
            self.models = listed if is_first else self._settling.models(self.models, listed, began)
            await on_disk(self._drop_all_but, self.models.keys() | listed.keys())
        self._looked_at = began

    async def _complete(self, model: Listing, versions: Collection[str]) -> None:
        copies, wanted = self._copies(model.name), model.part(versions)
        if not (lacking := await on_disk(copies.lacking, model, wanted)):
            return
        # Room first. What an earlier attempt has brought stays.
        await on_disk(copies.sweep, model, model.objects)
        absent = await on_disk(copies.to_download, lacking)
        if versions and absent and model.name not in self._failures:
            size_mb = sum(each.size_bytes for each in absent) / 1e6
            log.info("%s: downloading %d MB from %s", model.name, math.ceil(size_mb), self.url)
        await self._download(copies, absent)
        # An upload that was under way has added objects meanwhile.
        now = (await on_disk(models_among, await self._bucket.objects(model.name))).get(model.name)
        if now is None or now.part(versions) != wanted:
            raise OperatorError(CHANGED)
        await on_disk(copies.link, model, lacking)

    async def _download(self, copies: Copies, objects: Sequence[Object]) -> None:
        async def take_from(queue: Iterator[Object]) -> None:
            for each in queue:
                await copies.receive(each, self._bucket.read(each))

        queue = iter(objects)
        await together(take_from(queue) for _ in range(_DOWNLOADS_AT_ONCE))

    def _failure(self, name: str, cause: str) -> OperatorError:
        kind = RepeatedError if self._failures.get(name) == cause else OperatorError
        self._failures[name] = cause
        return kind(f"cannot download {self.url}/{name}: {cause}")

    def _cached(self) -> dict[str, Listing]:
        loaded = (Copies(place).loaded() for place in sorted(self.root.glob("*")))
        return {model.name: model for model in loaded if model}

    def _drop_all_but(self, names: Collection[str]) -> None:
        with contextlib.suppress(OSError):
            for copies in (Copies(each) for each in self.root.iterdir() if each.name not in names):
                copies.forget_loaded()
                copies.sweep_if_idle(None)

    def _copies(self, name: str) -> Copies:
        return Copies(self.root / name)
