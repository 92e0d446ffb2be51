"""Where a streamed response's events go."""

from headrace.api.exchange import Exchange
from headrace.api.http.request import Owner


class Outlet:
    """Between the response's head and its end, events can skip the task and ASGI."""

    __slots__ = ("_connection", "_exchange")

    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self._connection: Owner | None = None

    async def write(self, events: bytes) -> None:
        """Waits while the client's socket is full."""
        await self._exchange.write(events)
        # The head has left now. HTTP/1.0 has no chunks, and a recording no connection.
        if (scope := self._exchange.scope)["http_version"] == "1.1":
            self._connection = scope["connection"]

    def has_room(self) -> bool:
        return self._connection is not None and self._connection.writable.is_set()

    def put(self, events: bytes) -> None:
        """Only if it has room."""
        assert self._connection is not None
        if not (transport := self._connection.transport).is_closing():
            transport.write(b"%x\r\n%b\r\n" % (len(events), events))
