"""A worker's end of its channel to the server, for any of the model's threads.

No thread is kept for reading, as the hand-over from one would double a small model's latency.
Whoever waits for something reads for everyone.
"""

from __future__ import annotations

import itertools
import json
import os
import socket
import threading
from collections.abc import Callable, Sequence
from typing import Any

from .contract.channel import Buffer, Channel, ChannelError
from .exiting import end_all

_READ_BYTES = 1 << 16
# A model that streams faster than the server reads waits here.
_MAX_LENT_BYTES = 256 << 20
_LARGE_PAYLOAD_BYTES = 1 << 14
_TURN_S = 0.001

# `json.dumps` makes this encoder anew for each message, which costs more than a small one's text.
_encode = json.encoder.c_make_encoder(  # type: ignore[attr-defined]
    *(None, json.JSONEncoder().default, json.encoder.encode_basestring_ascii, None, ":", ","),
    *(False, False, False),  # sort_keys, skipkeys, allow_nan
)
_decode = json.JSONDecoder().raw_decode


class Link:
    current: Link
    """A worker has only one."""

    _holder: int | None = None

    def __init__(
        self, socket_fd: int, memory_fd: int, on_message: Callable[[list[Any], Buffer], None]
    ) -> None:
        self._socket = socket.socket(fileno=socket_fd)
        self._socket.setblocking(True)
        self._socket.set_inheritable(False)
        self._channel = Channel(memory_fd, is_server=False)
        os.close(memory_fd)
        self._on_message = on_message
        self._reading = threading.Lock()
        # Reentrant, as the collector may run a model's __del__, which may log, at any point.
        self._framing = threading.RLock()
        self._answers: dict[int, Any] = {}
        self._numbers = itertools.count()
        # The server knows of the worker's death by the socket's closing, so no child may hold it.
        os.register_at_fork(after_in_child=self._socket.close)
        Link.current, Link._holder = self, os.getpid()

    @staticmethod
    def is_here() -> bool:
        """It is not in a process that the model has started."""
        return Link._holder == os.getpid()

    def send(self, message: Sequence[Any], payload: Sequence[Buffer] = ()) -> None:
        text = "".join(_encode(message, 0)).encode()
        if payload and sum(map(len, payload)) > _LARGE_PAYLOAD_BYTES:
            self.wait_until(self._has_room)
        try:
            self._write(text, payload)
        except ChannelError:
            # What the server has yet to read may be all that is in the way.
            self.wait_until(lambda: not self._channel.lent_bytes)
            self._write(text, payload)

    def ask(self, kind: str, *arguments: Any) -> Any:
        number = next(self._numbers)
        self.send([kind, number, *arguments])
        self.wait_until(lambda: number in self._answers)
        return self._answers.pop(number)

    def log(self, level: str, text: str) -> None:
        self.send(["log", level, text.encode(errors="replace").decode()])

    def wait_until(self, condition: Callable[[], object]) -> None:
        while not condition():
            if self._reading.acquire(True, _TURN_S):
                try:
                    if not condition():
                        self._read(0)
                finally:
                    self._reading.release()

    def catch_up(self) -> None:
        """Takes in what has already come."""
        if self._reading.acquire(blocking=False):
            try:
                self._read(socket.MSG_DONTWAIT)
            except BlockingIOError:
                pass
            finally:
                self._reading.release()

    def _write(self, text: bytes, payload: Sequence[Buffer]) -> None:
        with self._framing:
            try:
                self._socket.sendall(self._channel.pack(text, payload))
            except ConnectionError:
                end_all()

    def _has_room(self) -> bool:
        with self._framing:
            return self._channel.lent_bytes < _MAX_LENT_BYTES

    def _read(self, flags: int) -> None:
        try:
            data = self._socket.recv(_READ_BYTES, flags)
        except ConnectionError:
            end_all()
        if not data:
            end_all()
        with self._framing:
            kind = None
            for text, payload in self._channel.unpack(data):
                message = _decode(text.decode())[0]
                kind = message[0]
                if kind == "answer":
                    self._answers[message[1]] = message[2]
                else:
                    self._on_message(message, payload)
            if self._channel.owed and kind == "called":
                # A stream's reader may have nothing else to send for a long time.
                self._write(b"", ())
