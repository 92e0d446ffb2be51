"""An HTTP client that can be rude, and that notices any byte beyond the one response."""

import asyncio
import contextlib
import socket
import struct
from collections import deque
from dataclasses import dataclass
from typing import Literal

import httptools

from load_tests.chat.local import HOST
from load_tests.soak.ledger import BrokenPromiseError, Entry

Stage = Literal["in its request", "waiting", "in its answer"]
_Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]
_SLOW_READ_BYTES, _SLOW_READ_PAUSE_S, _SLOW_READS = 4096, 0.1, 20


class HungUpError(Exception):
    pass


@dataclass(frozen=True)
class Manner:
    hangs_up: Stage | None = None
    how_far: float = 0.0
    """Into that stage, from 0 to 1."""

    resets: bool = False
    is_slow: bool = False

    @property
    def wait_s(self) -> float:
        return 0.04 * self.how_far**2


class Response:
    def __init__(self) -> None:
        self.status, self.is_whole = 0, False
        self.headers: dict[bytes, bytes] = {}
        self.body = bytearray()

    def on_message_begin(self) -> None:
        if self.is_whole:
            raise BrokenPromiseError("a second response came")

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name] = value

    def on_body(self, part: bytes) -> None:
        self.body += part

    def on_message_complete(self) -> None:
        self.is_whole = True


class RudeClient:
    def __init__(self, port: int) -> None:
        self._port = port
        self._idle: deque[_Connection] = deque()

    async def post(
        self, entry: Entry, path: str, headers: dict[str, object], body: bytes, manner: Manner
    ) -> Response:
        fields = {"host": HOST, "content-length": len(body)} | headers
        lines = [f"POST {path} HTTP/1.1", *(f"{name}: {each}" for name, each in fields.items())]
        request = "\r\n".join([*lines, "\r\n"]).encode() + body
        is_kept = self._idle and not manner.is_slow
        reader, writer = self._idle.pop() if is_kept else await self._connect(manner.is_slow)
        try:
            if manner.hangs_up == "in its request":
                writer.write(request[: int(manner.how_far * len(request))])
                await asyncio.sleep(manner.wait_s)
                raise HungUpError
            writer.write(request)
            entry.reach = "perhaps"
            if manner.hangs_up == "waiting":
                await asyncio.sleep(manner.wait_s)
                raise HungUpError
            response = await _read(entry, reader, manner)
        except BaseException:
            if manner.resets and not writer.is_closing():
                linger = socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
                writer.get_extra_info("socket").setsockopt(*linger)
            writer.transport.abort()
            raise
        # The oldest is used next, so that none is idle for long enough to be closed.
        self._idle.appendleft((reader, writer))
        if len(self._idle) > 8:
            await self._close_one()
        return response

    async def close(self) -> None:
        while self._idle:
            await self._close_one()

    async def _close_one(self) -> None:
        reader, writer = self._idle.popleft()
        with contextlib.closing(writer):
            writer.write_eof()
            if extra := await reader.read():
                raise BrokenPromiseError(f"{extra[:40]!r} came after a response's end")

    async def _connect(self, is_narrow: bool) -> _Connection:
        client = socket.socket()
        client.setblocking(False)
        if is_narrow:
            # Or the kernel would take megabytes, and the server would never have to wait.
            client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _SLOW_READ_BYTES)
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1024)
        await asyncio.get_running_loop().sock_connect(client, (HOST, self._port))
        return await asyncio.open_connection(sock=client, limit=1 << (12 if is_narrow else 18))


async def _read(entry: Entry, reader: asyncio.StreamReader, manner: Manner) -> Response:
    parser = httptools.HttpResponseParser(response := Response())
    slow_reads = _SLOW_READS if manner.is_slow else 0
    reads_to_hang_up = int(manner.how_far * (slow_reads or 4))
    while not response.is_whole:
        if not (data := await reader.read(_SLOW_READ_BYTES if slow_reads else 1 << 18)):
            raise BrokenPromiseError("the connection was closed before the response's end")
        entry.reach = "yes"
        if manner.hangs_up and (reads_to_hang_up := reads_to_hang_up - 1) < 0:
            raise HungUpError
        try:
            parser.feed_data(data)
        except httptools.HttpParserError as error:
            raise BrokenPromiseError(str(error.__context__ or error)) from None
        if slow_reads:
            slow_reads -= 1
            await asyncio.sleep(_SLOW_READ_PAUSE_S)
    response.status = parser.get_status_code()
    return response
