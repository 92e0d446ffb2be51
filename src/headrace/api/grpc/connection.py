"""One client's HTTP/2 connection: the frames that come, and the calls that they belong to."""

import asyncio
import logging
import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

from headrace.access.tls import Tls
from headrace.api import patience
from headrace.api.grpc.call import MAX_MESSAGE_BYTES, GrpcCall, Status
from headrace.api.grpc.outbox import Outbox
from headrace.api.grpc.watch import Watch
from headrace.api.port import OnChange
from headrace.core import http2
from headrace.core.http2 import DATA, HEAD, LARGEST, WORD, ProtocolError, Reason

log = logging.getLogger(__name__)

_MAX_STREAMS = 16_384
_STREAM_WINDOW = 4 << 20
_CONNECTION_WINDOW = 64 << 20
_MAX_FRAME_BYTES = 1 << 20
_MAX_PILED_BYTES = 1 << 20
_AFTER_WARNING = b"draining"
_SETTINGS = b"".join(
    http2.SETTING.pack(*each)
    for each in (
        (http2.MAX_CONCURRENT_STREAMS, _MAX_STREAMS),
        (http2.INITIAL_WINDOW_SIZE, _STREAM_WINDOW),
        (http2.MAX_FRAME_SIZE, _MAX_FRAME_BYTES),
        (http2.MAX_HEADER_LIST_SIZE, http2.MAX_HEADER_BYTES),
    )
)
_GREETING = http2.frame(http2.SETTINGS, 0, 0, _SETTINGS) + http2.frame(
    http2.WINDOW_UPDATE, 0, 0, WORD.pack(_CONNECTION_WINDOW - http2.DEFAULT_WINDOW)
)
_FIXED_SIZES = {http2.RST_STREAM: 4, http2.PING: 8, http2.WINDOW_UPDATE: 4}


@dataclass(frozen=True)
class ConnectionSettings:
    compresses: bool = False
    keepalive_s: float = 7200
    keepalive_timeout_s: float = 20
    max_age_s: float | None = None
    max_age_grace_s: float | None = None
    max_inflated_bytes: int = 256 << 20
    tls: Tls | None = None


class Connection(asyncio.Protocol):
    outbox: Outbox

    def __init__(
        self, on_call: Callable[[GrpcCall], None], settings: ConnectionSettings, on_change: OnChange
    ) -> None:
        self.compresses, self.max_inflated_bytes = settings.compresses, settings.max_inflated_bytes
        self._on_call, self._on_change, self._settings = on_call, on_change, settings
        self._calls: dict[int, GrpcCall] = {}
        self._decoder = http2.HeaderDecoder()
        self._unparsed = bytearray()
        self._wanted = len(http2.PREFACE)
        self._data: tuple[int, int, int] | None = None
        """The stream, flags and remaining size of a DATA frame that has come in part."""
        self._block: tuple[int, int, bytearray] | None = None
        """The same, of a header block that is to be continued."""
        self._last_id = self._ungranted_bytes = self._granted_bytes = self._full_at_bytes = 0
        self._has_greeted = self._is_leaving = self._has_failed = False
        self._timers: dict[str, asyncio.TimerHandle] = {}

    @property
    def peer(self) -> str:
        return str((self._transport.get_extra_info("peername") or ("",))[0])

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self.outbox = Outbox(self._transport)
        self._transport.write(_GREETING)
        self._backlog, self._watch = patience.Backlog(self._transport), Watch()
        self._after("silence", patience.HANDSHAKE_S, self.drop)
        self._after("check", patience.SILENCE_S, self._check)
        if (age_s := self._settings.max_age_s) is not None:
            # Clients that came together are not all sent away together.
            self._after("age", age_s * random.uniform(0.9, 1.1), self._retire)
        self._on_change(self, True)

    def connection_lost(self, error: Exception | None) -> None:
        for timer in self._timers.values():
            timer.cancel()
        self._cancel_calls()
        self._on_change(self, False)

    def pause_writing(self) -> None:
        self.outbox.is_paused = True
        self._full_at_bytes = 0

    def resume_writing(self) -> None:
        self.outbox.is_paused = False
        self._backlog.note_progress()
        self._transport.resume_reading()
        self.outbox.resume()

    def data_received(self, data: bytes) -> None:
        if self._has_failed:
            return
        try:
            self._parse(data)
        except ProtocolError as error:
            self._fail(error.reason, str(error))
        except Exception:
            log.exception("a gRPC connection failed")
            self._fail(Reason.INTERNAL_ERROR, "the server failed")
        if self.outbox.is_paused and not self._transport.is_closing():
            # Or a client that never reads could have answers to its pings pile up.
            unsent_bytes = self._transport.get_write_buffer_size()
            self._full_at_bytes = self._full_at_bytes or unsent_bytes
            if unsent_bytes > self._full_at_bytes + _MAX_PILED_BYTES:
                self._transport.pause_reading()

    def leave(self) -> None:
        """It first only warns, and takes the calls that were sent before the client heard."""
        if not self._is_leaving and "warning" not in self._timers:
            self.outbox.control(http2.GOAWAY, 0, 0, WORD.pack(LARGEST) + WORD.pack(Reason.NO_ERROR))
            self.outbox.control(http2.PING, 0, 0, _AFTER_WARNING)
            self._after("warning", patience.LINGER_S, self._leave_now)

    def drop(self) -> None:
        self._transport.abort()

    def release(self, call: GrpcCall) -> None:
        if self._calls.pop(call.lane.id, None) is None:
            return
        if not call.has_request_ended:
            self._reset(call.lane.id, Reason.NO_ERROR)
        if self._is_leaving and not self._calls:
            self._close()

    def grant(self, call: GrpcCall) -> None:
        if call.ungranted_bytes >= _STREAM_WINDOW // 2 and call.wants_more and not call.has_ended:
            more, call.ungranted_bytes = WORD.pack(call.ungranted_bytes), 0
            self.outbox.control(http2.WINDOW_UPDATE, 0, call.lane.id, more)

    def _parse(self, data: bytes) -> None:
        if self._unparsed or not self._has_greeted:
            self._unparsed += data
            if not self._has_greeted and not http2.PREFACE.startswith(self._unparsed[:24]):
                raise ProtocolError("this port speaks gRPC, on HTTP/2")
            if len(self._unparsed) < self._wanted:
                return
            data, self._unparsed = bytes(self._unparsed), bytearray()
        view, at, size = memoryview(data), 0, len(data)
        if not self._has_greeted:
            self._has_greeted, at = True, len(http2.PREFACE)
            self._after("silence", self._settings.keepalive_s, self._ping)
        elif self._data is not None:
            (id, flags, at), self._data = self._data, None
            self._on_data(id, flags, view[:at], at)
        self._wanted = HEAD.size
        while size - at >= HEAD.size:
            word, flags, id = HEAD.unpack_from(data, at)
            length, kind, id, start = word >> 8, word & 255, id & LARGEST, at + HEAD.size
            if length > _MAX_FRAME_BYTES:
                raise ProtocolError("a frame is too large", Reason.FRAME_SIZE_ERROR)
            if (self._block is None) == (kind == http2.CONTINUATION):
                raise ProtocolError("a header block is interrupted, or has no start")
            if kind == DATA and not flags & http2.PADDED:
                self._on_data(id, flags, view[start : start + length], length)
            elif start + length > size:
                self._wanted += length
                break
            else:
                self._on_frame(kind, flags, id, data[start : start + length])
            at = start + length
        if at < size:
            self._unparsed += view[at:]

    def _on_data(
        self, id: int, flags: int, data: memoryview, length: int, padding: int = 0
    ) -> None:
        """Of `length` bytes, those in `data` have come."""
        if len(data) < length:
            self._data, flags = (id, flags, length - len(data)), 0
        self._ungranted_bytes += (cost := len(data) + padding)
        if (call := self._calls.get(id)) is None:
            if not 0 < id <= self._last_id:
                raise ProtocolError("data came on a stream that is not open")
        elif call.has_request_ended:
            raise ProtocolError("data came after a stream's end", Reason.STREAM_CLOSED)
        else:
            call.ungranted_bytes += cost
            if call.ungranted_bytes > _STREAM_WINDOW:
                raise ProtocolError("a stream is beyond its window", Reason.FLOW_CONTROL_ERROR)
            # First, so that an answer that is given at once need not reset the stream.
            call.has_request_ended = ends = bool(flags & http2.END_STREAM)
            if data and not call.has_ended:
                call.receive(data)
            call.end_request() if ends else self.grant(call)
        if self._ungranted_bytes >= _CONNECTION_WINDOW // 2:
            self._grant_connection()

    def _grant_connection(self) -> None:
        calls = self._calls.values()
        while sum(each.buffered_bytes for each in calls) > MAX_MESSAGE_BYTES + _STREAM_WINDOW:
            largest = max(calls, key=lambda each: each.buffered_bytes)
            largest.fail(
                Status.RESOURCE_EXHAUSTED, "The connection has 2 GiB of messages under way."
            )
        self._granted_bytes += self._ungranted_bytes
        more, self._ungranted_bytes = WORD.pack(self._ungranted_bytes), 0
        self.outbox.control(http2.WINDOW_UPDATE, 0, 0, more)

    def _on_frame(self, kind: int, flags: int, id: int, payload: bytes) -> None:
        if _FIXED_SIZES.get(kind, len(payload)) != len(payload):
            raise ProtocolError("a frame has the wrong size", Reason.FRAME_SIZE_ERROR)
        if kind == http2.HEADERS:
            if flags & (http2.PADDED | http2.HAS_PRIORITY):
                payload = _unpadded(flags, payload)[5 if flags & http2.HAS_PRIORITY else 0 :]
            if flags & http2.END_HEADERS:
                self._on_headers(id, flags, payload)
            else:
                self._block = id, flags, bytearray(payload)
        elif kind == http2.WINDOW_UPDATE:
            if not id or id in self._calls:
                lane = self._calls[id].lane if id else None
                self.outbox.widen(lane, WORD.unpack(payload)[0] & LARGEST)
        elif kind == http2.PING:
            if flags & http2.ACK and payload == _AFTER_WARNING:
                self._leave_now()
            elif flags & http2.ACK:
                self._after("silence", self._settings.keepalive_s, self._ping)
            else:
                self.outbox.control(http2.PING, http2.ACK, 0, payload)
        elif kind == http2.RST_STREAM:
            if (call := self._calls.get(id)) is not None:
                self._cancel(call)
                self._watch.note_reset()
        elif kind == DATA:
            data = memoryview(_unpadded(flags, payload))
            self._on_data(id, flags, data, len(data), len(payload) - len(data))
        elif kind == http2.CONTINUATION:
            self._on_continuation(id, flags, payload)
        elif kind == http2.SETTINGS and not flags & http2.ACK:
            self._on_settings(payload)
        elif kind == http2.PUSH_PROMISE:
            raise ProtocolError("a client cannot push")

    def _on_continuation(self, id: int, flags: int, payload: bytes) -> None:
        assert self._block is not None
        first_id, first_flags, block = self._block
        block += payload
        if id != first_id or len(block) > http2.MAX_HEADER_BYTES:
            raise ProtocolError("a header block is interrupted, or too large")
        if flags & http2.END_HEADERS:
            self._block = None
            self._on_headers(id, first_flags, bytes(block))

    def _on_headers(self, id: int, flags: int, block: bytes) -> None:
        headers = self._decoder.decode(block)
        if not id & 1:
            raise ProtocolError("a client's streams have odd numbers")
        if id > self._last_id:
            self._last_id = id
            if self._is_leaving or len(self._calls) >= _MAX_STREAMS:
                self._reset(id, Reason.REFUSED_STREAM)
                return
            self._calls[id] = call = GrpcCall(self, id, headers)
            if b"grpc-timeout" in headers:
                call.expire_after(headers[b"grpc-timeout"])
            if self.outbox.unsent_bytes > MAX_MESSAGE_BYTES:
                call.end(Status.RESOURCE_EXHAUSTED, "The connection has 2 GiB of answers unread.")
            if not call.has_ended:
                self._on_call(call)
        if flags & http2.END_STREAM and id in self._calls:
            self._calls[id].end_request()

    def _on_settings(self, payload: bytes) -> None:
        if len(payload) % http2.SETTING.size:
            raise ProtocolError("the settings have the wrong size", Reason.FRAME_SIZE_ERROR)
        given, outbox = dict(http2.SETTING.iter_unpack(payload)), self.outbox
        outbox.frame_bytes = given.get(http2.MAX_FRAME_SIZE, outbox.frame_bytes)
        window = given.get(http2.INITIAL_WINDOW_SIZE, outbox.initial_window)
        if window > LARGEST or not http2.DEFAULT_FRAME_BYTES <= outbox.frame_bytes < 1 << 24:
            raise ProtocolError("a setting is out of range")
        change, outbox.initial_window = window - outbox.initial_window, window
        outbox.control(http2.SETTINGS, http2.ACK, 0)
        for call in list(self._calls.values()) if change else ():
            outbox.widen(call.lane, change)

    def _reset(self, id: int, reason: Reason) -> None:
        self.outbox.control(http2.RST_STREAM, 0, id, WORD.pack(reason))

    def _cancel(self, call: GrpcCall) -> None:
        call.has_request_ended = True
        call.cancel()
        self.release(call)

    def _check(self) -> None:
        self._after("check", patience.SILENCE_S, self._check)
        if self._backlog.is_stuck():
            self.drop()
            return
        for lane in self.outbox.stuck_since(time.monotonic() - patience.UNREAD_S):
            if (call := self._calls.get(lane.id)) is not None:
                self._reset(lane.id, Reason.CANCEL)
                self._cancel(call)
        self._watch.end_late(self._calls.values(), self._granted_bytes + self._ungranted_bytes)
        if self._watch.is_idle(bool(self._calls), self._last_id):
            self.leave()

    def _leave_now(self) -> None:
        if not self._is_leaving:
            self._go_away(Reason.NO_ERROR, "")
            if not self._calls:
                self._close()

    def _ping(self) -> None:
        self.outbox.control(http2.PING, 0, 0, bytes(8))
        self._after("silence", self._settings.keepalive_timeout_s, self.drop)

    def _retire(self) -> None:
        if (grace_s := self._settings.max_age_grace_s) is not None:
            self._after("age", grace_s, self.drop)
        self.leave()

    def _go_away(self, reason: Reason, words: str) -> None:
        self._is_leaving = True
        payload = WORD.pack(self._last_id) + WORD.pack(reason) + words.encode()
        self.outbox.control(http2.GOAWAY, 0, 0, payload)

    def _fail(self, reason: Reason, words: str) -> None:
        self._has_failed = True
        self._go_away(reason, words)
        self._cancel_calls()
        self._close()

    def _close(self) -> None:
        """The client closes first if it can: a reset could cost it its last bytes."""
        self._after("linger", patience.LINGER_S, self._transport.close)

    def _cancel_calls(self) -> None:
        calls, self._calls = self._calls, {}
        for call in calls.values():
            call.cancel()

    def _after(self, purpose: str, delay_s: float, action: Callable[[], None]) -> None:
        if purpose in self._timers:
            self._timers[purpose].cancel()
        self._timers[purpose] = asyncio.get_running_loop().call_later(delay_s, action)


def _unpadded(flags: int, payload: bytes) -> bytes:
    if not flags & http2.PADDED:
        return payload
    if not payload or payload[0] >= len(payload):
        raise ProtocolError("a frame has more padding than bytes")
    return payload[1 : len(payload) - payload[0]]
