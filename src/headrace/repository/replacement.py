"""Putting one version in another's place, where both may not fit in memory."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass

import psutil

from headrace.core.errors import OperatorError
from headrace.repository.catalog import Catalog
from headrace.repository.layout.reading import Source
from headrace.repository.served import ServedModel
from headrace.repository.source import ModelSource
from headrace.repository.versions import DRAIN_LIMIT_S, Running, Versions
from headrace_engines.contract.machine import available_memory_bytes

log = logging.getLogger(__name__)

Start = Callable[[bool], Awaitable[Running]]
"""Starts the new version: with only one replica, if told so."""


@dataclass(frozen=True)
class Replacement:
    catalog: Catalog
    versions: Versions
    may_drain_first: bool

    def fits_beside(self, old: Running, new: Source, size_bytes: int) -> bool:
        """Each new replica is taken to need what an old one has, and what its files have grown."""
        if not old.model.pids:
            return True
        if isinstance(new, ModelSource):
            if (ray := self.versions.cluster.ray) is not None:
                return ray.has_room_for_twice(old.model.name)
            if not self.versions.allocator.gpus_hold_both(old.source, new):
                return False
        growth = max(size_bytes - old.size_bytes, 0)
        needed = sum(_resident_bytes(pid) + growth for pid in old.model.pids)
        return needed <= available_memory_bytes()

    def check_room_for_trial(self, new: Source, size_bytes: int) -> None:
        """A candidate takes nothing from the stable version. Raises OperatorError."""
        pinned = self.catalog.entry(new.name).stable
        stable = None if pinned is None else self.versions.serving(new.name).get(pinned)
        if stable is not None and not self.fits_beside(stable, new, size_bytes):
            raise OperatorError(
                f"version {new.version} does not fit in memory beside version {pinned}, "
                "which a rollout keeps loaded"
            )

    async def without_room(self, old: Running, start: Start) -> None:
        """Raises OperatorError, with the old version serving if it still can."""
        name = old.model.name
        if len(old.model.pids) > 1:
            log.info("%s: both versions do not fit, so replicas are replaced one at a time", name)
            await self._one_at_a_time(old, start)
        elif self.may_drain_first:
            log.info("%s: both versions do not fit, so the old one stops first", name)
            await self._old_one_first(old, start)
        else:
            raise OperatorError(
                "it does not fit in memory beside the version that serves, which has only one "
                "replica: unload that first, or allow a pause with --allow-drain-on-reload"
            )

    async def _one_at_a_time(self, old: Running, start: Start) -> None:
        await _shrink(old.model)
        try:
            with self.versions.allocator.handing_over(old.source):
                new = await start(True)
        except OperatorError:
            with _logged(f"{old.model.name}: the old version is left one replica short"):
                await old.model.add_replica()
            raise
        self.catalog.publish(new.model)
        self.catalog.withdraw(old.model)
        try:
            while new.model.missing_replicas and len(old.model.pids) > 1:
                await _shrink(old.model)
                await new.model.add_replica()
        finally:
            stopping = self.versions.retire(old)
        await asyncio.shield(stopping)
        while new.model.missing_replicas:
            await new.model.add_replica()

    async def _old_one_first(self, old: Running, start: Start) -> None:
        async with old.files():
            await asyncio.shield(self.versions.retire(old))
            try:
                self.catalog.publish((await start(False)).model)
            except OperatorError:
                with _logged(f"{old.model.name}: the old version cannot start again"):
                    again = await self.versions.start(old.source, old.mark, old.size_bytes)
                    await again.keep(old.files)
                    self.catalog.publish(again.model)
                raise


@contextlib.contextmanager
def _logged(outcome: str) -> Iterator[None]:
    """For a failure that must not hide the one before it."""
    try:
        yield
    except OperatorError as error:
        log.error("%s: %s", outcome, error)


async def _shrink(model: ServedModel) -> None:
    try:
        async with asyncio.timeout(DRAIN_LIMIT_S):
            await model.remove_replica()
    except TimeoutError:
        raise OperatorError("a replica of the old version did not finish its requests") from None


def _resident_bytes(pid: int) -> int:
    with contextlib.suppress(psutil.Error):
        process = psutil.Process(pid)
        return sum(each.memory_info().rss for each in (process, *process.children(recursive=True)))
    return 0
