"""One worker process, from its launch to its end. `contract.launch` gives the protocol."""

import asyncio
import contextlib
import logging
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import AsyncGenerator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from headrace.core.errors import OperatorError, quoted
from headrace.telemetry.worker_lines import relay, worker_output
from headrace.workers.environments import ENGINES, lend_engines, without_secrets
from headrace.workers.restarts import how_it_ended
from headrace_engines.contract.launch import Progress, Role, Status, WorkerSpec, scratch_folder

log = logging.getLogger(__name__)

_SOCKET_NAME = "engine.sock"
# sun_path holds 108 bytes on Linux and 104 on macOS, with the closing NUL.
_MAX_SOCKET_PATH_BYTES = 103
# vLLM names its own sockets, which go in the scratch folder, by UUID.
_LONGEST_SOCKET_NAME = "x" * 36
_EXIT_GRACE_S = 3.0
_LOOK_S = 0.1


@dataclass(frozen=True)
class WorkerPlan:
    """All that is needed to start a worker, and to start it again."""

    engine: str
    checkpoint: Path
    options: Mapping[str, object]
    memory_share: float = 1.0

    interpreter: str | None = None
    """None is the server's own."""

    cores: tuple[int, ...] = ()
    """Logical CPUs. Empty is all of the server's."""

    gpus: tuple[str, ...] | None = None
    """As CUDA_VISIBLE_DEVICES names them. None is all of the server's."""

    replicas: int = 1
    """Of its model, itself among them."""

    alone: bool = field(default=False, compare=False)
    """It starts when the other replicas have already taken their memory."""

    role: Role = "both"
    tokenizer: Path | None = None
    peer_host: str = WorkerSpec.peer_host
    tls_files: tuple[str | None, str | None, str | None] = (None, None, None)
    """The authority, the certificate and its key."""

    load_timeout_s: float | None = None
    """For its first start, from the last sign of progress. None is the default."""


class WorkerProcess:
    """Launched when made, without waiting for the loop. Whoever makes one must `stop` it."""

    def __init__(self, plan: WorkerPlan) -> None:
        environment = _environment(plan)
        interpreter = plan.interpreter or sys.executable
        self._folder = _private_folder()
        self.socket_path = self._folder / _SOCKET_NAME
        self._reading: asyncio.Task[None] | None = None
        self._killed = False
        try:
            if interpreter != sys.executable:
                lend_engines(scratch_folder(self.socket_path), environment)
            # Popen rather than the loop's subprocesses: those fork, which runs gRPC's fork
            # handlers under its live threads.
            self._process = subprocess.Popen(
                # -P keeps the working directory's files from being imported.
                [interpreter, "-P", "-m", f"headrace_engines.{ENGINES[plan.engine].package}"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=worker_output(),
                env=environment,
                # Ctrl-C must reach the server alone, which then ends its workers in order.
                start_new_session=True,
            )
        except OSError as error:
            shutil.rmtree(self._folder, ignore_errors=True)
            raise OperatorError(
                f"cannot start a worker process with {interpreter}: {error.strerror}"
            ) from None
        self.pid = self._process.pid
        relay(self.pid, self._process.stderr)
        assert self._process.stdin is not None
        self._lifeline = self._process.stdin
        spec = WorkerSpec(
            str(self.socket_path),
            str(plan.checkpoint),
            dict(plan.options),
            plan.memory_share,
            plan.cores,
            plan.replicas,
            plan.alone,
            plan.role,
            None if plan.tokenizer is None else str(plan.tokenizer),
            plan.peer_host,
            *plan.tls_files,
        )
        # If it is dead already, wait_until_ready says how it ended.
        with contextlib.suppress(BrokenPipeError):
            self._lifeline.write(spec.to_line())
            self._lifeline.flush()

    async def wait_until_ready(self, progress: Progress) -> None:
        """Raises OperatorError with the worker's own reason if it cannot start."""
        verdict: asyncio.Future[Status | None] = asyncio.get_running_loop().create_future()
        self._reading = asyncio.create_task(self._read_output(progress, verdict))
        status = await verdict
        if status is None:
            raise OperatorError(f"the worker {await self.stop()} while loading")
        if status.state == "failed":
            raise OperatorError(status.message)

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    async def wait_until_ended(self) -> None:
        while self.is_running:
            await asyncio.sleep(_LOOK_S)

    def kill(self) -> None:
        """Ends the worker and all it started, at once, even if it is stopped. `stop` follows."""
        # Only once: when the group is gone, its id may become a stranger's.
        if not self._killed:
            self._killed = True
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)

    async def stop(self) -> str:
        """Ends the process and all it started, and says how it ended."""
        with contextlib.suppress(BrokenPipeError):
            self._lifeline.close()
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                await asyncio.to_thread(self._process.wait, _EXIT_GRACE_S)
        finally:
            # Even if it has exited: a compiler or a child of the engine may have outlived it.
            self.kill()
            code = self._process.wait()
            if self._reading is not None:
                self._reading.cancel()
            shutil.rmtree(self._folder, ignore_errors=True)
        return how_it_ended(code)

    async def _read_output(
        self, progress: Progress, verdict: asyncio.Future[Status | None]
    ) -> None:
        # Reads on after the verdict: a library that prints must not block on a full pipe.
        assert self._process.stdout is not None
        async with contextlib.aclosing(lines_of(self._process.stdout)) as lines:
            async for line in lines:
                try:
                    status = Status.from_line(line)
                except (ValueError, TypeError):
                    log.info("the worker printed %s", quoted(line.decode(errors="replace"), 500))
                    continue
                if status.state == "loading":
                    progress(status.message, status.fraction)
                elif not verdict.done():
                    verdict.set_result(status)
        if not verdict.done():
            verdict.set_result(None)


async def lines_of(pipe: IO[bytes]) -> AsyncGenerator[bytes, None]:
    reader = asyncio.StreamReader()
    transport, _ = await asyncio.get_running_loop().connect_read_pipe(
        lambda: asyncio.StreamReaderProtocol(reader), pipe
    )
    with contextlib.closing(transport):
        while not reader.at_eof():
            # A line past the reader's limit is no status, and is dropped.
            with contextlib.suppress(ValueError):
                if line := (await reader.readline()).strip():
                    yield line


def _environment(plan: WorkerPlan) -> dict[str, str]:
    # An engine is given a complete folder. Only a tensor model may have a use for the hub.
    environment = without_secrets("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN")
    if plan.gpus is not None:
        environment["CUDA_VISIBLE_DEVICES"] = ",".join(plan.gpus)
    return environment


def _private_folder() -> Path:
    """A new folder of mode 0700, in which the paths of sockets are short enough to bind."""
    for parent in (None, "/tmp"):
        with contextlib.suppress(OSError):
            folder = Path(tempfile.mkdtemp(prefix="headrace-", dir=parent)).absolute()
            longest = scratch_folder(folder / _SOCKET_NAME) / _LONGEST_SOCKET_NAME
            if len(os.fsencode(longest)) <= _MAX_SOCKET_PATH_BYTES:
                return folder
            folder.rmdir()
    raise OperatorError("no place for the worker's socket: set TMPDIR to a short, writable path")
