"""An HTTP/1.1 client that only collects bytes, and notes when they came."""

import time
from collections.abc import Mapping
from typing import TypeVar

import httptools
import msgspec

from headrace.bench.connections import Connection, Endpoint, Pool
from headrace.bench.run import MALFORMED, FailedRequestError, Reply, Request

_JSON = {"Content-Type": "application/json"}
_FRAMING = (b"content-length", b"transfer-encoding")

Document = TypeVar("Document")


class Response(msgspec.Struct, gc=False):
    status: int = 0
    headers: dict[bytes, bytes] = {}
    parts: list[bytes] = []
    parts_at: list[float] = []
    ended_at: float = 0

    @property
    def body(self) -> bytes:
        return b"".join(self.parts)

    def json(self, shape: type[Document]) -> Document:
        try:
            return msgspec.json.decode(self.body, type=shape)
        except (ValueError, RecursionError) as error:
            raise FailedRequestError(MALFORMED, str(error)) from None


class _HttpConnection(Connection[Response]):
    def __init__(self) -> None:
        self._parser = httptools.HttpResponseParser(self)
        self._response = Response()

    def send(self, head: bytes, body: bytes) -> None:
        self.transport.writelines((head, body))

    def receive(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.fail(MALFORMED, "it is not HTTP/1: does this port want https:// or grpc://?")

    def eof_received(self) -> None:
        if self._response.status and not any(name in self._response.headers for name in _FRAMING):
            self.on_message_complete()

    def on_header(self, name: bytes, value: bytes) -> None:
        self._response.headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        self._response.status = self._parser.get_status_code()

    def on_body(self, part: bytes) -> None:
        self._response.parts.append(part)
        self._response.parts_at.append(self.received_at)

    def on_message_complete(self) -> None:
        response, self._response = self._response, Response()
        if response.status >= 200:
            response.ended_at = self.received_at
            self.finish(response)
            if not self._parser.should_keep_alive():
                self.transport.close()


class HttpClient(Pool[Response]):
    """Any status but 2xx is a failure."""

    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint, _HttpConnection)

    def head(self, path: str, body: bytes, headers: Mapping[str, str] = _JSON) -> bytes:
        """Of a GET, or with a body of a POST."""
        to = self.endpoint
        lines = [f"{'POST' if body else 'GET'} {to.prefix}{path} HTTP/1.1", f"Host: {to.authority}"]
        lines += map(": ".join, to.all_headers.items())
        if body:
            lines += [f"Content-Length: {len(body)}", *map(": ".join, headers.items())]
        return "\r\n".join([*lines, "\r\n"]).encode()

    async def send(self, head: bytes, body: bytes) -> Response:
        response = await self.exchange(head, body)
        if response.status >= 300:
            raise FailedRequestError(f"HTTP {response.status}", _complaint(response.body))
        return response

    async def fetch(self, path: str, body: bytes = b"") -> Response:
        return await self.send(self.head(path, body), body)

    def request(self, path: str, body: bytes = b"", headers: Mapping[str, str] = _JSON) -> Request:
        """One whose answer is timed, and not read."""
        head = self.head(path, body, headers)

        async def request() -> Reply:
            sent_at = time.perf_counter()
            return Reply(sent_at, (await self.send(head, body)).ended_at - sent_at)

        return request


def message_of(error: object) -> str:
    """In OpenAI's shape or v2's."""
    while isinstance(error, dict) and (inner := error.get("error") or error.get("message")):
        error = inner
    return str(error)


def _complaint(body: bytes) -> str:
    try:
        return message_of(msgspec.json.decode(body))
    except (ValueError, RecursionError):
        return body.decode(errors="replace")
