"""Frames between two processes: messages on a socket, and large payloads in shared memory.

This is the framing alone. The caller does the socket's reads and writes.
"""

from __future__ import annotations

import mmap
import os
import struct
import tempfile
import time
import weakref
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Union

Buffer = Union[bytes, bytearray, memoryview]

# The sizes of message and payload, the payload's place, and how many payloads the sender has read.
_HEAD = struct.Struct("<IQqI")
_INLINE = -1
# Up to here the socket's copies cost less than the frame that hands the memory back.
_INLINE_BYTES = 16 << 10
# For each direction. The file is sparse: a page exists only once it has been written.
_HALF_BYTES = 16 << 30
# Pages are kept for the next payload: up to this much, and those that were used this recently.
_KEPT_BYTES = 32 << 20
_KEPT_S = 5.0
_MAX_MESSAGE_BYTES = 1 << 30


class ChannelError(Exception):
    pass


class MemoryFullError(ChannelError):
    pass


def create_memory() -> int:
    """A descriptor of memory that has no name, so that no client can ask the server to open it."""
    if hasattr(os, "memfd_create"):
        descriptor = os.memfd_create("headrace-tensors")
    else:
        with tempfile.TemporaryFile(dir="/dev/shm") as file:
            descriptor = os.dup(file.fileno())
    os.ftruncate(descriptor, 2 * _HALF_BYTES)
    return descriptor


class Channel:
    def __init__(self, memory: int, *, is_server: bool) -> None:
        self._start = ours = 0 if is_server else _HALF_BYTES
        self._memory = os.dup(memory)
        weakref.finalize(self, os.close, self._memory)
        self._outbox = mmap.mmap(memory, _HALF_BYTES, offset=ours)
        self._inbox = memoryview(mmap.mmap(memory, _HALF_BYTES, offset=_HALF_BYTES - ours))
        self._lent: deque[tuple[int, int]] = deque()
        self.lent_bytes = self._touched_bytes = self._recent_bytes = 0
        self._recent_since = time.monotonic()
        self._unread = bytearray()
        self.owed = 0
        """Payloads that were read from shared memory, and that the next frame will hand back."""

    def pack(self, message: bytes, payload: Sequence[Buffer] = ()) -> bytes:
        """Frames must be sent in the order in which they were packed. The message may be empty."""
        size = sum(map(len, payload))
        if size <= _INLINE_BYTES:
            place = _INLINE
        else:
            place = self._lend(size)
            self._outbox.seek(place)
            for part in payload:
                self._outbox.write(part)
            payload = ()
        head = _HEAD.pack(len(message), size, place, self.owed)
        self.owed = 0
        return b"".join((head, message, *payload))

    def unpack(self, data: bytes) -> Iterator[tuple[bytes, Buffer]]:
        """The messages that these bytes complete. A payload is valid until the next one is asked
        for, and the iterator must be run to its end."""
        if self._unread:
            self._unread += data
            if len(self._unread) < _HEAD.size or len(self._unread) < _frame_size(self._unread):
                return
            data, self._unread = bytes(self._unread), bytearray()
        at = 0
        while len(data) - at >= _HEAD.size:
            message_size, size, place, returned = _HEAD.unpack_from(data, at)
            start = at + _HEAD.size
            middle = start + message_size
            end = middle + size if place == _INLINE else middle
            limit = _INLINE_BYTES if place == _INLINE else _HALF_BYTES - place
            if place < _INLINE or size > limit or message_size > _MAX_MESSAGE_BYTES:
                raise ChannelError("a frame is malformed")
            if end > len(data):
                break
            at = end
            if returned:
                self._take_back(returned)
            if self._touched_bytes and not self._lent:
                self._shrink()
            if place != _INLINE:
                yield data[start:middle], self._inbox[place : place + size]
                self.owed += 1
            elif message_size:
                yield data[start:middle], data[middle:end]
        if at < len(data):
            self._unread += data[at:]

    def _lend(self, size: int) -> int:
        """The lowest place that fits, so that the same few pages are used again and again."""
        place = 0
        for start, end in sorted(self._lent):
            if place + size <= start:
                break
            place = end
        if place + size > _HALF_BYTES:
            raise ChannelError(f"tensors of {size} bytes do not fit the worker's shared memory")
        if (more := place + size - self._touched_bytes) > 0:
            try:
                # Or a write to a page that cannot be had would end the process, with SIGBUS.
                os.posix_fallocate(self._memory, self._start + self._touched_bytes, more)
            except OSError:
                raise MemoryFullError(
                    f"tensors of {size} bytes find no room in the machine's shared memory"
                ) from None
            self._touched_bytes += more
        self._recent_bytes = max(self._recent_bytes, place + size)
        self._lent.append((place, place + size))
        self.lent_bytes += size
        return place

    def _take_back(self, count: int) -> None:
        if count > len(self._lent):
            raise ChannelError("more memory was handed back than was lent")
        for _ in range(count):
            start, end = self._lent.popleft()
            self.lent_bytes -= end - start

    def _shrink(self) -> None:
        kept = _KEPT_BYTES
        if (now := time.monotonic()) - self._recent_since >= _KEPT_S:
            kept = min(kept, self._recent_bytes + -self._recent_bytes % mmap.PAGESIZE)
            self._recent_bytes, self._recent_since = 0, now
        if self._touched_bytes > kept:
            self._outbox.madvise(mmap.MADV_REMOVE, kept, self._touched_bytes - kept)
            self._touched_bytes = kept


def _frame_size(data: bytearray) -> int:
    message_size, size, place, _ = _HEAD.unpack_from(data)
    return int(_HEAD.size + message_size + (size if place == _INLINE else 0))
