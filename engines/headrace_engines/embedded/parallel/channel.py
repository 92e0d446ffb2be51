"""Messages between the first rank and another: JSON, followed by the bytes of its arrays."""

import json
import select
import socket
import struct
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from ...contract.embedded_options import Options, SpeculativeConfig
from ..draws import Draw, Edits, Sampler
from ..runner import Chunk

# Nothing but these is ever built from a message. A tuple arrives as a list.
_RECORDS: dict[str, type] = {
    kind.__name__: kind for kind in (Chunk, Draw, Edits, Options, Sampler, SpeculativeConfig)
}
_FIELDS = {kind: [field.name for field in fields(kind)] for kind in _RECORDS.values()}
_SIZES = struct.Struct("<QQ")


def encode(*values: object) -> bytes:
    tail = bytearray()

    def span(data: bytes) -> list[int]:
        tail.extend(data)
        return [len(tail) - len(data), len(tail)]

    def tagged(value: Any) -> dict[str, object]:
        if type(value) in _FIELDS:
            return {type(value).__name__: [getattr(value, name) for name in _FIELDS[type(value)]]}
        if isinstance(value, np.ndarray):
            return {"array": [value.dtype.str, value.shape, *span(value.tobytes())]}
        if isinstance(value, bytes):
            return {"bytes": span(value)}
        if isinstance(value, Path):
            return {"path": [str(value)]}
        raise TypeError(f"a {type(value).__name__} cannot be sent to another rank")

    head = json.dumps(values, default=tagged, separators=(",", ":")).encode()
    return b"".join((_SIZES.pack(len(head), len(tail)), head, tail))


class Channel:
    def __init__(self, end: socket.socket) -> None:
        self._socket = end
        self._reader = end.makefile("rb")

    def fileno(self) -> int:
        return self._socket.fileno()

    def send(self, message: bytes) -> None:
        self._socket.sendall(message)

    def receive(self) -> list[Any]:
        """Raises EOFError or OSError if the other end is gone."""
        head, tail = map(self._read, _SIZES.unpack(self._read(_SIZES.size)))

        def untagged(entry: dict[str, list[Any]]) -> object:
            match entry.popitem():
                case "array", [dtype, shape, begin, end]:
                    return np.frombuffer(bytearray(tail[begin:end]), dtype).reshape(shape)
                case "bytes", [begin, end]:
                    return tail[begin:end]
                case "path", [text]:
                    return Path(text)
                case name, values:
                    return _RECORDS[name](*values)
            raise AssertionError

        values: list[Any] = json.loads(head, object_hook=untagged)
        return values

    def close(self) -> None:
        self._reader.close()
        self._socket.close()

    def _read(self, size: int) -> bytes:
        data = self._reader.read(size)
        if len(data) < size:
            raise EOFError
        return data


def first_hung_up(channels: Sequence[Channel], timeout_s: float | None = None) -> int | None:
    """The index of one whose other end is gone. The kernel closes it however a process dies."""
    descriptors, poll = [channel.fileno() for channel in channels], select.poll()
    for descriptor in descriptors:
        poll.register(descriptor, select.POLLHUP)
    events = poll.poll(timeout_s and timeout_s * 1000)
    return descriptors.index(events[0][0]) if events else None
