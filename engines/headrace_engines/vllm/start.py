"""From a worker's specification to a running vLLM. vLLM is imported only once all is set for it."""

import gc
import os
import sys
from pathlib import Path

from ..contract.launch import Progress, StartError, WorkerSpec, scratch_folder
from ..outside.async_engine import AsyncEngine
from ..outside.check import require_package
from ..outside.guard import guard_children
from ..outside.reasons import reason_of
from ..outside.streams import Streams
from .failure_log import first_failure, keep_failures
from .ranks import track_openmp_files, track_shared_memory


def start_engine(spec: WorkerSpec, progress: Progress) -> AsyncEngine:
    require_package("vllm", "vllm")
    socket = Path(spec.socket_path)
    scratch = scratch_folder(socket)
    scratch.mkdir(exist_ok=True)
    guard_children(socket, scratch)
    track_shared_memory()
    if "logging_config" not in spec.options:
        keep_failures(scratch)
    # This process has gRPC's threads, which a fork would not survive.
    os.environ["VLLM_WORKER_MULTIPROC_METHOD"] = "spawn"
    os.environ.setdefault("VLLM_RPC_BASE_PATH", str(scratch))
    # vLLM compiles with tools, such as ninja, that pip puts beside the interpreter.
    tools = str(Path(sys.executable).parent)
    os.environ["PATH"] = os.pathsep.join([tools, os.environ.get("PATH", os.defpath)])

    progress("importing vLLM", None)
    streams = Streams()
    try:
        from .load import load_backend

        backend = load_backend(spec, scratch, streams, progress)
    except StartError:
        raise
    except Exception as error:
        reason = first_failure(scratch) or reason_of(error)
        raise StartError(f"vLLM cannot start: {reason}") from error
    track_openmp_files()
    # A full collection would walk all of torch and vLLM, between two tokens.
    gc.freeze()
    return AsyncEngine(backend, streams)
