"""vLLM's ranks: what the worker asks of them, their shared memory, and their end."""

import asyncio
import contextlib
import multiprocessing.resource_tracker
import os
import subprocess
import sys
from pathlib import Path
from typing import Any, NoReturn

import psutil

EXTENSION = f"{__name__}.RankExtension"


class RankExtension:
    """vLLM makes it a base of its worker class, so that `collective_rpc` can call these."""

    model_runner: Any

    def try_adapter(self, name: str, number: int, folder: str) -> tuple[str, list[str]]:
        from .adapters import try_in_rank  # the worker imports this file before vLLM

        return try_in_rank(self.model_runner.lora_manager, name, number, folder)

    def settle_in(self) -> int:
        """Returns the rank's process id."""
        if self.model_runner.device.type == "cpu":
            _unlink_collective_files()
            _make_stage_inputs(self.model_runner)
        return os.getpid()


def _unlink_collective_files() -> None:
    """Only an orderly exit would remove them. All ranks have them mapped, so the names can go."""
    for mapping in Path("/proc/self/maps").read_text().splitlines():
        file = Path(mapping.split(maxsplit=5)[-1])
        if file.parent == Path("/dev/shm") and os.environ["VLLM_DIST_IDENT"] in file.name:
            file.unlink(missing_ok=True)


def _make_stage_inputs(runner: Any) -> None:
    """A later pipeline stage gets its input buffers in the warm-up, which eager mode leaves out."""
    if runner.parallel_config.pipeline_parallel_size > 1 and runner.intermediate_tensors is None:
        runner.intermediate_tensors = runner.model.make_empty_intermediate_tensors(
            batch_size=runner.max_num_tokens, dtype=runner.model_config.dtype, device=runner.device
        )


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


async def settle(llm: Any) -> list[int]:
    """Call before any request. Returns the ids of the ranks that are processes on this host."""
    parallel = llm.vllm_config.parallel_config
    is_local = parallel.distributed_executor_backend == "mp" and parallel.nnodes == 1
    if not is_local or parallel.worker_extension_cls != EXTENSION:
        return []
    return list(await llm.collective_rpc("settle_in"))


async def watch(pids: list[int]) -> NoReturn:
    """Raises when one dies. vLLM would first wait for the others, which may be in a collective."""
    loop, died = asyncio.get_running_loop(), asyncio.Event()
    for pid in pids:
        # Some sandboxes lack the call, and there vLLM's own watch must do.
        with contextlib.suppress(AttributeError, OSError):
            loop.add_reader(os.pidfd_open(pid), died.set)
    await died.wait()
    raise RuntimeError("one of vLLM's ranks has died")
