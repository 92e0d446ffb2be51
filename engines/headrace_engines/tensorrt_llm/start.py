"""From a worker's specification to a running TensorRT-LLM."""

import logging
from pathlib import Path

from ..contract.launch import Progress, StartError, WorkerSpec, scratch_folder
from ..outside.async_engine import AsyncEngine
from ..outside.guard import guard_children
from ..outside.reasons import reason_of
from ..outside.streams import Streams
from .check import describe_installation

log = logging.getLogger(__name__)


def start_engine(spec: WorkerSpec, progress: Progress) -> AsyncEngine:
    socket = Path(spec.socket_path)
    guard_children(socket, scratch_folder(socket))
    progress("importing TensorRT-LLM", None)
    streams = Streams()
    try:
        installed = describe_installation()
        from .load import load_backend

        progress(f"starting {installed}", None)
        return AsyncEngine(load_backend(spec, streams), streams)
    except StartError:
        raise
    except Exception as error:
        # A rank's own error comes back as the cause of one that only says that a rank failed.
        root: BaseException = error
        while root.__cause__ is not None:
            root = root.__cause__
        log.exception("TensorRT-LLM failed to start")
        raise StartError(f"TensorRT-LLM cannot start: {reason_of(root)}") from error
