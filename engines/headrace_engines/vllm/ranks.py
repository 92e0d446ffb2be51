"""vLLM's ranks: what the worker asks of them, their shared memory, and their end."""

import asyncio
import multiprocessing.resource_tracker
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import psutil

EXTENSION = f"{__name__}.RankExtension"


class RankExtension:
    """vLLM makes it a base of its worker class, so that `collective_rpc` can call these."""

    model_runner: Any

    def try_adapter(self, name: str, number: int, folder: str) -> tuple[str, list[str]]:
        from .adapters import try_in_rank  # the worker imports this file before vLLM

        return try_in_rank(self.model_runner.lora_manager, name, number, folder)

    def settle_in(self) -> int:
        """Returns the rank's process id.

        On a CPU, collectives go through files that only an orderly exit removes. All ranks have
        them mapped by now, so their names can go.
        """
        if group := os.environ.get("VLLM_DIST_IDENT"):
            for mapping in Path("/proc/self/maps").read_text().splitlines():
                file = Path(mapping.split(maxsplit=5)[-1])
                if file.parent == Path("/dev/shm") and group in file.name:
                    file.unlink(missing_ok=True)
        return os.getpid()


def track_shared_memory() -> None:
    """Call before any of vLLM's processes starts.

    They tell Python's resource tracker of the shared memory that they make, and it removes what is
    left when the last of them has gone. Started the usual way, it would be killed with them.
    """
    told, tell = os.pipe()
    code = f"from multiprocessing.resource_tracker import main; main({told})"
    tracker = subprocess.Popen(
        [sys.executable, "-I", "-S", "-c", code],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        pass_fds=[told],
        start_new_session=True,
    )
    os.close(told)
    shared: Any = multiprocessing.resource_tracker._resource_tracker
    shared._fd, shared._pid = tell, tracker.pid


def track_openmp_files() -> None:
    """Call once vLLM runs. Intel's OpenMP makes a file for each process, under its id."""
    for process in psutil.Process().children(recursive=True):
        name = f"__KMP_REGISTERED_LIB_{process.pid}_{os.getuid()}"
        if Path("/dev/shm", name).exists():
            multiprocessing.resource_tracker.register(f"/{name}", "shared_memory")


async def watch_ranks(llm: Any) -> None:
    """Raises when one dies. vLLM would first wait for the others, which may be in a collective."""
    parallel = llm.vllm_config.parallel_config
    is_local = parallel.distributed_executor_backend == "mp" and parallel.nnodes == 1
    if not is_local or parallel.worker_extension_cls != EXTENSION:
        return
    loop, died = asyncio.get_running_loop(), asyncio.Event()
    for pid in await llm.collective_rpc("settle_in"):
        loop.add_reader(os.pidfd_open(pid), died.set)
    await died.wait()
    raise RuntimeError("one of vLLM's ranks has died")
