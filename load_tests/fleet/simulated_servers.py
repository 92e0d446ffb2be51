"""Real servers over one simulated engine."""

import contextlib
import secrets
import shlex
import sys
import tempfile
from collections.abc import AsyncIterator
from dataclasses import dataclass, replace
from pathlib import Path

from load_tests.chat.local import HOST
from load_tests.chat.model import Model
from load_tests.chat.process import ServerProcess, free_ports, spawn
from load_tests.chat.servers import Setup, headrace_serve
from load_tests.fleet import simulated_engine
from load_tests.fleet.engine import running


@dataclass(frozen=True)
class Layout:
    servers: int = 1
    """One has the worker as its own. Several are joined by it."""

    stream_processes: int = 0
    """Of each."""

    @property
    def name(self) -> str:
        servers, count = f"{self.servers} server{'s' * (self.servers > 1)}", self.stream_processes
        return f"{servers} with {count} stream process{'es' * (count > 1)}" if count else servers


@contextlib.asynccontextmanager
async def serving(
    model: Model, layout: Layout, step_s: float
) -> AsyncIterator[tuple[list[ServerProcess], list[ServerProcess]]]:
    """Gives the servers once they are ready, and the worker if it is none of theirs."""
    setup, common = Setup(model, "bf16", 1), ["--stream-processes", layout.stream_processes]
    with tempfile.TemporaryDirectory() as folder:
        engine = ["--engine-python", f"embedded={stand_in_interpreter(Path(folder), step_s)}"]
        if layout.servers == 1:
            async with running([headrace_serve(setup, [*common, *engine])]) as servers:
                yield servers, []
            return
        ports, secret = free_ports(layout.servers), {"HEADRACE_JOIN_SECRET": secrets.token_hex(16)}
        launches = [
            replace(
                headrace_serve(setup, [*common, "--replicas", 0, "--join-port", port]),
                environment=secret,
            )
            for port in ports
        ]
        joins = [f"--join={HOST}:{port}" for port in ports]
        worker = replace(
            launches[0], arguments=["worker", model.folder, *engine, *joins], port_flags=()
        )
        with spawn(worker, []) as joining:
            async with running(launches) as servers:
                yield servers, [joining]


def stand_in_interpreter(folder: Path, step_s: float, prefill_steps: int = 0) -> Path:
    """Whatever module the server asks it to run, it runs the simulated engine."""
    pace = str(step_s), str(prefill_steps)
    command = shlex.join([sys.executable, "-P", simulated_engine.__file__, *pace])
    script = folder / "simulated-engine"
    script.write_text(f"#!/bin/sh\nexec {command}\n")
    script.chmod(0o700)
    return script
