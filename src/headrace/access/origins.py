"""Which web pages may use the server. A browser names the page in Origin, and pages cannot lie in
it or in Host."""

import functools
import ipaddress
import re
from dataclasses import dataclass

from headrace.core.errors import quoted

_AUTHORITY = re.compile(rb"(.*?)\.?(?::(\d{1,5}))?", re.DOTALL)
# Nobody can register a name under these.
_PRIVATE_SUFFIXES = (b".localhost", b".local", b".internal")


@dataclass(frozen=True)
class Origins:
    allowed: frozenset[bytes]
    is_keyless: bool
    """A page has no key, so a server that wants one need refuse no page."""

    loopback_port: int | None
    """The port's number, if only this machine can reach it."""

    def allows(self, origin: bytes) -> bool:
        return origin in self.allowed or b"*" in self.allowed

    def refusal(self, origin: bytes | None, host: bytes) -> str | None:
        if not self.is_keyless:
            return None
        if origin is not None:
            is_ours = origin.partition(b"://")[2] == host and _public_port(host) is None
            # An origin such as "null" has no host either.
            if (host and is_ours) or self.allows(origin):
                return None
            return (
                f"The web page at {quoted(origin.decode('latin-1'))} may not use this server: "
                "see --allowed-origins."
            )
        # A page whose name has been rebound to loopback sends no Origin with a GET. But it must
        # name our port, where a proxy passes on its own.
        if self.loopback_port is None or _public_port(host) != self.loopback_port:
            return None
        if self.allows(b"http://" + host) or self.allows(b"https://" + host):
            return None
        return (
            f"This server has no key, so it does not answer as {quoted(host.decode('latin-1'))}: "
            "use localhost, or see --allowed-origins."
        )


def _public_port(host: bytes) -> int | None:
    """The port in a Host header, if its name is one that a stranger could own."""
    return (_remembered_port if len(host) < 300 else _remembered_port.__wrapped__)(host)


@functools.lru_cache(maxsize=64)
def _remembered_port(host: bytes) -> int | None:
    match = _AUTHORITY.fullmatch(host.lower())
    assert match is not None
    name, port = match.groups(b"80")
    if b"." not in name or name.endswith(_PRIVATE_SUFFIXES):
        return None
    try:
        ipaddress.ip_address(name.strip(b"[]").decode("latin-1"))
    except ValueError:
        return int(port)
    return None
