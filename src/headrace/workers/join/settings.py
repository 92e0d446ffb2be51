"""What servers and workers are told about reaching each other. It is checked as it is made."""

import socket
import ssl
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, Self

from headrace.core.errors import OperatorError, quoted
from headrace.workers.process import WorkerPlan
from headrace_engines.contract.peers import host_and_port

_SHORTEST_SECRET = 16
_EVERY_ADDRESS = ("", "0.0.0.0", "::")


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str, flag: str) -> Self:
        host, _, port = text.rpartition(":")
        is_port = port.isascii() and port.isdecimal() and len(port) < 6 and 0 < int(port) < 65536
        if not (host and is_port) or "/" in host:
            raise OperatorError(f"{flag} {quoted(text)} is not HOST:PORT")
        return cls(host.strip("[]"), int(port))

    def __str__(self) -> str:
        return host_and_port(*self)

    def own_host(self) -> str:
        """This machine's address on its route to there. No packet is sent."""
        try:
            found = socket.getaddrinfo(self.host, self.port, type=socket.SOCK_DGRAM)
            family, kind, _, _, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
            with socket.socket(family, kind) as probe:
                probe.connect(address)
                return str(probe.getsockname()[0])
        except (OSError, UnicodeError) as error:
            raise OperatorError(
                f"cannot tell this machine's address on the way to {self} ({error}): "
                "give it with --peer-host"
            ) from None


@dataclass(frozen=True)
class Tls:
    ca: Path | None = None
    cert: Path | None = None
    key: Path | None = None

    def __post_init__(self) -> None:
        if (self.cert is None) != (self.key is None):
            raise OperatorError("--join-ssl-certfile and --join-ssl-keyfile go together")
        self.as_client()
        self.as_server()

    @property
    def files(self) -> tuple[str | None, str | None, str | None]:
        ca, cert, key = (str(p.absolute()) if p else None for p in (self.ca, self.cert, self.key))
        return ca, cert, key

    def as_client(self) -> ssl.SSLContext | None:
        try:
            return ssl.create_default_context(cafile=self.ca) if self.ca else None
        except OSError as error:
            raise OperatorError(
                f"cannot use --join-ssl-ca-certs {self.ca}: {error.strerror}"
            ) from None

    def as_server(self) -> ssl.SSLContext | None:
        if self.cert is None:
            return None
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        try:
            context.load_cert_chain(self.cert, self.key, password="")
        except OSError as error:
            raise OperatorError(
                f"cannot use --join-ssl-certfile {self.cert} with its key {self.key}: "
                f"{error.strerror}"
            ) from None
        return context

    def check_for(self, role: str) -> None:
        """With any TLS, KV blocks never travel in clear."""
        if role == "prefill" and self.ca and not self.cert:
            raise OperatorError("with TLS, a prefill worker needs --join-ssl-certfile and its key")
        if role == "decode" and self.cert and not self.ca:
            raise OperatorError("with TLS, a decode worker needs --join-ssl-ca-certs")


@dataclass(frozen=True)
class JoinSettings:
    secret: str = field(repr=False)
    tls: Tls = field(default_factory=Tls)
    peer_host: str | None = None
    """The address at which other hosts reach this one."""

    def __post_init__(self) -> None:
        # Whoever records a greeting can try guesses at leisure.
        if len(self.secret) < _SHORTEST_SECRET:
            raise OperatorError(
                f"joining needs a --join-secret of {_SHORTEST_SECRET} characters or more, best "
                "given as HEADRACE_JOIN_SECRET: `openssl rand -hex 16` makes one"
            )
        if self.peer_host in _EVERY_ADDRESS:
            raise OperatorError(
                f"--peer-host {quoted(self.peer_host)} is no address that another host can dial: "
                "give one of this host's own"
            )

    def applied_to(self, plan: WorkerPlan) -> WorkerPlan:
        self.tls.check_for(plan.role)
        return replace(plan, peer_host=self.peer_host or plan.peer_host, tls_files=self.tls.files)
