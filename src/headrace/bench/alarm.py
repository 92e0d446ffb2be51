"""Sleeps to the microsecond. An event loop's timers count milliseconds, and in an open loop their
error would pass for the server's latency."""

import asyncio
import ctypes
import os
import time
from typing import Self

_ABSOLUTE = 1
_libc = ctypes.CDLL(None, use_errno=True)


class Alarm:
    """For one sleeper. Python has `os.timerfd_create` only from 3.13."""

    def __enter__(self) -> Self:
        self._timer = _libc.timerfd_create(time.CLOCK_MONOTONIC, os.O_CLOEXEC | os.O_NONBLOCK)
        if self._timer < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        self._rung = asyncio.Event()
        asyncio.get_running_loop().add_reader(self._timer, self._ring)
        return self

    def __exit__(self, *_: object) -> None:
        asyncio.get_running_loop().remove_reader(self._timer)
        os.close(self._timer)

    async def sleep_until(self, moment: float) -> None:
        if moment <= time.perf_counter():
            return
        self._rung.clear()
        once_at = (ctypes.c_long * 4)(0, 0, *divmod(int(moment * 1e9), 10**9))
        _libc.timerfd_settime(self._timer, _ABSOLUTE, once_at, None)
        await self._rung.wait()

    def _ring(self) -> None:
        os.read(self._timer, 8)
        self._rung.set()
