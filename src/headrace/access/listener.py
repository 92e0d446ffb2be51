"""Listening sockets, on loopback unless the operator has said who may connect."""

import errno
import ipaddress
import socket

from headrace.core.errors import OperatorError, quoted

BACKLOG = 2048


def listen(
    host: str, port: int, *, port_flag: str, may_be_public: bool, host_flag: str = "--host"
) -> socket.socket:
    family, address = _resolve(host, host_flag)
    if not may_be_public and not ipaddress.ip_address(address).is_loopback:
        raise OperatorError(
            f"{host_flag} {host} can be reached from other machines: "
            "add --api-key KEY, --key-file FILE, or --allow-unauthenticated"
        )
    try:
        return socket.create_server((address, port), family=family, backlog=BACKLOG)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise OperatorError(
                f"port {port} on {address} is already in use: choose another with {port_flag}"
            ) from None
        raise OperatorError(f"cannot listen on {address} port {port}: {error.strerror}") from None


def loopback_port(listener: socket.socket) -> int | None:
    """Its port, unless other machines can reach it."""
    host, port = listener.getsockname()[:2]
    return port if ipaddress.ip_address(host).is_loopback else None


def url_of(listener: socket.socket, *, has_tls: bool = False) -> str:
    """An address at which a client on this machine reaches the listener."""
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    scheme = "https" if has_tls else "http"
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"


def _resolve(host: str, flag: str) -> tuple[socket.AddressFamily, str]:
    try:
        found = socket.getaddrinfo(host.strip("[]"), None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise OperatorError(f"{flag} {quoted(host)} is not an address or a known name") from None
    # Of localhost's two addresses, IPv4's is the one that every client tries.
    family, _, _, _, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    return family, str(address[0])
