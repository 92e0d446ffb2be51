"""The flags by which servers and workers on several hosts find and trust each other."""

import contextlib
import ipaddress
import secrets
from collections.abc import Iterator
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from headrace.access.listener import listen
from headrace.cli.flags import flag, port_flag
from headrace.core.errors import OperatorError

if TYPE_CHECKING:
    from headrace.repository.cluster import Cluster
    from headrace.workers.join.settings import JoinSettings


@dataclass(frozen=True)
class JoinFlags:
    """For both sides."""

    join_secret: Annotated[
        str | None, flag("join-secret", "Shared by servers and their workers.", metavar="SECRET")
    ] = None
    join_ssl_certfile: Annotated[
        Path | None, flag("join-ssl-certfile", "A server's or prefill worker's.", metavar="FILE")
    ] = None
    join_ssl_keyfile: Annotated[
        Path | None, flag("join-ssl-keyfile", "That certificate's key.", metavar="FILE")
    ] = None
    join_ssl_ca_certs: Annotated[
        Path | None, flag("join-ssl-ca-certs", "The authority that workers trust.", metavar="FILE")
    ] = None
    peer_host: Annotated[
        str | None, flag("peer-host", "Where other hosts reach this one.", metavar="ADDRESS")
    ] = None

    def settings(self, spare_secret: str = "") -> "JoinSettings":
        from headrace.workers.join.settings import JoinSettings, Tls  # late, as in `serve`

        tls = Tls(self.join_ssl_ca_certs, self.join_ssl_certfile, self.join_ssl_keyfile)
        return JoinSettings(self.join_secret or spare_secret, tls, self.peer_host)


@dataclass(frozen=True)
class ClusterFlags(JoinFlags):
    """For a server."""

    join_port: Annotated[int | None, port_flag("join-port", "Let `headrace worker` join here")] = (
        None
    )
    join_host: Annotated[
        str | None, flag("join-host", "That port's address, if not --host.", metavar="ADDRESS")
    ] = None
    ray_address: Annotated[
        str | None, flag("ray-address", "Run LLMs on this Ray cluster.", metavar="HOST:PORT")
    ] = None

    @contextlib.contextmanager
    def bound(self, host: str) -> Iterator["Cluster"]:
        from headrace.repository.cluster import Cluster  # late, as in `serve`
        from headrace.repository.ray.cluster import RayCluster
        from headrace.workers.join.port import JoinPort

        if self.join_port is None and self.ray_address is None:
            if self.join_host or self.join_ssl_certfile:
                raise OperatorError("--join-host and --join-ssl-certfile need --join-port")
            yield Cluster()
            return
        # If only Ray's workers are to join, nobody else need know the secret.
        settings = self.settings(secrets.token_hex(16) if self.join_port is None else "")
        if self.join_ssl_ca_certs and not self.join_ssl_certfile:
            raise OperatorError("a server's TLS needs --join-ssl-certfile and --join-ssl-keyfile")
        if self.ray_address is not None:
            self._check_ray(self.ray_address)
        with listen(
            self.join_host or host,
            self.join_port or 0,
            host_flag="--join-host" if self.join_host else "--host",
            port_flag="--join-port",
            may_be_public=True,
        ) as listener:
            address = listener.getsockname()[0]
            if settings.peer_host is None and not ipaddress.ip_address(address).is_unspecified:
                settings = replace(settings, peer_host=address)
            port = JoinPort(listener, settings)
            yield Cluster(port, RayCluster(self.ray_address, port) if self.ray_address else None)

    def _check_ray(self, address: str) -> None:
        from headrace.workers.join.settings import Address

        # A mere folder of that name is found too, as a package with no origin.
        if not all(getattr(find_spec(name), "origin", None) for name in ("ray", "cryptography")):
            raise OperatorError(
                "--ray-address needs Ray: in Headrace's folder, run pip install '.[ray]'"
            )
        if address != "auto":
            Address.parse(address, "--ray-address")
        if self.join_ssl_certfile and not self.join_ssl_ca_certs:
            raise OperatorError("with TLS, Ray's workers need --join-ssl-ca-certs")
