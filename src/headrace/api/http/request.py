"""One request on a connection, and its response: at once, or through ASGI."""

import asyncio
import http
from collections.abc import Awaitable, Callable, Iterable, MutableMapping, Sequence
from typing import Any, Protocol
from urllib.parse import unquote

import httptools

from headrace.core.inference import Buffer

Message = MutableMapping[str, Any]
Scope = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
Asgi = Callable[[Scope, Receive, Send], Awaitable[None]]
Headers = Iterable[tuple[bytes, bytes]]

_PHRASES = {status.value: status.phrase.encode() for status in http.HTTPStatus}
_STATUS_LINES = {n: b"HTTP/1.1 %d %s\r\n" % (n, _PHRASES.get(n, b"")) for n in range(100, 600)}
_CLOSE = b"connection: close\r\n"
# Up to here a copy costs less than a write of several parts.
_JOINED_BYTES = 1 << 14


class Owner(Protocol):
    transport: asyncio.Transport
    writable: asyncio.Event

    def on_taken(self) -> None:
        """The application has read what there was of the body."""

    def on_answered(self, request: "HttpRequest") -> None: ...

    def own(self, task: asyncio.Task[None]) -> None: ...


class HttpRequest:
    __slots__ = (
        *("_has_begun", "_has_given_body", "_head", "_is_chunked", "_news", "_owner", "has_ended"),
        *("header_list", "headers", "is_http_10", "is_whole", "keeps_alive", "method"),
        *("on_hang_up", "parts", "target", "unread_bytes"),
    )

    def __init__(
        self,
        owner: Owner,
        method: bytes,
        target: bytes,
        header_list: list[tuple[bytes, bytes]],
        headers: dict[bytes, bytes],
    ) -> None:
        self.method, self.target = method, target
        self.header_list, self.headers = header_list, headers
        self.parts: list[bytes] = []
        self.unread_bytes = 0
        self.is_whole = self.has_ended = self.is_http_10 = False
        self.keeps_alive = True
        self.on_hang_up: Callable[[], object] | None = None
        self._owner = owner
        self._has_begun = self._has_given_body = self._is_chunked = False
        self._head = b""
        self._news: asyncio.Event | None = None

    def respond(self, status: int, header_lines: bytes, body: Sequence[Buffer]) -> None:
        """The whole response. Each line ends in CRLF."""
        if not self.has_ended:
            size, transport = sum(map(len, body)), self._owner.transport
            lines = header_lines if self.keeps_alive else header_lines + _CLOSE
            parts = [_STATUS_LINES[status], lines, b"content-length: %d\r\n\r\n" % size, *body]
            if transport.is_closing():
                pass
            elif size <= _JOINED_BYTES:
                transport.write(b"".join(parts))
            else:
                transport.writelines(parts)
            self._end()

    def run(self, application: Asgi) -> None:
        self._owner.own(asyncio.create_task(self._run(application)))

    def notify(self) -> None:
        if self._news is not None:
            self._news.set()

    def hang_up(self) -> None:
        on_hang_up, self.on_hang_up, self.has_ended = self.on_hang_up, None, True
        self.notify()
        if on_hang_up is not None:
            on_hang_up()

    async def _run(self, application: Asgi) -> None:
        try:
            url, transport = httptools.parse_url(self.target), self._owner.transport
            path = url.path or b"/"
        except httptools.HttpParserInvalidURLError:
            self.keeps_alive = False
            self.respond(400, b"content-type: text/plain\r\n", [b"The URL is malformed."])
            return
        scope = {
            **{"type": "http", "asgi": {"version": "3.0", "spec_version": "2.3"}},
            "scheme": "https" if transport.get_extra_info("ssl_object") else "http",
            **{"http_version": "1.0" if self.is_http_10 else "1.1", "root_path": ""},
            **{"method": self.method.decode(), "headers": self.header_list},
            **{"path": unquote(path.decode("latin-1")), "raw_path": path},
            "query_string": url.query or b"",
            "connection": self._owner,
            "server": (transport.get_extra_info("sockname") or ("", 0))[:2],
            "client": (transport.get_extra_info("peername") or ("", 0))[:2],
        }
        try:
            await application(scope, self._receive, self._send)
        finally:
            if not self.has_ended:
                transport.close()

    async def _receive(self) -> Message:
        is_expected = self.headers.pop(b"expect", b"").lower() == b"100-continue"
        if is_expected and not (self._has_begun or self.has_ended):
            self._write(b"HTTP/1.1 100 Continue\r\n\r\n")
        while not self.has_ended:
            if self.parts or (self.is_whole and not self._has_given_body):
                body, self._has_given_body = b"".join(self.parts), self.is_whole
                self.parts, self.unread_bytes = [], 0
                self._owner.on_taken()
                return {"type": "http.request", "body": body, "more_body": not self._has_given_body}
            self._news = self._news or asyncio.Event()
            self._news.clear()
            await self._news.wait()
        return {"type": "http.disconnect"}

    async def _send(self, message: Message) -> None:
        if not self._owner.writable.is_set():
            await self._owner.writable.wait()
        if self.has_ended:
            return
        if not self._has_begun:
            self._has_begun = True
            self._head = self._head_of(message["status"], message["headers"])
            return
        body, is_last = message.get("body", b""), not message.get("more_body")
        if self.method == b"HEAD":
            body = b""
        elif self._is_chunked:
            body = (body and b"%x\r\n%b\r\n" % (len(body), body)) + b"0\r\n\r\n" * is_last
        head, self._head = self._head, b""
        self._write(head + body if head else body)
        if is_last:
            self._end()

    def _head_of(self, status: int, headers: Headers) -> bytes:
        """It goes with the body's first part."""
        lines, has_length = [_STATUS_LINES[status]], status in (204, 304)
        for name, value in headers:
            if any(byte in name + value for byte in b"\r\n\0"):
                raise ValueError(f"the header {name!r} has a line break")
            has_length |= name.lower() == b"content-length"
            lines.append(b"%b: %b\r\n" % (name, value))
        # A client that was never told to go on may or may not send its body.
        if b"expect" in self.headers and not self.is_whole:
            self.keeps_alive = False
        if not has_length and not self.is_http_10:
            self._is_chunked = True
            lines.append(b"transfer-encoding: chunked\r\n")
        return b"".join([*lines, _CLOSE * (not self.keeps_alive), b"\r\n"])

    def _write(self, data: bytes) -> None:
        if data and not self._owner.transport.is_closing():
            self._owner.transport.write(data)

    def _end(self) -> None:
        self.has_ended, self.on_hang_up, self.parts, self.unread_bytes = True, None, [], 0
        self.notify()
        self._owner.on_answered(self)
