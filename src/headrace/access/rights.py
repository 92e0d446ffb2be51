"""What a route needs of a key."""

import enum
from dataclasses import dataclass


class Right(enum.Enum):
    NONE = enum.auto()
    INFER = enum.auto()
    INSPECT = enum.auto()
    """Any key will do."""

    SHARED_MEMORY = enum.auto()
    CONTROL = enum.auto()
    """What Triton lets every client do, such as loading a model. It is open until a key is set."""

    ADMIN = enum.auto()


GRANTS = {
    "inference": frozenset({Right.INSPECT, Right.INFER}),
    "admin": frozenset({Right.INSPECT, Right.CONTROL, Right.ADMIN}),
    "shared_memory": frozenset({Right.INSPECT, Right.SHARED_MEMORY}),
}
"""By the names that the key file has."""


@dataclass(frozen=True, slots=True)
class Rule:
    """Every route and RPC has one."""

    right: Right
    action: str = ""
    """Its name in the audit log, if it is written there."""

    is_counted: bool = False
    """Against a key's rates."""


OPEN = Rule(Right.NONE)
INSPECT = Rule(Right.INSPECT)
READ = Rule(Right.INFER)
RUN = Rule(Right.INFER, is_counted=True)
LOAD_MODEL = Rule(Right.CONTROL, "model.load")
UNLOAD_MODEL = Rule(Right.CONTROL, "model.unload")
SET_TRACE = Rule(Right.CONTROL, "trace.set")
SET_LOG = Rule(Right.CONTROL, "log.set")
LIST_REGIONS = Rule(Right.SHARED_MEMORY)
REGISTER = Rule(Right.SHARED_MEMORY, "shared_memory.register")
UNREGISTER = Rule(Right.SHARED_MEMORY, "shared_memory.unregister")
