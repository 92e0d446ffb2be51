"""A server's processes, from spawn to end."""

import asyncio
import contextlib
import os
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import IO

import psutil

from headrace.bench.openai import OpenAi, model_names
from headrace.bench.run import FailedRequestError
from load_tests.chat.local import HOST, client_at, fetch
from load_tests.chat.machine import allowed_cores
from load_tests.chat.results import BenchmarkError
from load_tests.chat.servers import NO_TELEMETRY, Launch

START_TIMEOUT_S = 900
STOP_TIMEOUT_S = 10
LOG_TAIL_CHARACTERS = 3000


class ServerProcess:
    def __init__(
        self, command: list[str], process: psutil.Popen, ports: list[int], log: IO[bytes]
    ) -> None:
        self.command, self.ports = command, ports
        self.port, self.pid = ports[0] if ports else 0, process.pid
        self.http = client_at(self.port)
        self.peak_memory_bytes = 0
        self._spawned_at = time.perf_counter()
        self._root, self._log = process, log
        # Remembered, as a child that has lost its parent can no longer be found through it.
        self._tree: set[psutil.Process] = {process}

    async def seconds_to_ready(self, path: str) -> float:
        while (waited_s := time.perf_counter() - self._spawned_at) < START_TIMEOUT_S:
            if self._root.poll() is not None:
                raise BenchmarkError(f"it exited with status {self._root.returncode}")
            with contextlib.suppress(BenchmarkError):
                await fetch(self.port, path)
                return time.perf_counter() - self._spawned_at
            await asyncio.sleep(min(0.2, 0.01 + waited_s / 100))
        raise BenchmarkError(f"it was not ready in {START_TIMEOUT_S} s")

    async def openai(self) -> OpenAi:
        """For its first model."""
        return OpenAi(self.http, (await model_names(self.http))[0])

    def log(self) -> str:
        # A seek would move the place at which the server writes.
        file = self._log.fileno()
        return os.pread(file, os.fstat(file).st_size, 0).decode(errors="replace")

    def sample_memory(self) -> None:
        """PSS counts a page that the processes share once."""
        total = 0
        for process in self._processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                total += process.memory_full_info().pss
        self.peak_memory_bytes = max(self.peak_memory_bytes, total)

    def cpu_s(self, *, with_children: bool) -> float:
        return sum(map(_cpu_s, self._processes() if with_children else [self._root]))

    def kill_child(self, pid: int) -> None:
        """Refuses any other process: the id came over HTTP, and ids are used again."""
        for child in self._root.children():
            if child.pid == pid:
                return child.kill()
        raise BenchmarkError(f"process {pid} is not a child of the server")

    @contextlib.asynccontextmanager
    async def watching_memory(self) -> AsyncIterator[None]:
        """Not for timed runs: a sample walks the page tables, on one of the server's cores."""

        async def watch() -> None:
            while True:
                self.sample_memory()
                await asyncio.sleep(0.5)

        watcher = asyncio.create_task(watch())
        try:
            yield
        finally:
            watcher.cancel()

    def stop(self) -> None:
        processes = self._processes()
        with contextlib.suppress(psutil.NoSuchProcess, psutil.TimeoutExpired):
            self._root.terminate()
            self._root.wait(STOP_TIMEOUT_S)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._root.pid, signal.SIGKILL)
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(processes, timeout=1)

    def _processes(self) -> list[psutil.Process]:
        with contextlib.suppress(psutil.NoSuchProcess):
            self._tree.update(self._root.children(recursive=True))
        return list(self._tree)


def foreign_cpu_s(*servers: ServerProcess) -> float:
    """A clock that runs while the cores work for neither these servers nor this process."""
    cores = psutil.cpu_times(percpu=True)
    busy_s = sum(
        cores[core].user + cores[core].nice + cores[core].system + cores[core].steal
        for core in allowed_cores()
    )
    ours_s = sum(server.cpu_s(with_children=True) for server in servers)
    return busy_s - ours_s - _cpu_s(psutil.Process())


def _cpu_s(process: psutil.Process) -> float:
    try:
        times = process.cpu_times()
    except psutil.NoSuchProcess:
        return 0
    return times.user + times.system


@contextlib.contextmanager
def spawn(launch: Launch, extra_arguments: Sequence[str]) -> Iterator[ServerProcess]:
    """An error inside is raised again with the command and the end of the server's log."""
    # Every server finds its weights in the page cache, whichever is started first.
    for path in launch.weights:
        with path.open("rb") as weights:
            while weights.read(1 << 24):
                pass
    ports = free_ports(len(launch.port_flags))
    command = [str(launch.program), *map(str, launch.arguments), *extra_arguments]
    if launch.cores:
        command = ["taskset", "--cpu-list", ",".join(map(str, launch.cores)), *command]
    for flag, port in zip(launch.port_flags, ports, strict=True):
        command += [flag, str(port)]
    with tempfile.TemporaryFile() as log:
        process = psutil.Popen(
            command,
            env=os.environ | NO_TELEMETRY | launch.environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        server = ServerProcess(command, process, ports, log)
        try:
            with server.http:
                yield server
        except* (BenchmarkError, FailedRequestError) as errors:
            raise BenchmarkError(
                f"{launch.program.name} failed: {errors.exceptions[0]}\n"
                f"command: {' '.join(command)}\n{server.log()[-LOG_TAIL_CHARACTERS:]}"
            ) from None
        finally:
            server.stop()


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in held]
