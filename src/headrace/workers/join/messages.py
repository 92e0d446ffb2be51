"""What a joined worker and its server tell each other."""

import enum
from typing import Literal

import msgspec

from headrace_engines.contract.launch import Role


class Kind(enum.IntEnum):
    """Of a frame. Those that concern one Generate call carry its number."""

    HEARTBEAT = 0

    # From the worker.
    OFFER = 1
    CONDITION = 2
    STEP = 3

    # From the server.
    VERDICT = 4
    OPEN = 5
    COMMANDS = 6
    CLOSE = 7
    RESTART = 8
    DISMISS = 9


class Identity(msgspec.Struct, frozen=True):
    """A checkpoint's fingerprints."""

    config: str
    tokenizer: str
    weights: str | None
    """None where there are none, as a server needs none."""

    revision: str | None
    """The commit, if it came from the hub."""


class Offer(msgspec.Struct, frozen=True):
    worker_id: str
    """By which a server knows a worker that comes back."""

    model: str
    identity: Identity
    engine: str
    role: Role
    cores: tuple[int, ...]
    gpus: tuple[str, ...] | None
    is_placed: bool
    """The server had it started, for one version of the model."""


class Condition(msgspec.Struct, frozen=True):
    """Sent at every change. One with another pid or description ends the open calls."""

    pid: int = 0
    description: bytes | None = None
    """The engine's, once it is ready."""

    state: Literal["well", "failing", "leaving"] = "well"


class Verdict(msgspec.Struct, frozen=True):
    """A worker that is refused stays on the line, as the server's models may change."""

    refusal: str | None = None
