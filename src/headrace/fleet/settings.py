"""How every model's fleet is run."""

from collections.abc import Callable
from dataclasses import dataclass

from headrace.fleet.kv_router import KvRouter
from headrace.fleet.router import LeastLoaded, RoundRobin, Router

ROUTERS: dict[str, Callable[[], Router]] = {
    "kv": KvRouter,
    "least-loaded": LeastLoaded,
    "round-robin": RoundRobin,
}


@dataclass(frozen=True)
class FleetSettings:
    router: str
    max_queue_size: int
    stall_timeout_s: float
    default_deadline_s: float | None
    split_tokens: int
    """A prompt with this many uncached tokens goes to a prefill worker, if there is one."""

    scale_down_s: float
    tensor_stall_timeout_s: float | None = None
    """None leaves tensor models their own default, which is far longer."""
