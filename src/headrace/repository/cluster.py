"""A server's ways to workers on other hosts."""

import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass

from headrace.repository.ray.cluster import RayCluster
from headrace.workers.join.port import JoinPort


@dataclass(frozen=True)
class Cluster:
    port: JoinPort | None = None
    ray: RayCluster | None = None
    """With it, every LLM's own workers are there. They join through the port."""

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        async with contextlib.AsyncExitStack() as held:
            for part in (self.port, self.ray):
                if part is not None:
                    await held.enter_async_context(part.open())
            yield

    def note_loaded(self, is_loaded: bool) -> None:
        if self.port is not None:
            self.port.note_loaded(is_loaded)
