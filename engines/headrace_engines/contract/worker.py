"""The life of a worker process: start an engine, serve it over gRPC, and end with the server."""

import contextlib
import logging
import os
import shutil
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NoReturn, Protocol

import grpc

from . import CHANNEL_OPTIONS, SERVICE_NAME
from . import engine_pb2 as pb
from .launch import Progress, StartError, Status, WorkerSpec, scratch_folder
from .plain_deltas import pack
from .quiet import keep_quiet_and_local

_MAX_CALLS = 32

log = logging.getLogger(__name__)


class Call:
    """One server's Generate call. Stream ids mean something only within it."""

    def __init__(self) -> None:
        self._steps: SimpleQueue[pb.Step | None] = SimpleQueue()

    def send(self, step: pb.Step) -> None:
        """Takes the message over."""
        self._steps.put(step)

    def close(self) -> None:
        self._steps.put(None)

    def steps(self) -> Iterator[pb.Step]:
        return map(pack, iter(self._steps.get, None))


class Engine(Protocol):
    """`run` has the main thread. The other methods are called from other threads."""

    def describe(self) -> pb.Description: ...

    def receive(self, call: Call, commands: pb.Commands) -> None: ...

    def hang_up(self, call: Call) -> None:
        """The call has ended: abort its streams."""

    def run(self) -> NoReturn: ...


def run_worker(start: Callable[[WorkerSpec, Progress], Engine]) -> NoReturn:
    logging.basicConfig(format="%(asctime)s worker %(levelname)s %(message)s")
    # Libraries print. Status lines keep the real standard output to themselves.
    status = os.fdopen(os.dup(sys.stdout.fileno()), "wb", buffering=0)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    line = sys.stdin.buffer.readline()
    if not line:
        sys.exit(1)
    spec = WorkerSpec.from_line(line)
    socket = Path(spec.socket_path)
    keep_quiet_and_local()

    def report(update: Status) -> None:
        with contextlib.suppress(BrokenPipeError):
            status.write(update.to_line())

    try:
        _pin(spec.cores)
        threading.Thread(target=_end_with_server, args=(socket,), daemon=True).start()
        engine = start(spec, lambda doing, fraction: report(Status("loading", doing, fraction)))
        server = _listen(engine, socket)
    except StartError as error:
        report(Status("failed", str(error)))
        _exit(1)
    except Exception as error:
        log.exception("the engine failed to start")
        report(Status("failed", " ".join(f"{type(error).__name__}: {error}".split())))
        _exit(1)
    server.start()
    report(Status("ready"))
    try:
        engine.run()
    except Exception:
        log.exception("the engine failed")
        _exit(1)


def _pin(cores: tuple[int, ...]) -> None:
    """Threads and children inherit it, so it comes before any of them."""
    if not cores or not hasattr(os, "sched_setaffinity"):
        return
    with contextlib.suppress(OSError, ValueError, OverflowError):
        os.sched_setaffinity(0, cores)
    if os.sched_getaffinity(0) != set(cores):
        raise StartError(f"cannot run on cores {list(cores)}: not all are open to this process")


def _listen(engine: Engine, socket: Path) -> grpc.Server:
    def generate(commands: Iterator[pb.Commands], _: grpc.ServicerContext) -> Iterator[pb.Step]:
        call = Call()
        threading.Thread(target=_relay, args=(commands, call, engine), daemon=True).start()
        return call.steps()

    methods: dict[str, grpc.RpcMethodHandler[Any, Any]] = {
        "Describe": grpc.unary_unary_rpc_method_handler(
            lambda *_: engine.describe(),
            pb.DescribeRequest.FromString,
            pb.Description.SerializeToString,
        ),
        "Generate": grpc.stream_stream_rpc_method_handler(
            generate, pb.Commands.FromString, pb.Step.SerializeToString
        ),
    }
    handler = grpc.method_handlers_generic_handler(SERVICE_NAME, methods)
    server = grpc.server(ThreadPoolExecutor(_MAX_CALLS), [handler], options=CHANNEL_OPTIONS)
    server.add_insecure_port(f"unix:{socket}")
    return server


def _relay(commands: Iterator[pb.Commands], call: Call, engine: Engine) -> None:
    with contextlib.suppress(grpc.RpcError):
        for message in commands:
            engine.receive(call, message)
    engine.hang_up(call)
    call.close()


def _end_with_server(socket: Path) -> None:
    # The kernel closes the server's end of the pipe however the server dies.
    while os.read(sys.stdin.fileno(), 4096):
        pass
    shutil.rmtree(scratch_folder(socket), ignore_errors=True)
    with contextlib.suppress(OSError):
        socket.unlink(missing_ok=True)
        socket.parent.rmdir()
    _exit(0)


def _exit(code: int) -> NoReturn:
    """Exits at once: an orderly exit would wait for gRPC's threads and the current step."""
    os._exit(code)
