"""An event loop with no sockets, for the targets that speak a protocol."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import uvloop

_MOST_TURNS = 2000


class Wire(asyncio.Transport):
    """Hands what is written to `on_data`. Like a real one, it reports its end on a later turn."""

    def __init__(self, on_data: Callable[[bytes], object], on_end: Callable[[], object]) -> None:
        super().__init__({"peername": ("127.0.0.1", 1), "sockname": ("127.0.0.1", 2)})
        self.is_paused = self._is_closing = self._has_sent_eof = False
        self._on_data, self._on_end = on_data, on_end

    def write(self, data: Any) -> None:
        assert not self._has_sent_eof, "a write after the end"
        if not self._is_closing:
            self._on_data(bytes(data))

    def write_eof(self) -> None:
        self._has_sent_eof = True

    def close(self) -> None:
        if not self._is_closing:
            self._is_closing = True
            asyncio.get_running_loop().call_soon(self._on_end)

    abort = close

    def is_closing(self) -> bool:
        return self._is_closing

    def get_write_buffer_size(self) -> int:
        return 0

    def pause_reading(self) -> None:
        self.is_paused = True

    def resume_reading(self) -> None:
        self.is_paused = False


class _NoThreads(ThreadPoolExecutor):
    """Does the work at once, so that a seed gives the same run each time."""

    def submit(self, work: Callable[..., Any], /, *arguments: Any, **_: Any) -> Future[Any]:
        future = Future[Any]()
        try:
            future.set_result(work(*arguments))
        except Exception as error:
            future.set_exception(error)
        return future


def on_a_loop(check: Callable[[bytes], Awaitable[bool]]) -> Callable[[bytes], bool]:
    """A task that outlives its input is a finding."""
    loop = uvloop.new_event_loop()
    loop.set_default_executor(_NoThreads())

    async def check_to_the_end(data: bytes) -> bool:
        try:
            is_accepted = await check(data)
            await until(lambda: len(asyncio.all_tasks()) == 1)
            return is_accepted
        finally:
            for task in asyncio.all_tasks() - {asyncio.current_task()}:
                task.cancel()

    return lambda data: loop.run_until_complete(check_to_the_end(data))


async def until(condition: Callable[[], object]) -> None:
    """Nothing here waits for time or a socket, so what is not done in some turns never will be."""
    for _ in range(_MOST_TURNS):
        if condition():
            return
        await asyncio.sleep(0)
    raise AssertionError("it is stuck")
