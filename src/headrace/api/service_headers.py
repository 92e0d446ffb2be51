"""The headers by which a request names its key, its tenant and its deadline."""

import hashlib
from collections.abc import Callable

import msgspec

from headrace.core.caller import Caller
from headrace.core.errors import InvalidRequestError

TENANT = b"x-headrace-tenant"
DEADLINE = b"x-headrace-deadline-ms"

_MAX_TENANT_BYTES = 256
_MAX_DEADLINE_DIGITS = 9

Owner = bytes
"""Stands for a key and a tenant. What is kept for one owner is hidden from all others."""

Header = Callable[[bytes], bytes | None]


def authorization_of(header: Header) -> bytes | None:
    """Anthropic's clients have another header for the key."""
    if (shown := header(b"authorization")) is not None:
        return shown
    return (key := header(b"x-api-key")) and b"Bearer " + key


def owner_of(header: Header) -> Owner:
    key = (authorization_of(header) or b"").partition(b" ")[2].strip()
    return hashlib.sha256(b"%b\n%b" % (key, header(TENANT) or b"")).digest()


def with_headers(caller: Caller, tenant: bytes | None, deadline: bytes | None) -> Caller:
    """Where the key has a tenant, the header can only name a part of it."""
    named = (tenant or b"").decode("latin-1")
    if len(named) > _MAX_TENANT_BYTES or "\n" in named:
        name = TENANT.decode()
        raise InvalidRequestError(
            f"{name} must be a line of up to {_MAX_TENANT_BYTES} bytes.", name
        )
    if deadline is not None and not (deadline.isdigit() and len(deadline) <= _MAX_DEADLINE_DIGITS):
        name = DEADLINE.decode()
        raise InvalidRequestError(f"{name} must be a whole number of milliseconds.", name)
    return msgspec.structs.replace(
        caller,
        tenant=caller.tenant + named,
        share=caller.share or named,
        deadline_s=None if deadline is None else int(deadline) / 1000,
    )
