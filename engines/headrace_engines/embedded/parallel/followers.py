"""The processes of the ranks after the first. The group lives and dies as one."""

import logging
import os
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ...contract.embedded_options import Options
from ...contract.launch import StartError
from .channel import Channel, encode, first_hung_up

LOSS_SHOWS_WITHIN_S = 1
"""A collective can fail a moment before the death that broke it is seen."""

log = logging.getLogger(__name__)


def store_path(descriptor: int) -> Path:
    return Path(f"/proc/self/fd/{descriptor}")


class Followers:
    def __init__(self, checkpoint: Path, options: Options, threads: int) -> None:
        """Returns once each has built its runner. Raises StartError."""
        # It has no name, so nobody else can join the group, and nothing is left behind. It is never
        # closed: whenever torch's store is collected, it writes to the file that has this number.
        with tempfile.TemporaryFile() as file:
            self._store = os.dup(file.fileno())
        self.store = store_path(self._store)
        self._channels: list[Channel] = []
        self._processes: list[subprocess.Popen[bytes]] = []
        self._closing = False
        self._watcher = threading.Thread(target=self._end_with_any, daemon=True)
        try:
            for rank in range(1, options.tensor_parallel_size):
                self._launch(encode(rank, checkpoint, options, threads, self._store))
            fault = next(filter(None, self.answers()), None)
        except (EOFError, OSError):
            fault = "a rank's process ended as it started; the log may say why"
        if fault:
            self.close()
            raise StartError(fault)
        self._watcher.start()

    @contextmanager
    def doing(self, method: str, *arguments: object) -> Iterator[None]:
        """All call this method of their runners, while the body does the first rank's part."""
        message = encode(method, *arguments)
        with self._together():
            for channel in self._channels:
                channel.send(message)
            yield

    def tell_each(self, method: str, arguments: Sequence[tuple[object, ...] | None]) -> None:
        """None leaves a rank out."""
        with self._together():
            for channel, own in zip(self._channels, arguments, strict=True):
                if own is not None:
                    channel.send(encode(method, *own))

    def answers(self) -> list[Any]:
        return [channel.receive()[0] for channel in self._channels]

    def close(self) -> None:
        self._closing = True
        for process in self._processes:
            process.kill()
            process.wait()
        if self._watcher.is_alive() and self._watcher is not threading.current_thread():
            self._watcher.join()
        for channel in self._channels:
            channel.close()

    def _launch(self, greeting: bytes) -> None:
        ours, theirs = socket.socketpair()
        self._channels.append(Channel(ours))
        with theirs:
            command = [sys.executable, "-P", "-m", __package__]
            process = subprocess.Popen(command, stdin=theirs.fileno(), pass_fds=[self._store])
        self._processes.append(process)
        self._channels[-1].send(greeting)

    @contextmanager
    def _together(self) -> Iterator[None]:
        try:
            yield
        except (RuntimeError, EOFError, OSError):
            # If a rank has died, that is the cause to report, and the watcher does.
            self._watcher.join(LOSS_SHOWS_WITHIN_S)
            raise

    def _end_with_any(self) -> None:
        index = first_hung_up(self._channels)
        if self._closing or index is None:
            return
        code = self._processes[index].wait()
        how = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
        log.error("rank %d %s, so its group ends", index + 1, how)
        # The engine's thread may be idle, or deep in a collective that will never finish.
        os._exit(1)
