"""One client's connection: its requests, answered in their order."""

import asyncio
import time
from collections import deque
from typing import NamedTuple, Protocol, cast

import httptools

from headrace.api import patience
from headrace.api.http.request import HttpRequest, Receive, Scope, Send
from headrace.api.port import OnChange

_MAX_HEAD_BYTES = 1 << 20
_MAX_UNREAD_BYTES = 1 << 20
_MAX_HEADERS = 1000
_MAX_KEPT_HEAD_BYTES = 4096
_TOO_LARGE = f"The request's head has more than {_MAX_HEAD_BYTES} bytes, or {_MAX_HEADERS} lines."
_TOO_SLOW = (
    f"The request came too slowly: its head has {patience.SILENCE_S:.0f} s, and its body may fall "
    f"that far behind {patience.SLOWEST_BYTES_PER_S} bytes a second."
)


class Shortcut(Protocol):
    def answer(self, request: HttpRequest) -> None: ...

    def takes_another(self) -> bool:
        """For the connection's next request, which has the very same head."""


class _Last(NamedTuple):
    """A request that came by itself, in one piece, and took a shortcut."""

    head: bytes
    size: int
    shortcut: Shortcut
    fields: tuple[bytes, bytes, list[tuple[bytes, bytes]], dict[bytes, bytes]]


class Application(Protocol):
    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None: ...

    def shortcut_for(self, request: HttpRequest, port: int) -> Shortcut | None:
        """From its head. The shortcut is given the request once its whole body is there."""


class Connection(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(
        self, application: Application, tasks: set[asyncio.Task[None]], on_change: OnChange
    ) -> None:
        """`tasks` holds those that are answering, which may outlast the connection."""
        self.writable = asyncio.Event()
        self.writable.set()
        self._tasks = tasks
        self._application, self._on_change = application, on_change
        self._parser: httptools.HttpRequestParser | None = httptools.HttpRequestParser(self)
        self._target, self._headers = b"", list[tuple[bytes, bytes]]()
        self._head_bytes = 0
        """Since the last head or part of a body, so that trailers count too."""
        self._arriving: HttpRequest | None = None
        self._requests: deque[HttpRequest] = deque()
        """Unanswered. Only the first has been started."""
        self._shortcut: Shortcut | None = None
        self._last: _Last | None = None
        self._is_between_requests = True
        self._fresh = b""
        """What is being parsed, if no request had begun before it."""
        self._is_leaving = self._is_paused = False
        self._idle_since = time.monotonic()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._port = (transport.get_extra_info("sockname") or ("", 0))[1]
        self._backlog = patience.Backlog(self.transport)
        self._check_in(patience.SILENCE_S)
        self._on_change(self, True)

    def connection_lost(self, error: Exception | None) -> None:
        self._timer.cancel()
        self._parser = self._arriving = self._last = None
        requests, self._requests = self._requests, deque()
        for request in requests:
            request.hang_up()
        self.writable.set()
        self._on_change(self, False)

    def pause_writing(self) -> None:
        self.writable.clear()

    def resume_writing(self) -> None:
        self._backlog.note_progress()
        self.writable.set()

    def data_received(self, data: bytes) -> None:
        if self._parser is None:
            return
        # A head that is the last one's, byte for byte, need not be parsed.
        if (last := self._last) is not None:
            head, size, shortcut, fields = last
            is_alike = len(data) == size and data.startswith(head) and not self._requests
            if is_alike and self.writable.is_set() and shortcut.takes_another():
                request = HttpRequest(self, *fields)
                request.parts, request.is_whole = [data[len(head) :]], True
                self._requests.append(request)
                shortcut.answer(request)
                return
            self._last = None
        self._parse(data)

    def _parse(self, data: bytes) -> None:
        self._head_bytes += len(data)
        earlier = self._arriving
        self._fresh = data if self._is_between_requests else b""
        unparsed: bytes | memoryview = data
        while self._parser is not None:
            try:
                self._parser.feed_data(unparsed)
                break
            except httptools.HttpParserUpgrade as upgrade:
                unparsed = memoryview(unparsed)[upgrade.args[0] :]
                self._pass_over_upgrade()
            except httptools.HttpParserCallbackError:
                raise
            except httptools.HttpParserError as error:
                self._refuse(400, f"The request is not valid HTTP/1.1: {error}.")
        self._fresh = b""
        if self._head_bytes and (
            self._head_bytes > _MAX_HEAD_BYTES or len(self._headers) > _MAX_HEADERS
        ):
            self._refuse(431, _TOO_LARGE)
        elif self._arriving is not None:
            earned = self._idle_since + len(data) / patience.SLOWEST_BYTES_PER_S
            now = time.monotonic()
            self._idle_since = min(now, earned) if self._arriving is earlier else now

    def leave(self) -> None:
        self._is_leaving = True
        if self._requests:
            self._requests[0].keeps_alive = False
        else:
            self.transport.close()

    def drop(self) -> None:
        self.transport.abort()

    def own(self, task: asyncio.Task[None]) -> None:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def on_message_begin(self) -> None:
        self._is_between_requests = False

    def on_url(self, part: bytes) -> None:
        if self._arriving is None:
            self._target += part

    def on_header(self, name: bytes, value: bytes) -> None:
        if self._arriving is None:
            self._headers.append((name.lower(), value))

    def on_headers_complete(self) -> None:
        if (parser := self._parser) is None or self._arriving is not None:
            return
        if len(self._headers) > _MAX_HEADERS:
            self._refuse(431, _TOO_LARGE)
            return
        self._arriving = request = HttpRequest(
            self, parser.get_method(), self._target, self._headers, dict(reversed(self._headers))
        )
        self._target, self._headers, self._head_bytes = b"", [], 0
        request.is_http_10 = parser.get_http_version() == "1.0"
        request.keeps_alive = parser.should_keep_alive() and not request.is_http_10
        self._requests.append(request)
        if len(self._requests) == 1:
            self._start(request)
        else:
            self._pause()

    def on_body(self, part: bytes) -> None:
        self._head_bytes = 0
        if (request := self._arriving) is None or request.has_ended:
            return
        request.parts.append(part)
        if self._shortcut is None:
            request.unread_bytes += len(part)
            request.notify()
            if request.unread_bytes > _MAX_UNREAD_BYTES:
                self._pause()

    def on_message_complete(self) -> None:
        if self._parser is None or self._parser.should_upgrade():
            return
        request, self._arriving, self._head_bytes = self._arriving, None, 0
        assert request is not None
        request.is_whole = self._is_between_requests = True
        shortcut, self._shortcut = self._shortcut, None
        if shortcut is None:
            request.notify()
        else:
            self._remember(request, shortcut)
            shortcut.answer(request)

    def on_taken(self) -> None:
        if self._is_paused and len(self._requests) <= 1 and not self.transport.is_closing():
            self._is_paused, self._idle_since = False, time.monotonic()
            self.transport.resume_reading()

    def on_answered(self, request: HttpRequest) -> None:
        self._requests.popleft()
        self._idle_since = time.monotonic()
        if not request.keeps_alive or self._is_leaving:
            self._close(lingering=not request.is_whole)
            return
        if self._requests:
            self._requests[0].run(self._application)
        if self._is_paused:
            self.on_taken()

    def _start(self, request: HttpRequest) -> None:
        # A client that reads nothing must not have responses pile up.
        if self.writable.is_set():
            self._shortcut = self._application.shortcut_for(request, self._port)
        if self._shortcut is None:
            request.run(self._application)

    def _remember(self, request: HttpRequest, shortcut: Shortcut) -> None:
        """If the first blank line and the body account for every byte, those are this request."""
        data = self._fresh
        end = data.find(b"\r\n\r\n", 0, _MAX_KEPT_HEAD_BYTES) + 4
        if end > 4 and request.keeps_alive and end + sum(map(len, request.parts)) == len(data):
            fields = request.method, request.target, request.header_list, request.headers
            self._last = _Last(data[:end], len(data), shortcut, fields)

    def _pass_over_upgrade(self) -> None:
        """Java's client offers h2c with every request. The parser stops at such a request's head,
        so another is given that head without the offer."""
        request = self._arriving
        if request is None or request.method == b"CONNECT":
            self._refuse(400, "This server is no proxy.")
            return
        names = (b"content-length", b"transfer-encoding")
        lines = [b"%b: %b\r\n" % each for each in request.header_list if each[0] in names]
        self._parser = httptools.HttpRequestParser(self)
        self._parse(b"".join([b"POST / HTTP/1.1\r\n", *lines, b"\r\n"]))

    def _pause(self) -> None:
        if not self._is_paused and not self.transport.is_closing():
            self._is_paused = True
            self.transport.pause_reading()

    def _refuse(self, status: int, reason: str) -> None:
        self._parser, self._head_bytes = None, 0
        if self._requests and self._requests[0].is_whole:
            self._requests[0].keeps_alive = False
            return
        if self._requests:
            self._requests.pop().hang_up()
        self._requests.append(refusal := HttpRequest(self, b"", b"", [], {}))
        refusal.keeps_alive = False
        refusal.respond(status, b"content-type: text/plain\r\n", [reason.encode()])

    def _close(self, *, lingering: bool) -> None:
        """To close on unread bytes would reset the connection, and might lose the response."""
        self._parser = None
        self._requests.clear()
        if not lingering or self.transport.is_closing():
            self.transport.close()
            return
        self.on_taken()
        self.transport.write_eof()
        asyncio.get_running_loop().call_later(patience.LINGER_S, self.transport.close)

    def _check(self) -> None:
        """It goes on after a close, which waits for what is unsent."""
        if self._backlog.is_stuck():
            self.drop()
            return
        now = time.monotonic()
        if self._requests and (self._requests[0].is_whole or self._is_paused):
            self._idle_since = now
        left_s = self._idle_since + patience.SILENCE_S - now
        if left_s <= 0 and self._parser is not None and (self._requests or self._head_bytes):
            self._refuse(408, _TOO_SLOW)
        elif left_s <= 0:
            self.transport.close()
        self._check_in(max(left_s, patience.LINGER_S) if left_s > 0 else patience.SILENCE_S)

    def _check_in(self, delay_s: float) -> None:
        self._timer = asyncio.get_running_loop().call_later(delay_s, self._check)
