"""The HTTP and gRPC servers, started and stopped together."""

import asyncio
import contextlib
import logging
import socket
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, replace
from functools import partial

from headrace.access.listener import loopback_port, url_of
from headrace.access.origins import Origins
from headrace.api.app import Application
from headrace.api.doors import HealthOnly, PageCheck, check_page, health_only
from headrace.api.grpc.connection import Connection as GrpcConnection
from headrace.api.http.connection import Connection as HttpConnection
from headrace.api.port import OnChange, Port, Ports
from headrace.api.services import Services
from headrace.api.settings import ApiSettings
from headrace.api.v2.grpc_methods import GrpcMethods

log = logging.getLogger(__name__)

# How long clients have to take their last bytes, once the models have stopped.
_FAREWELL_S = 1.0
# After this, a gRPC client that found no room connects again.
_TURNED_AWAY_S = 2.0


@dataclass(frozen=True)
class FrontEnds:
    addresses: dict[str, str]
    """Of those among "http", "grpc" and "metrics" that are on."""

    drain: Callable[[], None]
    done: asyncio.Task[None]
    """Ends after `drain`, with the last response."""


@contextlib.asynccontextmanager
async def front_ends(
    services: Services,
    http: socket.socket | None,
    grpc: socket.socket | None,
    metrics: socket.socket | None,
) -> AsyncIterator[FrontEnds]:
    settings, stopping, tasks = services.settings, asyncio.Event(), set[asyncio.Task[None]]()
    application = Application(services, metrics.getsockname()[1] if metrics else None)
    is_keyless = services.settings.keys.is_open
    addresses, opened = {}, []
    for name, listener in {"http": http, "grpc": grpc, "metrics": metrics}.items():
        if listener is None:
            continue
        origins = Origins(settings.allowed_origins, is_keyless, loopback_port(listener))
        if name == "grpc":
            opened.append(_grpc_port(listener, GrpcMethods(services, stopping), settings, origins))
            addresses[name] = url_of(listener).removeprefix("http://")
            log.info("gRPC is on %s", addresses[name])
        else:
            opened.append(_http_port(listener, PageCheck(application, origins), settings, tasks))
            addresses[name] = url_of(listener, has_tls=settings.tls is not None)
            if name == "http":
                log.info("listening on %s", addresses[name])
    ports = Ports(opened)

    async def serve() -> None:
        async with services.stream_processes.running():
            await ports.serve_until_drained(stopping)
        services.resumable.close()
        if left := tasks | services.resumable.tasks:
            await asyncio.wait(left, timeout=_FAREWELL_S)

    done = asyncio.create_task(serve())
    try:
        yield FrontEnds(addresses, stopping.set, done)
    finally:
        stopping.set()
        while not (await asyncio.wait([done], timeout=_FAREWELL_S))[0]:
            ports.drop_connections()
        await done


def _http_port(
    listener: socket.socket, check: PageCheck, settings: ApiSettings, tasks: set[asyncio.Task[None]]
) -> Port:
    def connect(on_change: OnChange, cause: str | None) -> HttpConnection:
        application = check if cause is None else HealthOnly(check, cause)
        return HttpConnection(application, tasks, on_change)

    return Port(listener, settings.tls.context("http/1.1") if settings.tls else None, connect)


def _grpc_port(
    listener: socket.socket, methods: GrpcMethods, settings: ApiSettings, origins: Origins
) -> Port:
    tls = settings.grpc.tls or settings.tls
    usual = replace(
        settings.grpc,
        max_inflated_bytes=max(settings.grpc.max_inflated_bytes, settings.max_body_bytes),
    )
    brief = replace(usual, max_age_s=_TURNED_AWAY_S, max_age_grace_s=_TURNED_AWAY_S)

    def connect(on_change: OnChange, cause: str | None) -> GrpcConnection:
        on_call = methods.for_connection()
        if tls is not None:
            on_call = partial(check_page, on_call, origins)
        if cause is None:
            return GrpcConnection(on_call, usual, on_change)
        return GrpcConnection(partial(health_only, on_call, cause), brief, on_change)

    return Port(listener, tls.context("h2") if tls else None, connect)
