"""Starts the versions that were found in a model's folder, beside or in place of those that run."""

import asyncio
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from headrace.core.errors import OperatorError
from headrace.repository.layout.model_config import ConfigFile
from headrace.repository.layout.reading import Reading, Source
from headrace.repository.replacement import Replacement
from headrace.repository.rollouts.keeper import Command
from headrace.repository.served import LoadSettings
from headrace.repository.source import ModelSource
from headrace.repository.stamps import Stamp
from headrace.repository.store import Store
from headrace.repository.upload import Upload
from headrace.repository.versions import Running

log = logging.getLogger(__name__)

# A load or an unload answers after this, even if an old version still has requests.
_RETIRE_WAIT_S = 10.0


@dataclass(frozen=True)
class Found:
    name: str
    reading: Reading
    stamp: Stamp
    override: ConfigFile | None = None
    folders: Sequence[Path] = ()
    command: Command | None = None
    upload: Upload | None = None

    def mark_of(self, version: int) -> object:
        given = self.override and self.override.config.SerializeToString(deterministic=True)
        return self.stamp.of(version), given, self.reading.serving.for_loading


class Intake:
    def __init__(
        self,
        replacement: Replacement,
        store: Store,
        loading: LoadSettings,
        loads_at_once: int,
        retries: int,
    ) -> None:
        self._catalog, self._versions = replacement.catalog, replacement.versions
        self._replacement, self._store = replacement, store
        self._loading, self._retries = loading, retries
        # An LLM sizes its cache by the memory that the one before it has left.
        self._turns = {True: asyncio.Semaphore(loads_at_once), False: asyncio.Semaphore()}

    async def bring_in(self, found: Found, wanted: set[int]) -> None:
        """Raises OperatorError. A version that is not wanted may have to make room."""
        entry, reading = self._catalog.entry(found.name), found.reading
        has_cache, has_limiter = (
            self._loading.cache_bytes > 0,
            self._loading.rate_limits is not None,
        )
        if unused := reading.unused_given(has_cache=has_cache, has_limiter=has_limiter):
            log.warning("%s: not acted on: %s", found.name, ", ".join(unused))
        faults = list(reading.faults)
        entry.is_loading = True
        try:
            for source in reading.sources:
                try:
                    async with self._turns[not isinstance(source, ModelSource)]:
                        await self._bring_one_in(source, found, wanted)
                except OperatorError as error:
                    faults.append(str(error))
                    if source.version not in entry.serving:
                        entry.others[source.version] = "UNAVAILABLE", str(error)
        finally:
            entry.is_loading = False
            entry.others = {v: each for v, each in entry.others.items() if each[0] != "LOADING"}
        entry.failure = "; ".join(dict.fromkeys(faults))
        if faults:
            if not entry.serving:
                self._versions.is_tensor_model.pop(found.name, None)
            raise OperatorError(entry.failure)

    async def _bring_one_in(self, source: Source, found: Found, wanted: set[int]) -> None:
        mark = found.mark_of(source.version)
        size_bytes = found.stamp.size_of(source.version)
        serving = self._versions.serving(source.name)
        same = serving.get(source.version)
        if source.version not in wanted or (same is not None and found.command is not None):
            return
        if same is not None and same.mark == mark and same.model.is_ready:
            while same.model.missing_replicas:
                await same.model.add_replica()
            return
        if same is None:
            self._catalog.entry(source.name).others[source.version] = "LOADING", ""

        async def start(one_replica: bool, retries: int = self._retries) -> Running:
            try:
                new = await self._versions.start(source, mark, size_bytes, one_replica=one_replica)
            except OperatorError:
                if not retries:
                    raise
                return await start(one_replica, retries - 1)
            upload = found.upload
            await new.keep(upload.used if upload else partial(self._store.kept, found.folders))
            return new

        old = same or next((serving[v] for v in sorted(serving) if v not in wanted), None)
        if old is None:
            self._replacement.check_room_for_trial(source, size_bytes)
        if old is None or self._replacement.fits_beside(old, source, size_bytes):
            self._catalog.publish((await start(False)).model)
        else:
            await self._replacement.without_room(old, start)
            same = None
        if self._catalog.has_started:
            log.info("%s: version %d is ready", source.name, source.version)
        await self.retire([same] if same else [])

    async def retire(self, versions: Sequence[Running]) -> None:
        if versions:
            await asyncio.wait([*map(self._versions.retire, versions)], timeout=_RETIRE_WAIT_S)
