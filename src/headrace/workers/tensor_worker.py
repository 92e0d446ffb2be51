"""One tensor worker's process and its channel. `headrace_backends.contract` gives the messages."""

import asyncio
import contextlib
import fcntl
import logging
import os
import signal
import socket
import subprocess
from collections.abc import Callable, Sequence
from typing import Any, cast

import msgspec

from headrace.core.errors import OperatorError
from headrace.core.inference import Buffer
from headrace.telemetry.worker_lines import relay, worker_output
from headrace.workers.environments import without_secrets
from headrace.workers.python_environment import Interpreter
from headrace.workers.restarts import how_it_ended
from headrace_backends.contract import WORKER_SCRIPT
from headrace_backends.contract.channel import Channel, create_memory

log = logging.getLogger(__name__)

OnMessage = Callable[[list[Any], Buffer], None]

_FINALIZE_S = 20.0
_EXIT_S = 1.0
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
_DEFAULT_VARIABLES = {
    "PYTHONUNBUFFERED": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    # Or glibc gives each large array back at once, and the next pays a fault for every page.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
    # Huge pages for the heap: a pass over a model's weights then misses the TLB far less.
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
}

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(list).decode


class TensorWorker(asyncio.Protocol):
    """Launched when made. Whoever makes one must `connect` and `stop` it."""

    def __init__(self, interpreter: Interpreter, threads: int, on_message: OnMessage) -> None:
        self.on_message = on_message
        self.lost = asyncio.Event()
        self._transport: asyncio.Transport | None = None
        self._ending: str | None = None
        defaults = _DEFAULT_VARIABLES | dict.fromkeys(_THREAD_VARIABLES, str(threads))
        try:
            with contextlib.ExitStack() as theirs:
                theirs.callback(os.close, memory := create_memory())
                self._channel = Channel(memory, is_server=True)
                self._socket, their_end = socket.socketpair()
                descriptors = theirs.enter_context(their_end).fileno(), memory
                lifeline, ours = os.pipe()
                theirs.callback(os.close, lifeline)
                self._lifeline = os.fdopen(ours, "wb")
                self._process = subprocess.Popen(
                    [*interpreter.command, WORKER_SCRIPT, *map(str, descriptors)],
                    stdin=subprocess.DEVNULL,
                    stdout=worker_output(),
                    stderr=worker_output(),
                    env=defaults | without_secrets() | interpreter.variables,
                    pass_fds=(*descriptors, lifeline),
                    start_new_session=True,
                )
                _kill_when_closed(lifeline, self._process.pid)
        except OSError as error:
            raise OperatorError(f"cannot start a worker process: {error}") from None
        self.pid = self._process.pid
        relay(self.pid, self._process.stdout, self._process.stderr)

    @property
    def unread_bytes(self) -> int:
        if self._transport is None:
            return 0
        return self._transport.get_write_buffer_size() + self._channel.lent_bytes

    async def connect(self) -> None:
        await asyncio.get_running_loop().create_unix_connection(lambda: self, sock=self._socket)

    def send(self, message: Sequence[Any], payload: Sequence[Buffer] = ()) -> None:
        """Raises ChannelError if the payload does not fit. A lost worker is told nothing."""
        if self._transport is not None and not self._transport.is_closing():
            self._transport.write(self._channel.pack(_encode(message), payload))

    async def stop(self, *, finalize: bool) -> str:
        """Ends the process and all it started, and says how it ended."""
        if self._ending is not None:
            return self._ending
        try:
            if finalize:
                self.send(["stop"])
            if finalize or self.lost.is_set():
                with contextlib.suppress(subprocess.TimeoutExpired):
                    patience_s = _FINALIZE_S if finalize else _EXIT_S
                    await asyncio.to_thread(self._process.wait, patience_s)
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)
            self._ending = how_it_ended(self._process.wait())
            self._lifeline.close()
            (self._transport or self._socket).close()
            self._transport = None
            # Its memory goes now, not when the collector next finds this object's cycles.
            del self._channel
        return self._ending

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, error: Exception | None) -> None:
        self._transport = None
        self.lost.set()

    def data_received(self, data: bytes) -> None:
        if (transport := self._transport) is None:
            return
        try:
            for message, payload in self._channel.unpack(data):
                self.on_message(_decode(message), payload)
        except Exception:
            log.exception("the worker %d cannot be followed", self.pid)
            transport.abort()
            return
        if self._channel.owed:
            transport.write(self._channel.pack(b""))


def _kill_when_closed(pipe: int, group: int) -> None:
    """The kernel then ends the group with the server, even if the worker is stuck or stopped."""
    fcntl.fcntl(pipe, fcntl.F_SETOWN, -group)
    fcntl.fcntl(pipe, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)
