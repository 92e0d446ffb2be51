"""One connection between a worker and a server: signed frames, and heartbeats both ways."""

import asyncio
import hashlib
import hmac
import struct
from collections.abc import Callable
from typing import NoReturn

import msgspec
from google.protobuf.message import DecodeError

from headrace.workers.join.messages import Kind
from headrace_engines.contract import MAX_MESSAGE_BYTES

HEARTBEAT_S = 1.0
SILENT_BEATS = 5
"""After so many with nothing heard, the other side is taken to be lost."""

UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError, DecodeError)
"""What decoding a payload may raise."""

_HEAD = struct.Struct("!BII")  # kind, call, length
_TAG_BYTES = 16
_MAX_UNSENT_BYTES = 2 * MAX_MESSAGE_BYTES


class LinkError(Exception):
    """The link is over. The text says why, of the other side: "it closed the connection"."""


class BadSignatureError(LinkError):
    pass


class Link:
    """Every frame is signed with its place in the stream, so none can be forged or replayed."""

    def __init__(
        self,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        own_key: bytes,
        other_key: bytes,
    ) -> None:
        self._reader, self._writer = reader, writer
        self._own, self._other = _Signer(own_key), _Signer(other_key)
        self._silent_beats = 0
        self._cause: str | None = None

    def send(self, kind: Kind, call: int = 0, payload: bytes = b"") -> None:
        """Never waits or raises: a link that breaks is reported by `run`."""
        if self._writer.is_closing():
            return
        head = _HEAD.pack(kind, call, len(payload))
        self._writer.write(b"".join((head, payload, self._own.tag(head, payload))))
        if self._writer.transport.get_write_buffer_size() > _MAX_UNSENT_BYTES:
            self._break("it does not keep up")

    def tell(self, kind: Kind, message: msgspec.Struct) -> None:
        self.send(kind, 0, msgspec.msgpack.encode(message))

    async def receive(self, max_bytes: int = MAX_MESSAGE_BYTES) -> tuple[int, int, bytes]:
        """A frame's kind, call and payload."""
        head = await self._read(_HEAD.size)
        kind, call, length = _HEAD.unpack(head)
        if length > max_bytes:
            raise LinkError(f"it sent a message of {length} bytes")
        rest = await self._read(length + _TAG_BYTES)
        payload = rest[:length]
        if not hmac.compare_digest(rest[length:], self._other.tag(head, payload)):
            raise BadSignatureError("a message from it was changed on its way")
        return kind, call, payload

    async def run(self, on_frame: Callable[[int, int, bytes], None]) -> NoReturn:
        """Raises LinkError when the link is over."""
        beating = asyncio.create_task(self._beat())
        try:
            while True:
                on_frame(*await self.receive())
        except UNREADABLE as error:
            raise LinkError(f"a message from it cannot be read: {error}") from None
        finally:
            beating.cancel()

    async def _read(self, count: int) -> bytes:
        """In pieces, since a long message that is still coming is a sign of life."""
        pieces = []
        while count:
            try:
                piece = await self._reader.read(count)
            except OSError as error:
                raise LinkError(self._cause or f"the connection broke: {error}") from None
            if not piece:
                raise LinkError(self._cause or "it closed the connection")
            self._silent_beats = 0
            pieces.append(piece)
            count -= len(piece)
        return b"".join(pieces)

    async def _beat(self) -> None:
        # Beats are counted, not seconds, so that a pause of this process condemns nobody.
        while self._silent_beats < SILENT_BEATS:
            self.send(Kind.HEARTBEAT)
            self._silent_beats += 1
            await asyncio.sleep(HEARTBEAT_S)
        self._break(f"nothing came from it for {SILENT_BEATS * HEARTBEAT_S:g} s")

    def _break(self, cause: str) -> None:
        self._cause = cause
        self._writer.transport.abort()


class _Signer:
    def __init__(self, key: bytes) -> None:
        self._keyed = hashlib.blake2b(key=key, digest_size=_TAG_BYTES)
        self._count = 0

    def tag(self, head: bytes, payload: bytes) -> bytes:
        self._count += 1
        digest = self._keyed.copy()
        digest.update(self._count.to_bytes(8) + head)
        digest.update(payload)
        return digest.digest()
