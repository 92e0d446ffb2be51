"""A server's address, and a pool of connections to it that each carry one request at a time."""

import asyncio
import os
import ssl
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, Self, TypeVar, cast
from urllib.parse import quote, urlsplit

from headrace.bench.run import LOST, MALFORMED, UNREACHABLE, FailedRequestError
from headrace.core.errors import OperatorError, quoted

_MOST_RESPONSE_BYTES = 1 << 30
_CONNECT_S = 10
_DEFAULT_PORTS = {"http": 80, "https": 443, "grpc": 8001, "grpcs": 443}

Answer = TypeVar("Answer")


@dataclass(frozen=True)
class Endpoint:
    scheme: str
    host: str
    port: int
    prefix: str = ""
    """What comes before /v1 and /v2."""

    key: str | None = field(default=None, repr=False)
    tls: ssl.SSLContext | None = None
    timeout_s: float = 600
    headers: Mapping[str, str] = field(default_factory=dict)
    """More for every request, with names in lower case."""

    @classmethod
    def parse(
        cls,
        url: str,
        key: str | None = None,
        timeout_s: float = 600,
        cacert: Path | None = None,
        cert: Path | None = None,
    ) -> Self:
        try:
            parts = urlsplit(url.strip() if "://" in url else f"http://{url.strip()}")
            host = (parts.hostname or "").encode("idna").decode()
            port = parts.port or _DEFAULT_PORTS.get(parts.scheme)
        except ValueError as error:
            raise OperatorError(f"{quoted(url)} is not a URL: {error}") from None
        if parts.username is not None or parts.query:
            raise OperatorError("a URL can have no user and no query: give a key as --api-key")
        if parts.scheme not in _DEFAULT_PORTS or not (host and port):
            raise OperatorError(f"{quoted(url)} is not http, https, grpc or grpcs://HOST:PORT")
        prefix = quote(parts.path.rstrip("/").removesuffix("/v1").removesuffix("/v2"), "/%")
        tls = tls_context(cacert, cert) if parts.scheme.endswith("s") else None
        if tls is not None and parts.scheme == "grpcs":
            tls.set_alpn_protocols(["h2"])
        return cls(parts.scheme, host, port, prefix, checked_key(key), tls, timeout_s)

    @property
    def is_grpc(self) -> bool:
        return self.scheme.startswith("grpc")

    @property
    def authority(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def all_headers(self) -> dict[str, str]:
        return {**({"authorization": f"Bearer {self.key}"} if self.key else {}), **self.headers}

    def __str__(self) -> str:
        return f"{self.scheme}://{self.authority}{self.prefix}"


def checked_key(key: str | None) -> str | None:
    key = (key or "").strip()
    if not (key.isascii() and key.isprintable()):
        raise OperatorError("a key can have only printable ASCII characters")
    return key or None


def tls_context(cacert: Path | None, cert: Path | None) -> ssl.SSLContext:
    given = f"--cacert {cacert}"
    try:
        context = ssl.create_default_context(cafile=cacert)
        if cert is not None:
            given = f"--cert {cert}"
            context.load_cert_chain(cert)
    except OSError as error:
        raise OperatorError(f"cannot use {given}: {error.strerror}") from None
    return context


class Connection(asyncio.Protocol, Generic[Answer]):
    transport: asyncio.Transport
    answer: asyncio.Future[Answer] | None = None
    received_bytes = 0
    received_at = 0.0

    def send(self, head: bytes, body: bytes) -> None:
        """Later, it calls `finish` or `fail`."""
        raise NotImplementedError

    def receive(self, data: bytes) -> None:
        raise NotImplementedError

    def data_received(self, data: bytes) -> None:
        self.received_at = time.perf_counter()
        self.received_bytes += len(data)
        if self.received_bytes > _MOST_RESPONSE_BYTES:
            self.fail(MALFORMED, f"it is over {_MOST_RESPONSE_BYTES:,} bytes")
        else:
            self.receive(data)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self.fail(LOST, str(exc or "the server closed it before it had answered"))

    def finish(self, answer: Answer) -> None:
        if self.answer is not None and not self.answer.done():
            self.answer.set_result(answer)

    def fail(self, cause: str, message: str) -> None:
        self.transport.abort()
        if self.answer is not None and not self.answer.done():
            self.answer.set_exception(FailedRequestError(cause, message))


class Pool(Generic[Answer]):
    def __init__(self, endpoint: Endpoint, connection: Callable[[], Connection[Answer]]) -> None:
        self.endpoint = endpoint
        self._connection = connection
        self._idle: list[Connection[Answer]] = []
        self._too_slow = ("timeout", f"no whole answer in {endpoint.timeout_s:g} s")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        while self._idle:
            self._idle.pop().transport.abort()

    async def exchange(self, head: bytes, body: bytes) -> Answer:
        """If it is cancelled it hangs up, which is what stops the server."""
        while self._idle and self._idle[-1].transport.is_closing():
            self._idle.pop()
        if self._idle:
            connection = self._idle.pop()
            try:
                return await self._exchange_on(connection, head, body)
            except FailedRequestError as error:
                # A server may close an idle connection just as it is used again.
                if error.cause != LOST or connection.received_bytes:
                    raise
        return await self._exchange_on(await self._connect(), head, body)

    async def _exchange_on(
        self, connection: Connection[Answer], head: bytes, body: bytes
    ) -> Answer:
        loop = asyncio.get_running_loop()
        connection.answer, connection.received_bytes = loop.create_future(), 0
        timer = loop.call_later(self.endpoint.timeout_s, connection.fail, *self._too_slow)
        try:
            if connection.transport.is_closing():
                connection.connection_lost(None)
            else:
                connection.send(head, body)
            answer = await connection.answer
        except BaseException:
            connection.transport.abort()
            raise
        finally:
            timer.cancel()
            connection.answer = None
        self._idle.append(connection)
        return answer

    async def _connect(self) -> Connection[Answer]:
        to = self.endpoint
        try:
            async with asyncio.timeout(min(_CONNECT_S, to.timeout_s)):
                _, connection = await asyncio.get_running_loop().create_connection(
                    self._connection, to.host, to.port, ssl=to.tls
                )
        except OSError as error:
            raise FailedRequestError(UNREACHABLE, _why_not(error)) from None
        return connection


def _why_not(error: OSError) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({error.verify_message}): see --cacert"
    if isinstance(error, ssl.SSLError):
        return f"TLS failed ({error.reason}): does it speak TLS on this port?"
    if error.errno and error.errno > 0:
        return os.strerror(error.errno)
    return error.strerror or "no answer"
