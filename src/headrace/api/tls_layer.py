"""TLS between a socket's transport and a connection.

The loop's own layer hides how much is unsent, and waits for a client's farewell when it closes.
The first would hide a client that never reads, and the second lets an idle one hold up a stop.
"""

import asyncio
import contextlib
import logging
import ssl
from collections.abc import Iterable
from typing import Any, cast

from headrace.api import patience
from headrace.core.inference import Buffer

log = logging.getLogger(__name__)

_RECORD_BYTES = 1 << 14
_SEALED_AT_ONCE_BYTES = 1 << 18
_NOT_TLS = (
    b"HTTP/1.1 400 Bad Request\r\ncontent-type: text/plain\r\nconnection: close\r\n\r\n"
    b"This port speaks TLS: use https."
)


class TlsLayer(asyncio.Transport, asyncio.Protocol):
    """It is the socket's protocol, and the connection's transport."""

    def __init__(self, context: ssl.SSLContext, connection: asyncio.Protocol) -> None:
        super().__init__()
        self._connection = connection
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_side=True)
        self._early: list[Buffer] | None = []
        """What was written during the handshake. None after it."""
        self._is_writable = True

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._socket = cast(asyncio.Transport, transport)
        self._timer = asyncio.get_running_loop().call_later(patience.HANDSHAKE_S, self.abort)
        self._connection.connection_made(self)

    def connection_lost(self, error: Exception | None) -> None:
        self._timer.cancel()
        self._connection.connection_lost(error)
        del self._connection

    def pause_writing(self) -> None:
        self._connection.pause_writing()

    def resume_writing(self) -> None:
        self._connection.resume_writing()

    def data_received(self, data: bytes) -> None:
        if not self._is_writable:
            return
        self._incoming.write(data)
        parts, has_ended = [], True
        try:
            if self._early is not None:
                self._tls.do_handshake()
                self._timer.cancel()
                early, self._early = self._early, None
                self.writelines(early)
            while part := self._tls.read(_RECORD_BYTES):
                parts.append(part)
        except ssl.SSLWantReadError:
            has_ended = False
        except ssl.SSLError as error:
            log.debug("a TLS connection failed: %s", error.reason)
            parts, self._is_writable = [], False
            if error.reason == "HTTP_REQUEST":
                self._outgoing.read()
                self._outgoing.write(_NOT_TLS)
        self._flush()
        if parts:
            self._connection.data_received(b"".join(parts))
        if has_ended:
            self.close()

    def write(self, data: Buffer) -> None:
        if self._early is not None:
            self._early.append(data)
        elif self._is_writable:
            # The buffer between never shrinks, so it is not given a whole tensor.
            view = memoryview(data)
            for at in range(0, len(view), _SEALED_AT_ONCE_BYTES):
                self._tls.write(view[at : at + _SEALED_AT_ONCE_BYTES])
                self._flush()

    def writelines(self, parts: Iterable[Buffer]) -> None:
        self.write(b"".join(parts))

    def write_eof(self) -> None:
        self._say_farewell()
        self._socket.write_eof()

    def close(self) -> None:
        self._say_farewell()
        self._socket.close()

    def abort(self) -> None:
        self._socket.abort()

    def is_closing(self) -> bool:
        return self._socket.is_closing()

    def pause_reading(self) -> None:
        self._socket.pause_reading()

    def resume_reading(self) -> None:
        self._socket.resume_reading()

    def get_write_buffer_size(self) -> int:
        return self._socket.get_write_buffer_size()

    def get_extra_info(self, name: str, default: Any = None) -> Any:
        return self._tls if name == "ssl_object" else self._socket.get_extra_info(name, default)

    def _say_farewell(self) -> None:
        if self._is_writable and self._early is None:
            with contextlib.suppress(ssl.SSLError):
                self._tls.unwrap()
            self._flush()
        self._is_writable = False

    def _flush(self) -> None:
        if (sealed := self._outgoing.read()) and not self._socket.is_closing():
            self._socket.write(sealed)
