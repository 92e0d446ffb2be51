"""A response that is kept as it is made, so that it outlasts its connection.

The route runs in a task of its own, with a Recording for its client. Connections only follow it.
"""

import asyncio
import itertools
import secrets
from collections import deque
from collections.abc import Callable

from headrace.api.exchange import Exchange
from headrace.api.http.request import Message
from headrace.api.write_pacer import EVENT_STREAM_HEADERS
from headrace.core.errors import NotFoundError

# A sent event may still be in a socket's buffers, which Linux lets grow to a few megabytes.
_KEPT_BYTES = 8 << 20
# Past this the route waits, as it would for a full socket, and its tokens gather in the fleet.
_UNSENT_BYTES = 256 << 10


class Recording:
    def __init__(self, body: bytes, on_resize: Callable[["Recording", int], None]) -> None:
        self.id = secrets.token_hex(16)
        self.is_stream = self.is_whole = False
        self.size = 0
        self._on_resize = on_resize
        self._body: bytes | None = body
        self._head: Message | None = None
        self._events: deque[bytes] = deque()
        self._made = self._sent = 0
        """Counts of events. One that has been made and is no longer in `_events` is forgotten."""
        self._unsent_bytes = 0
        self._abandoned, self._has_room, self._news = (asyncio.Event() for _ in range(3))
        self._dismiss_follower: Callable[[], None] | None = None

    @property
    def is_followed(self) -> bool:
        return self._dismiss_follower is not None

    async def receive(self) -> Message:
        if (body := self._body) is not None:
            self._body = None
            return {"type": "http.request", "body": body}
        await self._abandoned.wait()
        return {"type": "http.disconnect"}

    async def send(self, message: Message) -> None:
        if self._abandoned.is_set():
            return
        if message["type"] == "http.response.start":
            self._head, self.is_stream = message, EVENT_STREAM_HEADERS[0] in message["headers"]
            return
        events = [message["body"]]
        if self.is_stream:
            numbered = enumerate(message["body"].split(b"\n\n")[:-1], self._made + 1)
            events = [b"id: %b-%d\n%b\n\n" % (self.id.encode(), *each) for each in numbered]
        size = sum(map(len, events))
        self._events += events
        self._made += len(events)
        self._unsent_bytes += size
        self.is_whole = not message["more_body"]
        self._news.set()
        self._resize(size)
        self.forget(self.size - _KEPT_BYTES)
        while self._unsent_bytes > _UNSENT_BYTES and not self.is_whole:
            self._has_room.clear()
            await self._has_room.wait()

    def forget(self, size: int) -> None:
        """As much of the oldest events, of those that have been sent."""
        freed = 0
        while freed < size and self._made - len(self._events) < self._sent:
            freed += len(self._events.popleft())
        if freed:
            self._resize(-freed)

    def abandon(self) -> None:
        """To the route, its client has now hung up."""
        self._abandoned.set()
        self._unsent_bytes = 0
        self._has_room.set()
        self._events.clear()
        self._resize(-self.size)

    def check_has(self, after: int) -> None:
        if not self._made - len(self._events) <= after <= self._made:
            raise NotFoundError(f"The stream cannot go on from event {after}.", "Last-Event-ID")

    async def follow(self, exchange: Exchange, after: int) -> None:
        """Sends all past that many events. It ends an earlier follower, whose client has left."""
        if self._dismiss_follower is not None:
            self._dismiss_follower()
        self._sent = after
        self._unsent_bytes = sum(map(len, self._unsent()))
        async with exchange.watching_for_hang_up() as dismiss:
            self._dismiss_follower = dismiss
            try:
                await self._relay(exchange, dismiss)
            finally:
                if self._dismiss_follower is dismiss:
                    self._dismiss_follower = None

    async def _relay(self, exchange: Exchange, dismiss: Callable[[], None]) -> None:
        # A dismissal takes a turn of the loop, in which this must not take its successor's events.
        while self._dismiss_follower is dismiss:
            if self._sent == self._made and not self.is_whole:
                self._news.clear()
                await self._news.wait()
            elif not exchange.has_started:
                assert self._head is not None
                await exchange.start_as(self._head)
            else:
                data, is_last = b"".join(self._unsent()), self.is_whole
                self._sent, self._unsent_bytes = self._made, 0
                self._has_room.set()
                await exchange.write(data, last=is_last)
                if is_last:
                    return

    def _unsent(self) -> list[bytes]:
        return list(itertools.islice(reversed(self._events), self._made - self._sent))[::-1]

    def _resize(self, change: int) -> None:
        self.size += change
        self._on_resize(self, change)
