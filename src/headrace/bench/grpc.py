"""Unary gRPC calls, straight over HTTP/2.

grpcio's client takes more CPU time for a small call than a server does. With one call at a time on
a connection, HTTP/2 comes down to two windows and a few frames to answer.
"""

import asyncio
import struct
import time
from typing import TypeVar
from urllib.parse import unquote

import msgspec
from google.protobuf.message import DecodeError, Message
from grpc import StatusCode

from headrace.bench.connections import Connection, Endpoint, Pool
from headrace.bench.run import LOST, MALFORMED, FailedRequestError, Reply, Request
from headrace.core import http2
from headrace.core.http2 import END_HEADERS, END_STREAM, HEAD, LARGEST, WORD, frame

_SERVICE = b"/inference.GRPCInferenceService/"
_PREFIX_BYTES = 5
_OPENING = (
    http2.PREFACE
    + frame(http2.SETTINGS, 0, 0, http2.SETTING.pack(http2.INITIAL_WINDOW_SIZE, LARGEST))
    + frame(http2.WINDOW_UPDATE, 0, 0, WORD.pack(LARGEST - http2.DEFAULT_WINDOW))
)
_WINDOW_RENEWAL_BYTES = 1 << 28
_STATUS_NAMES = {b"%d" % code.value[0]: code.name for code in StatusCode}

Received = TypeVar("Received", bound=Message)


class _Outcome(msgspec.Struct, gc=False):
    headers: http2.Headers = {}
    parts: list[bytes] = []
    ended_at: float = 0


class _GrpcConnection(Connection[_Outcome]):
    def __init__(self) -> None:
        self._decoder = http2.HeaderDecoder()
        self._unread = b""
        self._is_last_call = False
        self._frame_bytes = http2.DEFAULT_FRAME_BYTES
        self._window = self._first_stream_window = http2.DEFAULT_WINDOW
        self._consumed_bytes = 0
        # Of the call in flight.
        self._stream = -1
        self._stream_window = 0
        self._unsent = memoryview(b"")
        self._outcome = _Outcome()
        self._block, self._is_ending = b"", False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self.transport.write(_OPENING)

    def send(self, head: bytes, body: bytes) -> None:
        self._stream += 2
        self._stream_window, self._unsent = self._first_stream_window, memoryview(body)
        self._outcome, self._is_ending = _Outcome(), False
        self._write(frame(http2.HEADERS, END_HEADERS, self._stream, head))

    def receive(self, data: bytes) -> None:
        data, at = self._unread + data, 0
        try:
            while len(data) - at >= HEAD.size and not self.transport.is_closing():
                length_and_kind, flags, stream = HEAD.unpack_from(data, at)
                length, kind = divmod(length_and_kind, 256)
                if length > http2.DEFAULT_FRAME_BYTES:
                    raise http2.ProtocolError("it is not gRPC: does it want http:// or grpcs://?")
                if (end := at + HEAD.size + length) > len(data):
                    break
                self._take(kind, flags, stream, data[at + HEAD.size : end])
                at = end
        except (http2.ProtocolError, struct.error, IndexError) as error:
            self.fail(MALFORMED, str(error))
        self._unread = data[at:]

    def _write(self, first: bytes = b"") -> None:
        """Sends as much of the request as the windows allow."""
        parts: list[bytes | memoryview] = [first]
        while self._unsent and (room := min(self._window, self._stream_window)) > 0:
            size = min(len(self._unsent), self._frame_bytes, room)
            flags = END_STREAM * (size == len(self._unsent))
            parts += HEAD.pack(size << 8 | http2.DATA, flags, self._stream), self._unsent[:size]
            self._unsent = self._unsent[size:]
            self._window -= size
            self._stream_window -= size
        self.transport.writelines(parts)

    def _take(self, kind: int, flags: int, stream: int, payload: bytes) -> None:
        if kind in (http2.DATA, http2.HEADERS, http2.CONTINUATION):
            self._take_answer(kind, flags, payload)
        elif kind == http2.WINDOW_UPDATE:
            [more] = WORD.unpack(payload)
            self._window += more * (stream == 0)
            self._stream_window += more * (stream == self._stream)
            self._write()
        elif kind == http2.SETTINGS and not flags & http2.ACK:
            settings = dict(http2.SETTING.iter_unpack(payload))
            window = settings.get(http2.INITIAL_WINDOW_SIZE, self._first_stream_window)
            self._stream_window += window - self._first_stream_window
            self._first_stream_window = window
            self._frame_bytes = settings.get(http2.MAX_FRAME_SIZE) or self._frame_bytes
            self._write(frame(http2.SETTINGS, http2.ACK, 0))
        elif kind == http2.PING and not flags & http2.ACK:
            self._write(frame(http2.PING, http2.ACK, 0, payload))
        elif kind == http2.RST_STREAM and stream == self._stream:
            self.fail("gRPC call reset", f"with HTTP/2 code {WORD.unpack(payload)[0]}")
        elif kind == http2.GOAWAY:
            self._is_last_call = True
            if self.answer is None or WORD.unpack_from(payload)[0] < self._stream:
                why = payload[8:].decode(errors="replace")
                self.fail(LOST, f"the server is going away. {why}")

    def _take_answer(self, kind: int, flags: int, payload: bytes) -> None:
        if kind == http2.DATA:
            self._consume(len(payload))
        if flags & http2.PADDED:
            payload = payload[1 : len(payload) - payload[0]]
        if kind == http2.DATA:
            self._outcome.parts.append(payload)
        else:
            self._block += payload[5:] if flags & http2.HAS_PRIORITY else payload
            if flags & END_HEADERS:
                self._outcome.headers |= self._decoder.decode(self._block)
                self._block = b""
        self._is_ending |= bool(flags & END_STREAM)
        if self._is_ending and not self._block:
            self._outcome.ended_at = self.received_at
            self.finish(self._outcome)
            # A call that was refused half sent would keep its stream open.
            if self._is_last_call or self._unsent:
                self.transport.abort()

    def _consume(self, size: int) -> None:
        self._consumed_bytes += size
        if self._consumed_bytes > _WINDOW_RENEWAL_BYTES:
            self._write(frame(http2.WINDOW_UPDATE, 0, 0, WORD.pack(self._consumed_bytes)))
            self._consumed_bytes = 0


class GrpcClient(Pool[_Outcome]):
    """Of the v2 service. Any status but OK is a failure."""

    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint, _GrpcConnection)

    async def call(self, method: str, message: Message, kind: type[Received]) -> Received:
        outcome = await self._send(*self._encode(method, message))
        try:
            return kind.FromString(b"".join(outcome.parts)[_PREFIX_BYTES:])
        except DecodeError as error:
            raise FailedRequestError(MALFORMED, str(error)) from None

    def request(self, method: str, message: Message) -> Request:
        """One whose answer is timed, and not read."""
        head, body = self._encode(method, message)

        async def request() -> Reply:
            sent_at = time.perf_counter()
            return Reply(sent_at, (await self._send(head, body)).ended_at - sent_at)

        return request

    def _encode(self, method: str, message: Message) -> tuple[bytes, bytes]:
        to, body = self.endpoint, message.SerializeToString()
        head = http2.header_block(
            (b":method", b"POST"),
            (b":scheme", b"https" if to.tls else b"http"),
            (b":path", _SERVICE + method.encode()),
            (b":authority", to.authority.encode()),
            (b"content-type", b"application/grpc"),
            (b"te", b"trailers"),
            *((name.encode(), value.encode()) for name, value in to.all_headers.items()),
        )
        return head, b"\0" + WORD.pack(len(body)) + body

    async def _send(self, head: bytes, body: bytes) -> _Outcome:
        outcome = await self.exchange(head, body)
        if (code := outcome.headers.get(b"grpc-status")) == b"0":
            return outcome
        if code is None:
            status = outcome.headers.get(b":status", b"").decode(errors="replace")
            raise FailedRequestError(f"HTTP {status}", "it came with no gRPC status")
        message = unquote(outcome.headers.get(b"grpc-message", b""))
        raise FailedRequestError(f"gRPC {_STATUS_NAMES.get(code, 'UNKNOWN')}", message)
