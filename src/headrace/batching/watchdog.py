"""Tells an instance that hangs from one that is slow, or that waits for another model."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from headrace.batching.call import Instance

_LOOKS = 8


@dataclass(frozen=True)
class Patience:
    stall_s: float = 1800
    load_s: float = 3600

    counts_quiet_streams: bool = False
    """Once `execute` has returned, a decoupled model's request may have nothing to say for days."""


class Watchdog:
    def __init__(self, patience: Patience) -> None:
        self.has_news = False
        """Set by whoever sees the instance answer, or call another model."""
        self._patience = patience

    async def wait_for_hang(self, instance: Instance, is_waiting: Callable[[], bool]) -> None:
        """A model that it waits for has a watchdog of its own. Looks are counted, not seconds,
        so a pause of the whole machine is not held against it."""
        patience, silent_looks = self._patience, 0
        while silent_looks <= _LOOKS:
            self.has_news = False
            await asyncio.sleep(patience.stall_s / _LOOKS)
            owes = instance.batches or (patience.counts_quiet_streams and instance.open_calls)
            silent_looks = silent_looks + 1 if owes and not (self.has_news or is_waiting()) else 0
