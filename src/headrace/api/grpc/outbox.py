"""What a connection sends, as fast as the client's windows allow."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Sequence

from headrace.core import http2
from headrace.core.http2 import DATA, END_HEADERS, END_STREAM, HEAD, HEADERS, LARGEST, Reason
from headrace.core.inference import Buffer

# A block that starts so tells the client that we keep no header table, whatever size it allows.
_NO_TABLE = b"\x20"
_JOINED_BYTES = 1 << 14


class Lane:
    """One stream's sending side."""

    __slots__ = ("id", "on_empty", "trailers", "unsent", "window")

    def __init__(self, id: int, window: int) -> None:
        self.id = id
        self.window = window
        self.unsent: deque[Buffer] | None = None
        self.trailers: bytes | None = None
        """They wait for what is unsent."""
        self.on_empty: Callable[[], None] | None = None


class Outbox:
    def __init__(self, transport: asyncio.Transport) -> None:
        self.initial_window = self.window = http2.DEFAULT_WINDOW
        self.frame_bytes = http2.DEFAULT_FRAME_BYTES
        self.is_paused = False
        """The socket is full."""
        self.unsent_bytes = 0
        self._transport = transport
        self._opening = _NO_TABLE
        self._held: dict[Lane, float] = {}
        """Each with the time when it began to wait, or last moved."""
        self._sent_at = 0.0
        """When a part of a held message last went."""

    def control(self, kind: int, flags: int, stream: int, payload: bytes = b"") -> None:
        if not self._transport.is_closing():
            self._transport.write(http2.frame(kind, flags, stream, payload))

    def send(
        self, lane: Lane, headers: bytes | None, data: Sequence[Buffer], trailers: bytes | None
    ) -> bool:
        """Says whether all has gone. If not, the lane's `on_empty` is called when it has."""
        if self._transport.is_closing():
            return True
        size, parts = sum(map(len, data)), []
        if headers is not None:
            parts.append(self._block(lane, headers, END_HEADERS))
        room = min(lane.window, self.window, self.frame_bytes, _JOINED_BYTES)
        if lane.unsent is None and (not size or (size <= room and not self.is_paused)):
            if size:
                parts += HEAD.pack(size << 8 | DATA, 0, lane.id), b"".join(data)
                lane.window -= size
                self.window -= size
            if trailers is not None:
                parts.append(self._block(lane, trailers, END_HEADERS | END_STREAM))
            self._transport.write(b"".join(parts))
            return True
        self._transport.writelines(parts)
        lane.unsent = lane.unsent or deque()
        lane.unsent.extend(filter(len, data))
        self.unsent_bytes += size
        lane.trailers = trailers
        if self._push(lane):
            self._held.pop(lane, None)
            return True
        self._held.setdefault(lane, time.monotonic())
        return False

    def widen(self, lane: Lane | None, by: int) -> None:
        """None stands for the connection."""
        owner = lane or self
        owner.window += by
        if owner.window > LARGEST:
            raise http2.ProtocolError("a window has grown too large", Reason.FLOW_CONTROL_ERROR)
        if lane is None:
            self.resume()
        elif lane in self._held:
            self._resume(lane)

    def resume(self) -> None:
        while self._held and self.window > 0 and not self.is_paused:
            if (lane := next((each for each in self._held if each.window > 0), None)) is None:
                return
            self._resume(lane)

    def stuck_since(self, moment: float) -> list[Lane]:
        """One that has a window of its own may only be waiting for its turn."""
        return [
            lane
            for lane, since in self._held.items()
            if max(since, self._sent_at if lane.window > 0 else 0) <= moment
        ]

    def forget(self, lane: Lane) -> None:
        self.unsent_bytes -= sum(map(len, lane.unsent or ()))
        self._held.pop(lane, None)
        lane.unsent = lane.on_empty = None

    def _resume(self, lane: Lane) -> None:
        if self._transport.is_closing():
            self._held.clear()
        elif self._push(lane):
            del self._held[lane]
            if lane.on_empty is not None:
                lane.on_empty()

    def _push(self, lane: Lane) -> bool:
        unsent = lane.unsent
        while unsent:
            if self.is_paused or (room := min(lane.window, self.window, self.frame_bytes)) <= 0:
                return False
            parts: list[Buffer] = [b""]
            size = 0
            while unsent and size < room:
                if len(part := unsent.popleft()) > room - size:
                    unsent.appendleft(memoryview(part)[room - size :])
                    part = memoryview(part)[: room - size]
                parts.append(part)
                size += len(part)
            parts[0] = HEAD.pack(size << 8 | DATA, 0, lane.id)
            lane.window -= size
            self.window -= size
            self.unsent_bytes -= size
            self._sent_at = time.monotonic()
            if lane in self._held:
                self._held[lane] = self._sent_at
            if not unsent and lane.trailers is not None:
                parts.append(self._block(lane, lane.trailers, END_HEADERS | END_STREAM))
            self._transport.writelines(parts)
            if self._transport.is_closing():
                break
        lane.unsent = None
        return True

    def _block(self, lane: Lane, block: bytes, flags: int) -> bytes:
        if self._opening:
            block, self._opening = self._opening + block, b""
        return HEAD.pack(len(block) << 8 | HEADERS, flags, lane.id) + block
