"""How a link begins.

Each side greets with its versions, whether it wants TLS, and a random number, so that a mismatch
can be named by both. Then TLS starts, if wanted. The keys that sign frames are derived from the
secret and both greetings, so a first good frame proves the secret, which itself is never sent.
"""

import asyncio
import contextlib
import hmac
import secrets
import ssl
import struct
from collections.abc import AsyncIterator

from headrace.workers.join.link import BadSignatureError, Link, LinkError
from headrace.workers.join.messages import Kind
from headrace_engines import contract

_MAGIC = b"headrace-join"
_LINK_VERSION = 1
_GREETING = struct.Struct(f"!{len(_MAGIC)}sHH?32s")
_TIMEOUT_S = 10.0
_OTHER_SECRET = "it has another --join-secret"


async def greet_server(
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
    secret: str,
    tls: ssl.SSLContext | None,
    host: str,
) -> Link:
    """Raises LinkError."""
    async with _as_link_errors():
        ours = _greeting(tls)
        writer.write(ours)
        theirs = await reader.readexactly(_GREETING.size)
        _check(theirs, tls, "--join-ssl-ca-certs")
        if tls:
            await writer.start_tls(tls, server_hostname=host)
        worker_key, server_key = _keys(secret, ours + theirs)
        link = Link(reader, writer, worker_key, server_key)
        link.send(Kind.HEARTBEAT)
        await link.receive(max_bytes=0)
        return link


async def greet_worker(
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
    secret: str,
    tls: ssl.SSLContext | None,
) -> Link:
    """Raises LinkError."""
    async with _as_link_errors():
        theirs, ours = await reader.readexactly(_GREETING.size), _greeting(tls)
        writer.write(ours)
        _check(theirs, tls, "--join-ssl-certfile")
        if tls:
            await writer.start_tls(tls)
        worker_key, server_key = _keys(secret, theirs + ours)
        link = Link(reader, writer, server_key, worker_key)
        try:
            await link.receive(max_bytes=0)
        except BadSignatureError:
            # Under a random key: a stranger gets nothing to try guesses against.
            Link(reader, writer, secrets.token_bytes(), b"").send(Kind.HEARTBEAT)
            raise
        link.send(Kind.HEARTBEAT)
        return link


def _greeting(tls: ssl.SSLContext | None) -> bytes:
    versions = _LINK_VERSION, contract.CONTRACT_VERSION
    return _GREETING.pack(_MAGIC, *versions, tls is not None, secrets.token_bytes(32))


def _check(greeting: bytes, tls: ssl.SSLContext | None, tls_flag: str) -> None:
    magic, link_version, contract_version, wants_tls, _ = _GREETING.unpack(greeting)
    if magic != _MAGIC:
        raise LinkError("it is not a Headrace worker or a --join-port")
    for what, theirs, ours in (
        ("join protocol", link_version, _LINK_VERSION),
        ("engine contract", contract_version, contract.CONTRACT_VERSION),
    ):
        if theirs != ours:
            raise LinkError(f"it speaks version {theirs} of the {what}, and this is version {ours}")
    if wants_tls and not tls:
        raise LinkError(f"it uses TLS, and {tls_flag} is not given here")
    if tls and not wants_tls:
        raise LinkError(f"it does not use TLS, and {tls_flag} is given here")


def _keys(secret: str, greetings: bytes) -> tuple[bytes, ...]:
    sides = b"worker", b"server"
    return tuple(hmac.digest(secret.encode(), side + greetings, "sha256") for side in sides)


@contextlib.asynccontextmanager
async def _as_link_errors() -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(_TIMEOUT_S):
            yield
    except BadSignatureError:
        raise LinkError(_OTHER_SECRET) from None
    except TimeoutError:
        raise LinkError(f"it did not finish its greeting in {_TIMEOUT_S:g} s") from None
    except ssl.SSLCertVerificationError as error:
        raise LinkError(f"its certificate is not trusted: {error.verify_message}") from None
    except ssl.SSLError as error:
        raise LinkError(f"TLS failed: {error.reason}") from None
    except (OSError, EOFError):
        raise LinkError("it closed the connection while greeting") from None
