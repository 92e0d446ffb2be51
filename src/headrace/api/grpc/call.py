"""One gRPC call: its messages in and out, and its status."""

import asyncio
import enum
import math
import re
import struct
import zlib
from collections import deque
from collections.abc import Callable, Sequence
from typing import Protocol, Self
from urllib.parse import quote

from headrace.api.compression import WINDOW_BITS, inflate
from headrace.api.grpc.outbox import Lane, Outbox
from headrace.core.http2 import Headers, header_block
from headrace.core.inference import Buffer
from headrace.core.spans import Span

MAX_MESSAGE_BYTES = 2**31 - 1
_PREFIX = struct.Struct(">BI")
"""Before each message: whether it is compressed, and its size."""

# Clients refuse trailers of more than 8 KB, and a byte may take three there.
_MAX_DETAIL_BYTES = 2048
_TIMEOUT = re.compile(rb"(\d{1,8})([HMSmun])")
_SECONDS = {b"H": 3600, b"M": 60, b"S": 1, b"m": 1e-3, b"u": 1e-6, b"n": 1e-9}
_UNESCAPED = bytes(range(0x20, 0x7F)).replace(b"%", b"")
_OPENING = (
    *((b":status", b"200"), (b"content-type", b"application/grpc")),
    (b"grpc-accept-encoding", b"identity,deflate,gzip"),
)
_HEADERS = b"\x88" + header_block(*_OPENING[1:])
_GZIP_HEADERS = header_block(*_OPENING, (b"grpc-encoding", b"gzip"))
_OK = header_block((b"grpc-status", b"0"))


class Status(enum.IntEnum):
    CANCELLED = 1
    INVALID_ARGUMENT = 3
    DEADLINE_EXCEEDED = 4
    NOT_FOUND = 5
    ALREADY_EXISTS = 6
    PERMISSION_DENIED = 7
    RESOURCE_EXHAUSTED = 8
    UNIMPLEMENTED = 12
    INTERNAL = 13
    UNAVAILABLE = 14
    UNAUTHENTICATED = 16


class Owner(Protocol):
    outbox: Outbox
    compresses: bool
    max_inflated_bytes: int

    @property
    def peer(self) -> str: ...

    def release(self, call: "GrpcCall") -> None:
        """The call's last frame has been sent."""

    def grant(self, call: "GrpcCall") -> None:
        """Lets the client send more on it."""


class GrpcCall:
    """A method sets `on_message`, to be given the one message of a unary call as soon as it is
    there. Otherwise, and for a compressed one, it iterates."""

    __slots__ = (
        *("_compresses", "_headers_due", "_news", "_owner", "_parts", "_unread", "_wanted"),
        *("buffered_bytes", "has_ended", "has_request_ended", "headers", "lane", "on_cancel"),
        *("on_message", "ungranted_bytes", "_deadline", "on_end", "span", "room_bytes"),
    )

    def __init__(self, owner: Owner, id: int, headers: Headers) -> None:
        self.headers = headers
        self.lane = Lane(id, owner.outbox.initial_window)
        self.on_message: Callable[[GrpcCall, Buffer | None], None] | None = None
        """It is given None where it has to iterate after all."""
        self.on_cancel: Callable[[], object] | None = None
        self.on_end: Callable[[Status | None], None] | None = None
        self.span: Span | None = None
        self.has_ended = self.has_request_ended = False
        self.buffered_bytes = self.ungranted_bytes = 0
        self.room_bytes = math.inf
        """How much more the client may send on it."""
        self._owner = owner
        self._parts: list[Buffer] = []
        self._wanted = _PREFIX.size
        self._unread: deque[tuple[int, Buffer]] | None = None
        self._news: asyncio.Event | None = None
        self._deadline: asyncio.TimerHandle | None = None
        self._compresses = owner.compresses and b"gzip" in headers.get(b"grpc-accept-encoding", b"")
        self._headers_due: bytes | None = _GZIP_HEADERS if self._compresses else _HEADERS

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Buffer:
        while not self._unread:
            if self.has_request_ended:
                raise StopAsyncIteration
            await self._changed()
        is_compressed, message = self._unread.popleft()
        self._owner.grant(self)
        if not is_compressed:
            return message
        encoding = self.headers.get(b"grpc-encoding", b"identity")
        return await asyncio.to_thread(inflate, message, encoding, self._owner.max_inflated_bytes)

    @property
    def peer(self) -> str:
        """The client's IP address."""
        return self._owner.peer

    @property
    def wants_more(self) -> bool:
        """A method that has yet to read what has come holds the client up."""
        return not self._unread

    @property
    def awaited(self) -> object | None:
        """Stands for the message that the client has begun or owes, until it is whole."""
        is_owed = self.buffered_bytes or self.on_message is not None
        return self._parts if is_owed and self.wants_more else None

    def add_header(self, name: bytes, value: bytes) -> None:
        """To the response, before it begins."""
        if self._headers_due is not None:
            self._headers_due += header_block((name, value))

    def expire_after(self, timeout: bytes) -> None:
        """By the value of grpc-timeout."""
        if (match := _TIMEOUT.fullmatch(timeout)) is None:
            self.end(Status.INVALID_ARGUMENT, "grpc-timeout must be 1 to 8 digits and a unit.")
            return
        delay_s = int(match[1]) * _SECONDS[match[2]]
        self._deadline = asyncio.get_running_loop().call_later(
            delay_s, self.fail, Status.DEADLINE_EXCEEDED, "Deadline Exceeded"
        )

    async def write(self, *parts: Buffer) -> None:
        """One message of a stream. Waits while the client takes no more."""
        if self._compresses:
            self._send((await asyncio.to_thread(_gzip, parts),), True, None)
        else:
            self._send(parts, False, None)
        while self.lane.unsent is not None:
            await self._changed()

    def reply(self, parts: Sequence[Buffer]) -> None:
        """The one message, and the end."""
        if self._compresses:
            work = asyncio.get_running_loop().run_in_executor(None, _gzip, parts)
            work.add_done_callback(lambda done: self._send((done.result(),), True, _OK))
        else:
            self._send(parts, False, _OK)

    def end(self, status: Status | None = None, details: str = "") -> None:
        trailers = _OK
        if status is not None:
            text = details.encode()[:_MAX_DETAIL_BYTES].decode(errors="ignore").strip()
            message = quote(text, _UNESCAPED).encode()
            trailers = header_block((b"grpc-status", b"%d" % status), (b"grpc-message", message))
        self._tell_end(status)
        opening, self._headers_due = self._headers_due or b"", None
        self._send(None, False, opening + trailers)

    def receive(self, data: memoryview) -> None:
        self.room_bytes -= len(data)
        if self.room_bytes < 0:
            self.fail(Status.RESOURCE_EXHAUSTED, "The request is too large for this method.")
            return
        self._parts.append(data)
        self.buffered_bytes += len(data)
        if self.buffered_bytes < self._wanted:
            return
        rest = data if len(self._parts) == 1 else memoryview(b"".join(self._parts))
        self._parts, self.buffered_bytes, self._wanted = [], 0, _PREFIX.size
        while len(rest) >= _PREFIX.size and not self.has_ended:
            is_compressed, size = _PREFIX.unpack_from(rest)
            if size > MAX_MESSAGE_BYTES:
                self.fail(Status.RESOURCE_EXHAUSTED, f"A message must be under 2 GiB; got {size}.")
            elif (end := _PREFIX.size + size) > len(rest):
                self._wanted = end
                break
            else:
                self._take(is_compressed, rest[_PREFIX.size : end])
                rest = rest[end:]
        if rest and not self.has_ended:
            self._parts, self.buffered_bytes = [rest], len(rest)

    def end_request(self) -> None:
        self.has_request_ended = True
        if self.buffered_bytes or self.on_message is not None:
            self.fail(Status.INVALID_ARGUMENT, "The request ended before its message did.")
        elif self._news is not None:
            self._news.set()

    def fail(self, status: Status, details: str) -> None:
        """Ends it under its method."""
        on_cancel = self.on_cancel
        self.end(status, details)
        if on_cancel is not None:
            on_cancel()

    def cancel(self) -> None:
        """The client has gone."""
        on_cancel = self.on_cancel
        self._tell_end(Status.CANCELLED)
        self._let_go()
        self._owner.outbox.forget(self.lane)
        if on_cancel is not None:
            on_cancel()

    def _take(self, is_compressed: int, message: Buffer) -> None:
        on_message, self.on_message = self.on_message, None
        if on_message is not None and not is_compressed:
            on_message(self, message)
            return
        self._unread = self._unread or deque()
        self._unread.append((is_compressed, message))
        if on_message is not None:
            on_message(self, None)
        elif self._news is not None:
            self._news.set()

    def _send(
        self, parts: Sequence[Buffer] | None, is_compressed: bool, trailers: bytes | None
    ) -> None:
        if self.has_ended:
            return
        data = () if parts is None else (_PREFIX.pack(is_compressed, sum(map(len, parts))), *parts)
        headers, self._headers_due = self._headers_due, None
        if trailers is not None:
            self._let_go()
        if not self._owner.outbox.send(self.lane, headers, data, trailers):
            self.lane.on_empty = self._on_sent
        elif trailers is not None:
            self._owner.release(self)

    def _on_sent(self) -> None:
        self.lane.on_empty = None
        if self.has_ended:
            self._owner.release(self)
        elif self._news is not None:
            self._news.set()

    def _tell_end(self, status: Status | None) -> None:
        on_end, self.on_end = self.on_end, None
        if on_end is not None:
            on_end(status)

    def _let_go(self) -> None:
        if self.on_end is not None:
            self._tell_end(None)
        self.has_ended = True
        if self._deadline is not None:
            self._deadline.cancel()
            self._deadline = None
        self.on_cancel = self.on_message = self._unread = None
        self._parts, self.buffered_bytes = [], 0

    async def _changed(self) -> None:
        self._news = self._news or asyncio.Event()
        self._news.clear()
        await self._news.wait()


def _gzip(parts: Sequence[Buffer]) -> bytes:
    return zlib.compress(b"".join(parts), 1, WINDOW_BITS[b"gzip"])
