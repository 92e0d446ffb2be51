"""Brings what is served into line with the store: at the start, on request, or by polling."""

import asyncio
import contextlib
import dataclasses
import logging
from collections import defaultdict
from collections.abc import Coroutine, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal, NoReturn

from headrace.core.errors import (
    ConflictError,
    HeadraceError,
    OperatorError,
    UnavailableError,
    UnknownModelError,
    quoted,
)
from headrace.core.state_folder import StateFolder, default_state_directory
from headrace.repository.catalog import Catalog
from headrace.repository.hub.fetching import fetch_outline
from headrace.repository.intake import Found, Intake
from headrace.repository.layout.model_config import ConfigFile
from headrace.repository.layout.reading import Reading
from headrace.repository.layout.tensors import TensorSource
from headrace.repository.load_requests import LoadRequests
from headrace.repository.placement.allocator import Placeable
from headrace.repository.remote.mirror import RepeatedError
from headrace.repository.replacement import Replacement
from headrace.repository.rollouts.keeper import Command, Rollouts
from headrace.repository.served import LoadSettings
from headrace.repository.source import ModelSource
from headrace.repository.stamps import Stamp
from headrace.repository.store import Store
from headrace.repository.upload import Upload
from headrace.repository.versions import Versions
from headrace.telemetry.drift.monitors import Drift
from headrace.workers.devices import gpu_count

log = logging.getLogger(__name__)

# Files that have not changed for this long are taken to be whole.
_SETTLE_S = 0.5
_GIVEN_UP = "The load was given up, as the model or the server was told to stop."


@dataclass(frozen=True)
class ControlSettings:
    mode: Literal["none", "poll", "explicit"] = "none"
    at_start: Sequence[str] = ("*",)
    poll_s: float = 15
    exit_on_error: bool = True
    may_drain_first: bool = False
    may_upload: bool = False
    loads_at_once: int = 4
    retries: int = 0
    state_directory: Path | None = None


class ModelControl:
    """Whoever makes one must `stop` it."""

    def __init__(
        self, catalog: Catalog, store: Store, settings: ControlSettings, loading: LoadSettings
    ) -> None:
        self.settings = settings
        self.store = store
        self._catalog = catalog
        self._loading = loading
        self.requests = LoadRequests(self, is_allowed=settings.mode == "explicit")
        self._versions = Versions(catalog, loading, self.requests)
        replacement = Replacement(catalog, self._versions, settings.may_drain_first)
        self._intake = Intake(replacement, store, loading, settings.loads_at_once, settings.retries)
        state = StateFolder(settings.state_directory or default_state_directory(store.addresses))
        self.drift = Drift(state)
        self.rollouts = Rollouts(catalog, self._versions, state, self.drift, self._obey)
        self._applied: dict[str, Found] = {}
        self._locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._tried: dict[str, tuple[list[Path], Stamp]] = {}
        self._steps: dict[str, list[str]] = {}
        """Of each ensemble that is wanted."""
        self._tasks: set[asyncio.Task[None]] = set()
        self._requested_loads: dict[asyncio.Task[None], str] = {}

    async def start(self, given: ModelSource | None = None) -> None:
        """Loads the model that is given, or else those of the store."""
        if given:
            return await self._start([Found(given.name, Reading([given]), Stamp(0, {}))])
        async with contextlib.AsyncExitStack() as copies:
            return await self._start(await self._at_start(copies))

    async def _start(self, models: list[Found]) -> None:
        for each in models:
            entry = self._catalog.entry(each.name)
            entry.is_required = entry.is_loading = True
            for source in () if each.reading.step_names else each.reading.sources:
                self._versions.is_tensor_model[each.name] = isinstance(source, TensorSource)
        # Whether a rollout's faults are only its candidate's shows once it has been tried.
        plain = (each for each in models if not self._has_candidate(each))
        faults = [fault for each in plain for fault in each.reading.faults]
        if faults and self.settings.exit_on_error:
            more = f" (`headrace check` lists all {len(faults)} faults)" * (len(faults) > 1)
            raise OperatorError(faults[0] + more)

        async def load(found: Found) -> None:
            try:
                await self._load_steps(found, ())
                async with self._locks[found.name]:
                    await self._apply(found)
            except OperatorError as error:
                # A candidate that a running server has survived must not stop its restart.
                if self.settings.exit_on_error and not self.rollouts.has_stable(found.name):
                    raise OperatorError(f"cannot load {found.name}: {error}") from None
                log.error("cannot load %s: %s", found.name, error)

        # Ensembles last, so that each finds its steps already loading.
        models.sort(key=lambda each: bool(each.reading.step_names))
        with self._versions.allocator.reserving(await self._sharing_gpus(models)) as refusals:
            for name, refusal in refusals.items() if self.settings.exit_on_error else ():
                raise OperatorError(f"cannot load {name}: {refusal}")
            await asyncio.gather(*(self._own(load(each)) for each in models))
        self._catalog.has_started = True

    async def load(
        self,
        name: str,
        override: ConfigFile | None = None,
        files: Mapping[str, bytes] | None = None,
    ) -> None:
        """Raises OperatorError. It goes on if its caller does not."""
        if self._catalog.is_stopping:
            raise UnavailableError("The server is shutting down.")
        task = self._own(self._load_as_asked(name, override, files))
        self._requested_loads[task] = name
        await _outcome(task, _GIVEN_UP)

    async def unload(self, name: str, *, with_steps: bool = False) -> None:
        """A requested load of the model is given up, since it may be one that never ends.

        A step that another ensemble has too stays.
        """
        for task, loading in self._requested_loads.items():
            if loading == name and not task.cancelling():
                task.cancel()
        if name in self._catalog.entries:
            task = self._own(self._unload(name, with_steps))
            await _outcome(task, "The server is shutting down.")

    async def poll(self) -> NoReturn:
        busy: set[str] = set()
        while True:
            await asyncio.sleep(self.settings.poll_s)
            await self.store.look()
            try:
                folders = await asyncio.to_thread(self.store.scan)
            except OperatorError as error:
                log.error("%s; the models stay as they are", error)
                continue
            for name in (folders.keys() | self._tried.keys()) - busy:
                busy.add(name)
                task = self._own(self._follow(name, folders.get(name, [])))
                task.add_done_callback(partial(lambda done, _: busy.discard(done), name))

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self.rollouts.stop()
        await self.drift.stop()
        await self._versions.stop_all()

    def _has_candidate(self, found: Found) -> bool:
        offer = found.reading.offer if found.reading.sources else None
        return offer is not None and self.rollouts.candidate_in(found.name, offer) is not None

    def _own(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._end)
        return task

    def _end(self, task: asyncio.Task[None]) -> None:
        """Whoever asked for the work may have hung up, and never takes its error."""
        self._tasks.discard(task)
        self._requested_loads.pop(task, None)
        error = None if task.cancelled() else task.exception()
        if error is not None and not isinstance(error, HeadraceError):
            log.error("a load or an unload failed", exc_info=error)

    async def _sharing_gpus(self, models: Sequence[Found]) -> list[Placeable]:
        """The versions to be placed together, with what tells their sizes at hand."""
        is_on_ray = self._loading.cluster.ray is not None
        sources = [
            source
            for each in models
            for source in each.reading.sources
            if isinstance(source, TensorSource)
            or (isinstance(source, ModelSource) and not is_on_ray)
        ]
        if len(sources) < 2 or not gpu_count():
            return []
        locations = {source.location for source in sources if isinstance(source, ModelSource)}
        # A download that fails is told by the model's own load.
        await asyncio.gather(*map(fetch_outline, locations), return_exceptions=True)
        return sources

    async def _at_start(self, copies: contextlib.AsyncExitStack) -> list[Found]:
        await self.store.look("models" if self.settings.exit_on_error else "nothing")
        wanted, models = self.settings.at_start, []
        folders = self.store.scan(may_be_empty=self.settings.mode != "none")
        for name in folders if "*" in wanted else dict.fromkeys(wanted):
            try:
                own, choose = folders.get(name, []), partial(self.rollouts.choose, name, None)
                await copies.enter_async_context(self.store.fetched(own, None, choose))
                models.append(self._find(name, own))
            except OperatorError as error:
                models.append(Found(name, Reading(faults=[str(error)]), Stamp(0, {})))
                self._tried[name] = [], Stamp(-1, {})  # for the next poll
        return models

    def _find(
        self,
        name: str,
        folders: list[Path],
        override: ConfigFile | None = None,
        command: Command | None = None,
    ) -> Found:
        # First, so that a change during the reading shows as one later.
        stamp = self.store.stamp(folders)
        if command is None:
            self._tried[name] = folders, stamp
        choose = partial(self.rollouts.choose, name, command)
        reading = self.store.read(name, folders, override, choose)
        return Found(name, reading, stamp, override, folders, command)

    async def _follow(self, name: str, folders: list[Path]) -> None:
        try:
            stamp = await asyncio.to_thread(self.store.stamp, folders) if folders else None
            if (folders, stamp) == self._tried.get(name):
                return
            await asyncio.sleep(_SETTLE_S)
            if not folders:
                # A folder may be missing for a moment, while another is moved into its place.
                if not await asyncio.to_thread(self.store.folders_of, name):
                    await self._unload(name)
            elif stamp == await asyncio.to_thread(self.store.stamp, folders):
                await self._load(name, None, None)
        except (OperatorError, UnknownModelError):
            pass  # it is in the log, or for the next poll to see

    async def _load_as_asked(
        self, name: str, override: ConfigFile | None, files: Mapping[str, bytes] | None
    ) -> None:
        if not files:
            await self.store.look_for(name, is_serving=bool(self._versions.serving(name)))
        await self._load(name, override, files)

    async def _obey(self, name: str, command: Command) -> None:
        """In any mode, it loads what a rollout's command needs. What runs is not started again."""
        if (last := self._applied[name]).upload is not None:
            raise ConflictError(f"The model {name!r} was uploaded: upload it with its versions.")
        await self.store.look()
        task = self._own(self._load(name, last.override, None, command=command))
        self._requested_loads[task] = name
        try:
            await _outcome(task, _GIVEN_UP)
        except OperatorError as error:
            reason = self.store.without_paths(str(error))
            raise ConflictError(f"Nothing was changed, as a load failed: {reason}") from None

    async def _load(
        self,
        name: str,
        override: ConfigFile | None,
        files: Mapping[str, bytes] | None,
        outer: tuple[str, ...] = (),
        command: Command | None = None,
    ) -> None:
        try:
            upload = await asyncio.to_thread(Upload, name, files) if files else None
            if upload is not None:
                folders = [upload.folder]
            elif not (folders := await asyncio.to_thread(self.store.folders_of, name)):
                raise UnknownModelError(f"No repository has a model {quoted(name)}.")
            choose = partial(self.rollouts.choose, name, command)
            async with upload.used() if upload else self.store.fetched(folders, override, choose):
                find = partial(self._find, name, folders, override, command)
                # Outside the lock, for which a step that leads back here would wait.
                await self._load_steps(await asyncio.to_thread(find), outer)
                async with self._locks[name]:
                    found = await asyncio.to_thread(find)
                    await self._apply(dataclasses.replace(found, upload=upload))
        except RepeatedError:
            raise
        except OperatorError as error:
            kept = "; what was loaded serves on" if self._versions.serving(name) else ""
            log.error("cannot load %s: %s%s", name, error, kept)
            raise

    async def _load_steps(self, found: Found, outer: tuple[str, ...]) -> None:
        """What fails here is told by the ensemble, which then lacks the step."""
        self._steps[found.name], outer = found.reading.step_names, (*outer, found.name)
        for name in found.reading.step_names:
            if name in outer:
                continue
            async with self._locks[name]:
                entry = self._catalog.entries.get(name)
            if not (entry and (entry.serving or (entry.failure and not self._catalog.has_started))):
                with contextlib.suppress(OperatorError, UnknownModelError):
                    await self._load(name, None, None, outer)

    async def _unload(self, name: str, with_steps: bool = False) -> None:
        async with self._locks[name]:
            entry = self._catalog.entry(name)
            entry.is_required, entry.failure = False, ""
            self._tried.pop(name, None)
            await self._intake.retire(list(self._versions.serving(name).values()))
            self._versions.forget_if_gone(name)
            steps = self._steps.pop(name, [])
        for step in steps if with_steps else ():
            if step in self._catalog.entries and not any(step in s for s in self._steps.values()):
                await self._unload(step, with_steps)

    async def _apply(self, found: Found) -> None:
        """What serves now is retired only if all that is to replace it has started."""
        name, reading = found.name, found.reading
        wanted = {source.version for source in reading.sources}
        if reading.offer is None or (
            reading.faults and not wanted and self._versions.serving(name)
        ):
            # The settings in force stay so.
            await self._intake.bring_in(found, wanted)
        else:
            self._applied[name] = found
            async with self.rollouts.deciding(name, reading.offer, reading.serving, found.command):
                if found.command is None and self.rollouts.has_stable(name):
                    # A candidate whose place is taken gets no requests, and would only hold memory.
                    await self._retire_all_but(name, self.rollouts.wanted(name))
                await self._intake.bring_in(found, self.rollouts.wanted(name))
            # A rollback may have come meanwhile.
            wanted = self.rollouts.wanted(name)
        await self.store.note_loaded(found.folders)
        for ensemble, steps in self._steps.items():
            if name in steps and self._catalog.entry(ensemble).failure:
                # The next poll tries it again.
                self._tried[ensemble] = [], found.stamp
        await self._retire_all_but(name, wanted)

    async def _retire_all_but(self, name: str, wanted: set[int]) -> None:
        serving = self._versions.serving(name)
        await self._intake.retire(
            [each for version, each in serving.items() if version not in wanted]
        )


async def _outcome(task: asyncio.Task[None], if_cancelled: str) -> None:
    """Waits for the task, which goes on if the one who waits is cancelled."""
    await asyncio.wait([task])
    if task.cancelled():
        raise UnavailableError(if_cancelled)
    task.result()
