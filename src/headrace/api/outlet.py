"""Where a streamed response's events go."""

import asyncio
from typing import Self

from headrace.api.exchange import Exchange
from headrace.api.http.request import Owner
from headrace.api.stream_processes.loans import Loan
from headrace.api.stream_processes.pool import StreamProcesses


class Outlet:
    """After the response's head, events can skip ASGI, and go by way of a stream process.

    While it is entered, nothing else may write to the exchange.
    """

    __slots__ = ("_connection", "_exchange", "_loan", "_processes", "_waiting_writes")

    def __init__(self, exchange: Exchange, processes: StreamProcesses) -> None:
        self._exchange = exchange
        self._connection: Owner | None = None
        # TLS's state is this process's.
        may_lend = processes.count and exchange.scope["scheme"] == "http"
        self._processes = processes if may_lend else None
        self._loan: Loan | None = None
        self._waiting_writes = 0

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._loan is not None:
            returned = self._loan.recall()
            if kind is not asyncio.CancelledError:
                await returned.wait()

    async def write(self, events: bytes) -> None:
        """Waits while the client's socket is full."""
        if self.has_room():
            self.put(events)
            return
        self._waiting_writes += 1
        try:
            if self._loan is not None:
                await self._loan.recall().wait()
            await self._exchange.write(events)
        finally:
            self._waiting_writes -= 1
        # The head has left now. HTTP/1.0 has no chunks, and a recording no connection.
        if (scope := self._exchange.scope)["http_version"] == "1.1":
            self._connection = scope["connection"]

    def has_room(self) -> bool:
        if (loan := self._loan) is not None and not loan.is_over:
            return loan.has_room()
        return self._connection is not None and self._connection.writable.is_set()

    def put(self, events: bytes) -> None:
        """Only if it has room."""
        chunk, loan = b"%x\r\n%b\r\n" % (len(events), events), self._loan
        if loan is None or loan.is_over:
            assert self._connection is not None
            if (transport := self._connection.transport).is_closing():
                return
            if self._processes is not None and not self._waiting_writes:
                loan = self._loan = self._processes.lend(transport)
            if loan is None or loan.is_over:
                transport.write(chunk)
                return
        loan.write(chunk)
