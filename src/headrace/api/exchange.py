"""One HTTP request and its response, on plain ASGI."""

import asyncio
import contextlib
import random
from collections.abc import AsyncIterator, Awaitable, Callable, MutableMapping
from functools import partial
from typing import Any

from headrace.access.audit import Deed
from headrace.api.http.request import Headers, Receive, Scope, Send
from headrace.core.errors import BodyTooLargeError
from headrace.core.spans import Span

INLINE_BYTES = 1 << 17
"""Text of this size is read or written in about a millisecond. More must not hold up the loop."""


class HangUpError(Exception):
    """The client has gone, so there is nobody to answer."""


class Exchange:
    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.scope = scope
        self.request_id = new_request_id()
        self.has_started = False
        self.status = 0
        self.span: Span | None = None
        self.receive = receive
        self._send = send
        self.header: Callable[[bytes], bytes | None] = dict(reversed(scope["headers"])).get
        self.failure_events: Callable[[str], bytes] | None = None
        """For a stream that has its own way to end in an error, with this message."""
        self.deed: Deed | None = None
        self.more_headers: Callable[[], Headers] = tuple

    def note_target(self, target: str) -> None:
        """For the audit log, where only the body names it."""
        if self.deed is not None:
            self.deed.target = target

    @contextlib.asynccontextmanager
    async def watching_for_hang_up(self) -> AsyncIterator[Callable[[], None]]:
        """Once the body is read: a hang-up cancels the block, and raises HangUpError after it.

        So does a call of what the block is given.
        """
        try:
            # A timeout is asyncio's one scope that cancels a part of a task.
            async with asyncio.timeout(None) as deadline:
                hang_up = partial(_expire, deadline)
                watcher = asyncio.create_task(self._watch(hang_up))
                try:
                    yield hang_up
                finally:
                    watcher.cancel()
        except TimeoutError:
            if deadline.expired():
                raise HangUpError from None
            raise

    async def respond(
        self,
        status: int,
        body: bytes,
        headers: Headers = (),
        content_type: bytes = b"application/json",
    ) -> None:
        length = (b"content-length", b"%d" % len(body))
        await self.start(status, [(b"content-type", content_type), length, *headers])
        await self.write(body, last=True)

    async def start(self, status: int, headers: Headers) -> None:
        await self.send({"type": "http.response.start", "status": status, "headers": headers})

    async def start_as(self, start: MutableMapping[str, Any]) -> None:
        """With the status and headers that another exchange sent, its request id among them."""
        self.has_started = True
        await self._send(start)

    def write(self, data: bytes, *, last: bool = False) -> Awaitable[None]:
        """Waits while the client's socket is full."""
        return self._send({"type": "http.response.body", "body": data, "more_body": not last})

    async def send(self, message: MutableMapping[str, Any]) -> None:
        """ASGI's send, which adds the request id."""
        if message["type"] == "http.response.start":
            self.has_started, self.status = True, message["status"]
            id = b"x-request-id", self.request_id.encode()
            message["headers"] = [*message["headers"], *self.more_headers(), id]
        await self._send(message)

    async def _watch(self, hang_up: Callable[[], None]) -> None:
        while (await self.receive())["type"] != "http.disconnect":
            pass
        hang_up()


def _expire(deadline: asyncio.Timeout) -> None:
    if not deadline.expired():
        deadline.reschedule(0)


def new_request_id() -> str:
    return f"{random.getrandbits(96):024x}"


async def read_body(scope: Scope, receive: Receive, limit_bytes: int) -> bytes:
    declared = _header(scope, b"content-length")
    if declared is not None and int(declared) > limit_bytes:
        raise too_large(limit_bytes)
    parts, size = [], 0
    while True:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise HangUpError
        parts.append(message.get("body", b""))
        size += len(parts[-1])
        if size > limit_bytes:
            raise too_large(limit_bytes)
        if not message.get("more_body"):
            return b"".join(parts)


def _header(scope: Scope, name: bytes) -> bytes | None:
    return next((value for key, value in scope["headers"] if key == name), None)


def too_large(limit_bytes: int) -> BodyTooLargeError:
    return BodyTooLargeError(
        f"The request body is larger than the server's limit of {limit_bytes} bytes "
        "(--http-max-input-size)."
    )
