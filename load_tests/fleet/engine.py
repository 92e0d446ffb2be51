"""One engine as a pair of workers: behind one Headrace, or as two servers of their own."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from load_tests.chat.machine import allowed_cores
from load_tests.chat.process import ServerProcess, spawn
from load_tests.chat.results import BenchmarkError, Dtype
from load_tests.chat.servers import Headrace, HeadraceOverVllm, Launch, Server, Setup, Vllm

WORKERS = 2


@contextlib.asynccontextmanager
async def running(
    launches: Sequence[Launch], flags: Sequence[str] = ()
) -> AsyncIterator[list[ServerProcess]]:
    """Starts the servers together, and waits until all are ready."""
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(spawn(launch, flags)) for launch in launches]
        async with asyncio.TaskGroup() as group:
            for server, launch in zip(servers, launches, strict=True):
                group.create_task(server.seconds_to_ready(launch.ready_path))
        yield servers


@dataclass(frozen=True)
class Engine:
    under_headrace: Server
    on_its_own: Server
    flags: Sequence[str]

    @classmethod
    def embedded(cls, dtype: Dtype, flags: Sequence[str]) -> "Engine":
        return cls(Headrace(dtype=dtype), Headrace(dtype=dtype), flags)

    @classmethod
    def vllm(cls, venv: Path, dtype: Dtype, flags: Sequence[str]) -> "Engine":
        return cls(HeadraceOverVllm("headrace", venv, dtype), Vllm("vllm", venv, dtype), flags)

    def fleet(self, setup: Setup, router: str) -> Launch:
        return self.headrace(setup, "--replicas", WORKERS, "--router", router)

    def headrace(self, setup: Setup, *flags: object) -> Launch:
        return self._with_flags(self.under_headrace.launch(setup), *flags)

    def separate_servers(self, setup: Setup) -> list[Launch]:
        """Each has the cores that a replica would be given."""
        cores = allowed_cores()
        each = len(cores) // WORKERS
        if not each:
            raise BenchmarkError(f"{WORKERS} workers need a core each")
        shares = (tuple(cores[place * each : (place + 1) * each]) for place in range(WORKERS))
        return [
            self._with_flags(self.on_its_own.launch(replace(setup, cores=share)))
            for share in shares
        ]

    def _with_flags(self, launch: Launch, *more: object) -> Launch:
        return replace(launch, arguments=[*launch.arguments, *more, *self.flags])
