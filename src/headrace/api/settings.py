"""What the operator has chosen for the front ends."""

from dataclasses import dataclass, field
from pathlib import Path

from headrace.access.keys import Keys
from headrace.access.tls import Tls
from headrace.api.grpc.connection import ConnectionSettings


@dataclass(frozen=True)
class ApiSettings:
    keys: Keys = field(default_factory=Keys)
    max_body_bytes: int = 64 << 20
    """Of an HTTP request."""

    tls: Tls | None = None
    """Of every port, unless gRPC has its own."""

    allowed_origins: frozenset[bytes] = frozenset()
    adapter_directories: tuple[Path, ...] = ()
    media_hosts: frozenset[str] = frozenset()
    """Each is HOST, for the usual ports, or HOST:PORT."""

    stream_processes: int = 0
    stream_resume_s: float = 30.0
    response_store_s: float = 3600.0
    allows_client_shm: bool = False
    shows_metrics: bool = True
    shows_cpu_metrics: bool = True
    shows_gpu_metrics: bool = True
    grpc: ConnectionSettings = field(default_factory=ConnectionSettings)
