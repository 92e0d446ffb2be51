"""What the server and its Ray driver tell each other, as lines of JSON on a pair of pipes."""

from typing import Any

import msgspec

from headrace.repository.ray.bundles import Resources
from headrace.repository.source import HubModel
from headrace_engines.contract.launch import Role


class Setup(msgspec.Struct, tag=True):
    """The server's first line."""

    ray_address: str
    secret: str
    tls_files: tuple[str | None, str | None, str | None]
    join_host: str | None
    """None is this Ray node's address."""

    join_port: int


class Order(msgspec.Struct, tag=True):
    """Keep one worker running, wherever there is room."""

    worker_id: str
    bundle: Resources
    patience_s: float
    model: str
    location: str | HubModel
    tokenizer: str | HubModel | None
    engine: str
    options: dict[str, Any]
    interpreter: str | None
    role: Role
    load_timeout_s: float | None


class Cancel(msgspec.Struct, tag=True):
    worker_id: str


class Nodes(msgspec.Struct, tag=True):
    """The live ones. Sent at first, and whenever they change."""

    nodes: list[Resources]


class Trouble(msgspec.Struct, tag=True):
    """With an order, which the driver goes on trying; or else the driver's last words."""

    cause: str
    worker_id: str | None = None


def line_of(message: msgspec.Struct) -> bytes:
    return msgspec.json.encode(message) + b"\n"
