"""How workers reach each other, for KV blocks."""

import ipaddress
from pathlib import Path

import grpc

from . import CHANNEL_OPTIONS
from .launch import StartError, WorkerSpec

PEER_NAME = "headrace-worker"
"""What a worker's certificate must name. Pods' addresses change, so one serves them all."""


def host_and_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def listen_to_peers(server: grpc.Server, spec: WorkerSpec) -> str:
    """Adds a free port, and gives its address."""
    wanted = host_and_port(spec.peer_host, 0)
    try:
        if spec.tls_cert and spec.tls_key:
            pair = Path(spec.tls_key).read_bytes(), Path(spec.tls_cert).read_bytes()
            port = server.add_secure_port(wanted, grpc.ssl_server_credentials([pair]))
        else:
            port = server.add_insecure_port(wanted)
    except RuntimeError:
        raise StartError(f"cannot listen on {spec.peer_host}: check --peer-host") from None
    return host_and_port(spec.peer_host, port)


def dial_peer(address: str, spec: WorkerSpec) -> grpc.Channel:
    if spec.tls_ca is None:
        return grpc.insecure_channel(address, CHANNEL_OPTIONS)
    trust = grpc.ssl_channel_credentials(Path(spec.tls_ca).read_bytes())
    options = (*CHANNEL_OPTIONS, ("grpc.ssl_target_name_override", PEER_NAME))
    return grpc.secure_channel(address, trust, options)
