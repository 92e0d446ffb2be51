"""The flags of every LLM's queue, router and supervision."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal

from headrace.cli.flags import flag, size_flag

if TYPE_CHECKING:
    from headrace.fleet.settings import FleetSettings

_LLM_STALL_S = 120


@dataclass(frozen=True)
class FleetFlags:
    max_queue_size: Annotated[
        int, flag("max-queue-size", "Requests that may wait for each LLM.", min=0)
    ] = 1024
    default_deadline_ms: Annotated[
        int | None,
        flag("default-deadline-ms", "How long a request may wait for a worker.", min=0, max=10**9),
    ] = None
    router: Annotated[
        Literal["kv", "least-loaded", "round-robin"], flag("router", "How a worker is chosen.")
    ] = "kv"
    split_prefill_tokens: Annotated[
        int, size_flag("split-prefill-tokens", "Uncached tokens that earn a prefill worker.")
    ] = 256
    stall_timeout_secs: Annotated[
        int | None,
        flag("stall-timeout-secs", "A busy worker with no progress is replaced.", min=1, max=10**9),
    ] = None
    scale_down_secs: Annotated[
        float, flag("scale-down-secs", "A spare replica is kept this long.", min=0, max=10**9)
    ] = 300

    def settings(self) -> "FleetSettings":
        from headrace.fleet.settings import FleetSettings  # late, as in `serve`

        deadline_ms = self.default_deadline_ms
        return FleetSettings(
            self.router,
            self.max_queue_size,
            self.stall_timeout_secs or _LLM_STALL_S,
            None if deadline_ms is None else deadline_ms / 1000,
            self.split_prefill_tokens,
            self.scale_down_secs,
            self.stall_timeout_secs,
        )
