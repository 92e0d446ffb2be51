"""The server's life: load, announce, serve, drain, and end its workers."""

import asyncio
import contextlib
import logging
import os
import resource
import signal
import socket
import sys
import time
from dataclasses import dataclass

import uvloop

from headrace.api.settings import ApiSettings
from headrace.cli import heap
from headrace.cli.banner import banner
from headrace.cli.log_output import announce
from headrace.repository.catalog import Catalog
from headrace.repository.control import ControlSettings, ModelControl
from headrace.repository.served import LoadSettings
from headrace.repository.source import ModelSource
from headrace.repository.store import Store

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ServerSettings:
    """A listener of None is a port that is off."""

    http_listener: socket.socket | None
    grpc_listener: socket.socket | None
    metrics_listener: socket.socket | None
    api: ApiSettings
    store: Store
    control: ControlSettings
    loading: LoadSettings
    needs_all_models: bool = True
    """To be ready."""

    drain_s: float = 25.0
    """How long SIGTERM lets answers finish. Within the 30 s after which Kubernetes kills."""


class Server:
    def __init__(self, settings: ServerSettings, given: ModelSource | None = None) -> None:
        """Serves the model that is given, or else those of the store."""
        self._settings = settings
        self._given = given
        self._catalog = Catalog()
        self._catalog.needs_all_models = settings.needs_all_models
        self._control = ModelControl(
            self._catalog, settings.store, settings.control, settings.loading
        )
        self._addresses: dict[str, str] = {}
        self._is_listening = asyncio.Event()
        self._stop_soon = asyncio.Event()
        self._stop_now = asyncio.Event()

    def run(self) -> None:
        # One prompt at a time gains nothing from the tokenizer's thread pool, which would spin on
        # the kernels' cores.
        os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
        # The loop waits this long for the GIL at each event, while a thread parses a large body.
        sys.setswitchinterval(0.0005)
        _allow_many_connections()
        heap.reuse_large_buffers()
        uvloop.run(self._run())

    async def _run(self) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, self._on_signal, number)
        async with self._settings.loading.cluster.open():
            await self._serve()

    async def _serve(self) -> None:
        settings = self._settings
        models = asyncio.create_task(self._keep_models())
        try:
            # Lets the first worker be launched, which then loads while the front ends are imported.
            for _ in range(2):
                await asyncio.sleep(0)
            if models.done():
                return
            from headrace.api.front_ends import front_ends
            from headrace.api.services import Services

            services = Services.of(self._catalog, self._control, settings.api, settings.loading)
            listeners = settings.http_listener, settings.grpc_listener, settings.metrics_listener
            async with front_ends(services, *listeners) as ends:
                self._addresses = ends.addresses
                self._is_listening.set()
                await _until(self._stop_soon, models, ends.done)
                self._catalog.is_stopping = True
                ends.drain()
                if any(self._catalog.served()):
                    await _until(self._stop_now, models, ends.done, timeout_s=settings.drain_s)
                # Before the connections go, so that open streams are told why they end.
                await _cancel(models)
        finally:
            await _cancel(models)

    def _on_signal(self, number: int) -> None:
        if number == signal.SIGINT or self._stop_soon.is_set():
            self._stop_now.set()
        else:
            log.info("stopping: open requests have %d s to finish", self._settings.drain_s)
        self._stop_soon.set()

    async def _keep_models(self) -> None:
        """Loads the models, and holds them until cancelled."""
        began, settings = time.monotonic(), self._settings
        try:
            await self._control.start(self._given)
            settings.loading.cluster.note_loaded(True)
            await self._is_listening.wait()
            heap.collect_seldom()
            heap.keep_trimming()
            text = banner(
                self._catalog,
                self._addresses,
                needs_key=not settings.api.keys.is_open,
                load_s=time.monotonic() - began,
            )
            announce(text)
            await (
                self._control.poll if settings.control.mode == "poll" else asyncio.Event().wait
            )()
        finally:
            settings.loading.cluster.note_loaded(False)
            await self._control.stop()


def _allow_many_connections() -> None:
    """Every stream holds a descriptor, and the usual soft limit is 1,024."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


async def _until(
    event: asyncio.Event, *tasks: asyncio.Task[None], timeout_s: float | None = None
) -> None:
    """Waits until the event is set or one of the tasks ends."""
    waiter = asyncio.create_task(event.wait())
    await asyncio.wait([waiter, *tasks], timeout=timeout_s, return_when=asyncio.FIRST_COMPLETED)
    waiter.cancel()


async def _cancel(task: asyncio.Task[None]) -> None:
    """Waits for the task to clean up. If it has failed, its error is raised."""
    task.cancel()
    await asyncio.wait([task])
    if not task.cancelled():
        task.result()
