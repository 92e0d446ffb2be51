"""How a worker process is started.

The server runs `python -m headrace_engines.ENGINE` and writes one line, a `WorkerSpec`, to its
standard input. The worker answers with `Status` lines on standard output, the last of which says
"ready" or "failed". Its log is its standard error. The server then keeps standard input open:
when that closes, for whatever reason, the worker removes its socket and exits.
"""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal, Self

Progress = Callable[[str, float | None], None]
"""Told what is being done and, if known, how much of it is done (0 to 1)."""

Role = Literal["both", "prefill", "decode"]


@dataclass(frozen=True)
class WorkerSpec:
    socket_path: str
    """Where to listen: in a folder that is private to the user and serves nothing else."""

    checkpoint: str
    """A local folder, complete."""

    options: dict[str, object]
    """The keys of model.json, without `model`. The engine checks them."""

    memory_share: float = 1.0
    """The part of the memory now at hand that this worker may plan with."""

    cores: tuple[int, ...] = ()
    """The logical CPUs that the worker pins itself to. Empty leaves it where it was started."""

    replicas: int = 1
    """Of its model on this machine, itself among them."""

    alone: bool = False
    """False if the other replicas start with it, and so have yet to take their memory."""

    role: Role = "both"

    tokenizer: str | None = None
    """The folder of the tokenizer, for grammars, if it is not the checkpoint."""

    peer_host: str = "127.0.0.1"
    """The address at which other workers reach this one, for KV blocks."""

    tls_ca: str | None = None
    tls_cert: str | None = None
    tls_key: str | None = None
    """Files, with which KV blocks travel over TLS."""

    def to_line(self) -> bytes:
        return json.dumps(asdict(self)).encode() + b"\n"

    @classmethod
    def from_line(cls, line: bytes) -> Self:
        fields = json.loads(line)
        return cls(**fields | {"cores": tuple(fields.get("cores", ()))})


def scratch_folder(socket_path: Path) -> Path:
    """For a worker's other sockets and files. It is removed with the socket."""
    return socket_path.with_name("scratch")


@dataclass(frozen=True)
class Status:
    state: Literal["loading", "ready", "failed"]
    message: str = ""
    """One line for the operator: what is being done, or why the worker cannot start."""

    fraction: float | None = None

    def to_line(self) -> bytes:
        return json.dumps(asdict(self)).encode() + b"\n"

    @classmethod
    def from_line(cls, line: bytes) -> Self:
        return cls(**json.loads(line))


class StartError(Exception):
    """The worker cannot start, for a reason that the operator can act on. One line."""
