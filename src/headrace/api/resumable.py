"""Streams that Last-Event-ID can pick up: for whom, for how long, and in how much memory."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from headrace.api.exchange import Exchange, read_body
from headrace.api.recording import Recording
from headrace.api.service_headers import Owner, owner_of
from headrace.core.errors import InvalidRequestError, NotFoundError, UnsupportedOptionError

RESUMABLE = b"x-headrace-resumable"
LAST_EVENT_ID = b"last-event-id"

_MAX_BYTES = 256 << 20
_MAX_WAITING = 10_000
_EVENT_ID = re.compile(rb"([0-9a-f]{32})-(\d{1,12})")


@dataclass(frozen=True, slots=True)
class _Stream:
    recording: Recording
    owner: Owner
    path: str


def is_asked_for(exchange: Exchange) -> bool:
    """Whether it resumes a stream, or begins one that it may resume."""
    wish = (exchange.header(RESUMABLE) or b"false").lower()
    if wish not in (b"true", b"false"):
        raise InvalidRequestError(f"{RESUMABLE.decode()} is true or false.", RESUMABLE.decode())
    return wish == b"true" or bool(exchange.header(LAST_EVENT_ID))


class ResumableStreams:
    def __init__(self, wait_s: float) -> None:
        self.tasks: set[asyncio.Task[None]] = set()
        self._wait_s = wait_s
        self._is_closed = False
        self._streams: dict[str, _Stream] = {}
        self._waiting: dict[str, asyncio.TimerHandle] = {}
        """Those that no connection follows, the longest-waiting first."""
        self._size = 0

    async def begin(
        self, exchange: Exchange, limit_bytes: int, answer: Callable[[Exchange], Awaitable[None]]
    ) -> None:
        """`answer` raises nothing: it tells its client of any failure."""
        if not self._wait_s:
            raise UnsupportedOptionError(
                "This server resumes no streams, as its --stream-resume-secs is 0.",
                RESUMABLE.decode(),
            )
        body = await read_body(exchange.scope, exchange.receive, limit_bytes)
        recording = Recording(body, self._on_resize)
        self._streams[recording.id] = _Stream(
            recording, owner_of(exchange.header), exchange.scope["path"]
        )
        scope = {**exchange.scope, "connection": None}
        recorded = Exchange(scope, recording.receive, recording.send)
        self.tasks.add(task := asyncio.ensure_future(answer(recorded)))
        task.add_done_callback(self.tasks.discard)
        await self._follow(exchange, recording, 0)

    async def resume(self, exchange: Exchange) -> None:
        named = _EVENT_ID.fullmatch(exchange.header(LAST_EVENT_ID) or b"")
        stream = self._streams.get(named[1].decode()) if named else None
        asked = owner_of(exchange.header), exchange.scope["path"]
        if named is None or stream is None or (stream.owner, stream.path) != asked:
            raise NotFoundError(
                "Last-Event-ID names no stream of this route, key and tenant. A stream waits for "
                f"its client for {self._wait_s:g} s.",
                "Last-Event-ID",
            )
        await self._follow(exchange, stream.recording, int(named[2]))

    def close(self) -> None:
        """The server takes no more connections, so no client can come back."""
        self._is_closed = True
        for id in list(self._waiting):
            self._abandon(id)

    async def _follow(self, exchange: Exchange, recording: Recording, after: int) -> None:
        id = recording.id
        recording.check_has(after)
        if timer := self._waiting.pop(id, None):
            timer.cancel()
        try:
            await recording.follow(exchange, after)
        finally:
            # One that was sent to its end waits too, as that end may not have arrived.
            if id in self._streams and id not in self._waiting and not recording.is_followed:
                loop = asyncio.get_running_loop()
                self._waiting[id] = loop.call_later(self._wait_s, self._abandon, id)
                if self._is_closed or not recording.is_stream:
                    self._abandon(id)
                self._make_room()

    def _on_resize(self, recording: Recording, change: int) -> None:
        self._size += change
        if change > 0 and self._size > _MAX_BYTES:
            self._make_room()
            recording.forget(self._size - _MAX_BYTES)

    def _make_room(self) -> None:
        """Whole streams go first: most of those have arrived."""
        while self._waiting and (self._size > _MAX_BYTES or len(self._waiting) > _MAX_WAITING):
            whole = (id for id in self._waiting if self._streams[id].recording.is_whole)
            self._abandon(next(whole, next(iter(self._waiting))))

    def _abandon(self, id: str) -> None:
        self._waiting.pop(id).cancel()
        self._streams.pop(id).recording.abandon()
