"""Thousands of streamed chats at once, from a client that only counts and checks.

It shares the cores with the server. `headrace.bench` parses and times every event, which would cost
more than the server spends on it. This one relies on a chunk having whole events, as ours do.
"""

import asyncio
import itertools
import re
from collections.abc import Sequence

import msgspec

from load_tests.chat.local import HOST, REPLY_TIMEOUT_S
from load_tests.chat.results import BenchmarkError

# Streams that have no token yet. They fit in the listener's backlog and in the default queue.
_OPENING_AT_ONCE = 1000
_HEAD = b"POST /v1/chat/completions HTTP/1.1\r\nhost: %b\r\ncontent-length: %d\r\n\r\n"
_PIECES = re.compile(rb'"delta":{"content":"([^"\\]*(?:\\.[^"\\]*)*)"')


class Crowd:
    def __init__(self, ports: Sequence[int], model: str, output_tokens: int) -> None:
        self.events = 0
        """Those with text."""
        self.most_open = 0
        """Streams between their first token and their last."""
        self._open = 0
        self._ports = itertools.cycle(ports)
        self._fields = {"model": model, "max_tokens": output_tokens, "temperature": 0}
        self._openings = asyncio.Semaphore(_OPENING_AT_ONCE)

    async def ask(self, prompts: Sequence[str], expected: str) -> None:
        """Raises BenchmarkError unless each gets just that text."""
        text = msgspec.json.encode(expected)[1:-1]
        async with asyncio.timeout(REPLY_TIMEOUT_S), asyncio.TaskGroup() as group:
            for prompt in prompts:
                await self._openings.acquire()
                group.create_task(self._stream(self._request(prompt), text))

    def _request(self, prompt: str) -> bytes:
        chat = {"messages": [{"role": "user", "content": prompt}], "ignore_eos": True}
        body = msgspec.json.encode(self._fields | chat | {"stream": True})
        return _HEAD % (HOST.encode(), len(body)) + body

    async def _stream(self, request: bytes, expected: bytes) -> None:
        loop = asyncio.get_running_loop()
        transport, reader = await loop.create_connection(_Reader, HOST, next(self._ports))
        try:
            transport.write(request)
            await reader.has_begun.wait()
            self._openings.release()
            self._open += 1
            self.most_open = max(self.most_open, self._open)
            await reader.has_ended.wait()
            self._open -= 1
        finally:
            transport.close()
        if reader.failure is not None:
            raise BenchmarkError(f"a stream failed: {reader.failure[-500:]!r}")
        if reader.text != expected:
            raise BenchmarkError("a stream is not the text that the engine sent")
        self.events += reader.events


class _Reader(asyncio.Protocol):
    def __init__(self) -> None:
        self.has_begun, self.has_ended = asyncio.Event(), asyncio.Event()
        self.text, self.events = bytearray(), 0
        """The text is as JSON writes it."""
        self.failure: bytes | None = None
        self._unfinished = b""

    def data_received(self, data: bytes) -> None:
        if not self.events:
            if not self.has_begun.is_set() and not data.startswith(b"HTTP/1.1 200"):
                self._end(data)
            self.has_begun.set()
        whole, _, self._unfinished = (self._unfinished + data).rpartition(b"\n\n")
        for piece in _PIECES.findall(whole):
            self.text += piece
            self.events += 1
        if whole.endswith(b"data: [DONE]"):
            self._end(whole if b'data: {"error"' in whole else None)

    def connection_lost(self, error: Exception | None) -> None:
        if not self.has_ended.is_set():
            self._end(b"the connection was lost")

    def _end(self, failure: bytes | None) -> None:
        self.failure = failure
        self.has_begun.set()
        self.has_ended.set()
