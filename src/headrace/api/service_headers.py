"""The headers by which a request names its key, its tenant and its deadline."""

import dataclasses
import hashlib
from collections.abc import Callable

from headrace.api.exchange import Exchange
from headrace.core.errors import InvalidRequestError
from headrace.core.generation import GenerateRequest

TENANT = "x-headrace-tenant"
DEADLINE = "x-headrace-deadline-ms"

_MAX_TENANT_BYTES = 256
_MAX_DEADLINE_DIGITS = 9

Caller = bytes
"""Stands for a key and a tenant. What is kept for one caller is hidden from all others."""

_Header = Callable[[bytes], bytes | None]


def authorization_of(header: _Header) -> bytes | None:
    """Anthropic's clients have another header for the key."""
    if (shown := header(b"authorization")) is not None:
        return shown
    return (key := header(b"x-api-key")) and b"Bearer " + key


def caller_of(header: _Header) -> Caller:
    key = (authorization_of(header) or b"").partition(b" ")[2].strip()
    return hashlib.sha256(b"%b\n%b" % (key, header(TENANT.encode()) or b"")).digest()


def with_service_headers(request: GenerateRequest, exchange: Exchange) -> GenerateRequest:
    tenant, deadline = exchange.header(TENANT.encode()), exchange.header(DEADLINE.encode())
    if tenant is None and deadline is None:
        return request
    if tenant and len(tenant) > _MAX_TENANT_BYTES:
        raise InvalidRequestError(f"{TENANT} is longer than {_MAX_TENANT_BYTES} bytes.", TENANT)
    if deadline is not None and not (deadline.isdigit() and len(deadline) <= _MAX_DEADLINE_DIGITS):
        raise InvalidRequestError(f"{DEADLINE} must be a whole number of milliseconds.", DEADLINE)
    service = dataclasses.replace(
        request.service,
        tenant=(tenant or b"").decode("latin-1"),
        deadline_s=None if deadline is None else int(deadline) / 1000,
    )
    return dataclasses.replace(request, service=service)
