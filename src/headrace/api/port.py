"""Listening sockets and their connections, from the first to the drain."""

import asyncio
import gc
import logging
import resource
import socket
import ssl
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from headrace.api.tls_layer import TlsLayer

log = logging.getLogger(__name__)

_ACCEPTS_PER_TURN = 128
_ACCEPT_AGAIN_S = 1.0
_ACCEPTS_PER_COLLECTION = 256
_MAX_CONNECTIONS = 100_000
_MAX_TURNED_AWAY = 64


class Connection(Protocol):
    def leave(self) -> None:
        """Takes no more requests, and closes when those that it has are answered."""

    def drop(self) -> None: ...


OnChange = Callable[[Connection, bool], None]
"""A connection calls it when it opens, with True, and when it has closed."""


@dataclass(frozen=True)
class Port:
    listener: socket.socket
    tls: ssl.SSLContext | None
    connect: Callable[[OnChange, str | None], asyncio.Protocol]
    """Given a cause, the connection answers for health, and refuses all else with that cause."""


class Ports:
    """They share one limit on connections, as they share the process's descriptors."""

    def __init__(self, ports: list[Port]) -> None:
        self._ports = ports
        self._limit = _connection_limit()
        self._admitted: set[Connection] = set()
        self._turned_away: dict[Connection, None] = {}
        """The oldest first."""
        self._arriving: set[asyncio.Task[None]] = set()
        self._expected: set[socket.socket] = set()
        """Accepted within the limit, and not yet among the admitted."""
        self._accepted = 0
        self._is_draining = self._has_warned = False
        self._changed = asyncio.Event()

    async def serve_until_drained(self, stopping: asyncio.Event) -> None:
        """They listen through the drain, so that a probe finds the server live but not ready."""
        for port in self._ports:
            port.listener.setblocking(False)
            self._listen(port)
        await stopping.wait()
        self._is_draining = True
        for connection in list(self._admitted):
            connection.leave()
        await asyncio.gather(*self._arriving)
        await self._until(lambda: not self._admitted)
        for port in self._ports:
            asyncio.get_running_loop().remove_reader(port.listener)
            port.listener.close()
        await asyncio.gather(*self._arriving)
        for connection in list(self._turned_away):
            connection.leave()
        await self._until(lambda: not self._turned_away)

    def drop_connections(self) -> None:
        for connection in [*self._admitted, *self._turned_away]:
            connection.drop()

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._changed.clear()
            await self._changed.wait()

    def _listen(self, port: Port) -> None:
        if port.listener.fileno() >= 0:
            asyncio.get_running_loop().add_reader(port.listener, self._accept, port)

    def _accept(self, port: Port) -> None:
        """The loop's own server takes one in each turn, so under load the last would wait long."""
        for _ in range(_ACCEPTS_PER_TURN):
            try:
                client, _ = port.listener.accept()
            except (BlockingIOError, ConnectionAbortedError):
                return
            except OSError as error:
                log.error("cannot accept connections for now: %s", error.strerror)
                asyncio.get_running_loop().remove_reader(port.listener)
                asyncio.get_running_loop().call_later(_ACCEPT_AGAIN_S, self._listen, port)
                return
            self._accepted += 1
            if not self._accepted % _ACCEPTS_PER_COLLECTION:
                # The collector waits for objects to grow in number. While as many connections end
                # as begin they do not, and it would later walk thousands of connections at once.
                gc.collect(1)
            if (cause := self._cause_to_turn_away()) is None:
                self._expected.add(client)
            self._arriving.add(task := asyncio.create_task(self._open(port, client, cause)))
            task.add_done_callback(self._arriving.discard)
            # The one that it displaces gives its descriptor back only in a later turn.
            if cause is not None:
                return

    def _cause_to_turn_away(self) -> str | None:
        if self._is_draining:
            return "The server is stopping."
        if len(self._admitted) + len(self._expected) < self._limit:
            return None
        if not self._has_warned:
            self._has_warned = True
            log.warning("the limit of %d connections is reached: see `ulimit -Hn`", self._limit)
        return f"The server is at its limit of {self._limit} connections."

    async def _open(self, port: Port, client: socket.socket, cause: str | None) -> None:
        def connect() -> asyncio.Protocol:
            on_open = partial(self._on_admitted, client) if cause is None else self._on_turned_away
            connection = port.connect(partial(self._on_change, on_open), cause)
            return connection if port.tls is None else TlsLayer(port.tls, connection)

        try:
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            await asyncio.get_running_loop().connect_accepted_socket(connect, client)
        except OSError:
            client.close()
        finally:
            self._expected.discard(client)

    def _on_change(
        self, on_open: Callable[[Connection], None], connection: Connection, is_open: bool
    ) -> None:
        if is_open:
            on_open(connection)
        else:
            self._admitted.discard(connection)
            self._turned_away.pop(connection, None)
            self._changed.set()

    def _on_admitted(self, client: socket.socket, connection: Connection) -> None:
        self._expected.discard(client)
        self._admitted.add(connection)
        if self._is_draining:
            connection.leave()

    def _on_turned_away(self, connection: Connection) -> None:
        self._turned_away[connection] = None
        if len(self._turned_away) > _MAX_TURNED_AWAY:
            del self._turned_away[oldest := next(iter(self._turned_away))]
            oldest.drop()


def _connection_limit() -> int:
    """A quarter of the descriptors is kept for workers, files and shared memory."""
    descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if descriptors == resource.RLIM_INFINITY:
        return _MAX_CONNECTIONS
    return max(1, min(_MAX_CONNECTIONS, descriptors * 3 // 4 - _MAX_TURNED_AWAY))
