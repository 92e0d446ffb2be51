"""The HTTP and gRPC servers, started and stopped together."""

import asyncio
import contextlib
import logging
import socket
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from functools import partial

from headrace.access.listener import url_of
from headrace.api.app import Application
from headrace.api.grpc.connection import Connection as GrpcConnection
from headrace.api.http.connection import Connection as HttpConnection
from headrace.api.port import Port
from headrace.api.services import Services
from headrace.api.v2.grpc_methods import GrpcMethods

log = logging.getLogger(__name__)

# How long clients have to take their last bytes, once the models have stopped.
_FAREWELL_S = 1.0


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
    named = {"http": http, "grpc": grpc, "metrics": metrics}
    addresses = {name: url_of(each) for name, each in named.items() if each is not None}
    application = Application(services, metrics.getsockname()[1] if metrics else None)
    stopping, tasks = asyncio.Event(), set[asyncio.Task[None]]()
    connect = partial(HttpConnection, application, tasks)
    ports = [Port(each, connect) for each in (http, metrics) if each is not None]
    if http is not None:
        log.info("listening on %s", addresses["http"])
    if grpc is not None:
        addresses["grpc"] = addresses["grpc"].removeprefix("http://")
        methods = GrpcMethods(services, stopping)
        ports.append(Port(grpc, partial(GrpcConnection, methods.on_call, services.settings.grpc)))
        log.info("gRPC is on %s", addresses["grpc"])

    async def serve() -> None:
        await asyncio.gather(*(each.serve_until_drained(stopping) for each in ports))
        services.resumable.close()
        if left := tasks | services.resumable.tasks:
            await asyncio.wait(left, timeout=_FAREWELL_S)

    done = asyncio.create_task(serve())
    try:
        yield FrontEnds(addresses, stopping.set, done)
    finally:
        stopping.set()
        await asyncio.wait([done], timeout=_FAREWELL_S)
        for each in ports:
            each.drop_connections()
        await done
