"""Starting a model version, and retiring it once its requests have ended."""

import asyncio
import contextlib
import gc
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass

from headrace.batching.rate_limiter import RateLimiter
from headrace.batching.response_cache import ResponseCache
from headrace.pipelines.scripting import Loader
from headrace.repository.catalog import UNLOADED, Catalog
from headrace.repository.cluster import Cluster
from headrace.repository.encoder_source import settled
from headrace.repository.ensemble_model import EnsembleModel
from headrace.repository.language.loading import serving
from headrace.repository.layout.reading import Source
from headrace.repository.layout.tensors import EnsembleSource, TensorSource
from headrace.repository.neighbours import Neighbours
from headrace.repository.placement.allocator import Allocator
from headrace.repository.served import LoadSettings, ServedModel
from headrace.repository.tensor_model import serving_tensors
from headrace.repository.text_tensors.served_language_model import ServedLanguageModel
from headrace.telemetry.metrics import ModelMetrics

log = logging.getLogger(__name__)

DRAIN_LIMIT_S = 600.0
"""After this a request counts as stuck, and no longer keeps its version."""

_COLLECT_AFTER_S = 1.0


Files = Callable[[], contextlib.AbstractAsyncContextManager[None]]
"""Keeps files that would otherwise be removed: an upload's, or a copy of a bucket's."""


@dataclass(eq=False)
class Running:
    source: Source
    mark: object
    """Equal for a version whose files and configuration have not changed."""

    size_bytes: int
    model: ServedModel
    resources: contextlib.AsyncExitStack
    files: Files = contextlib.nullcontext

    async def keep(self, files: Files) -> None:
        # Entered beneath the model's own resources, so that it is left after them.
        self.files, workers = files, self.resources.pop_all()
        await self.resources.enter_async_context(files())
        self.resources.push_async_exit(workers)


class Versions:
    """Owns every version that has been started, until it is stopped."""

    def __init__(self, catalog: Catalog, settings: LoadSettings, loader: Loader) -> None:
        self.is_tensor_model: dict[str, bool] = {}
        """The models among which memory and cores are shared out."""
        self.allocator = Allocator()
        self._catalog = catalog
        self._settings = settings
        self._neighbours = Neighbours(
            catalog,
            loader,
            ResponseCache(settings.cache_bytes) if settings.cache_bytes else None,
            None if settings.rate_limits is None else RateLimiter(settings.rate_limits),
        )
        self._running: set[Running] = set()
        self._retiring: set[asyncio.Task[None]] = set()
        self._collection: asyncio.TimerHandle | None = None

    @property
    def cluster(self) -> Cluster:
        return self._settings.cluster

    def serving(self, name: str) -> dict[int, Running]:
        entry = self._catalog.entries.get(name)
        published = list(entry.serving.values()) if entry else []
        return {each.model.version: each for each in self._running if each.model in published}

    async def start(
        self, source: Source, mark: object, size_bytes: int, *, one_replica: bool = False
    ) -> Running:
        """Raises OperatorError. The version is ready, and not yet published."""
        began, resources = time.monotonic(), contextlib.AsyncExitStack()
        source = await settled(source, self._settings.progress(source.name))
        settings, is_tensor_model = self._settings, isinstance(source, TensorSource)
        if not isinstance(source, EnsembleSource):
            self.is_tensor_model[source.name] = is_tensor_model
        alike = list(self.is_tensor_model.values()).count(is_tensor_model)
        model: ServedModel
        if isinstance(source, EnsembleSource):
            model = EnsembleModel(source, self._neighbours)
            resources.callback(model.stop)
        elif isinstance(source, TensorSource):
            tensors = serving_tensors(
                source,
                settings,
                self._neighbours,
                self.allocator,
                models=alike,
                one_replica=one_replica,
            )
            model = await resources.enter_async_context(tensors)
        else:
            language = serving(
                source,
                self._catalog.metrics.setdefault(source.name, ModelMetrics()),
                settings,
                allocator=self.allocator,
                # Not of the models still to come: a cache takes its pages only as it fills.
                memory_share=1 / alike,
                one_replica=one_replica,
                # Or it would take the place of a version that answers, with nothing to answer.
                needs_worker=self._catalog.has_started and self._answers(source.name),
            )
            loaded = await resources.enter_async_context(language)
            model = ServedLanguageModel(source, loaded)
        model.stats.load_s = time.monotonic() - began
        running = Running(source, mark, size_bytes, model, resources)
        self._running.add(running)
        return running

    def retire(self, running: Running) -> asyncio.Task[None]:
        """It takes no more requests from now. The task ends when its memory is free."""
        self._catalog.withdraw(running.model)
        task = asyncio.create_task(self._drain_and_stop(running))
        self._retiring.add(task)
        task.add_done_callback(self._retiring.discard)
        return task

    def forget_if_gone(self, name: str) -> None:
        """A model with no version left has no metrics, and no share of the machine."""
        is_running = any(each.model.name == name for each in self._running)
        if not is_running and not self._catalog.entry(name).is_loading:
            self._catalog.metrics.pop(name, None)
            self.is_tensor_model.pop(name, None)

    async def stop_all(self) -> None:
        for task in self._retiring:
            task.cancel()
        await asyncio.gather(*self._retiring, return_exceptions=True)
        await asyncio.gather(*(each.resources.aclose() for each in self._running))

    def _answers(self, name: str) -> bool:
        return any(each.model.is_ready for each in self.serving(name).values())

    async def _drain_and_stop(self, running: Running) -> None:
        model = running.model
        try:
            async with asyncio.timeout(DRAIN_LIMIT_S):
                await model.drain()
        except TimeoutError:
            log.error("%s: version %d is stopped with requests open", model.name, model.version)
        await running.resources.aclose()
        self._running.discard(running)
        entry = self._catalog.entry(model.name)
        if entry.others.get(model.version) == ("UNLOADING", ""):
            entry.others[model.version] = "UNAVAILABLE", UNLOADED
            log.info("%s: version %d is unloaded", model.name, model.version)
        self.forget_if_gone(model.name)
        # Its parts refer to each other, so a tokenizer would stay until the next full collection.
        # One serves all the versions that leave together.
        if self._collection is not None:
            self._collection.cancel()
        self._collection = asyncio.get_running_loop().call_later(_COLLECT_AFTER_S, _collect)


def _collect() -> None:
    # The server hides what its start made from the collector, and that includes its first versions.
    gc.unfreeze()
    gc.collect()
