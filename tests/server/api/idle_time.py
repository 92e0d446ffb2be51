"""Runs connections on a clock that stands still while anything is being done.

A time limit of 50 ms then passes only when both ends wait, never because the machine has stalled.
"""

import asyncio
import selectors
from types import SimpleNamespace

import pytest

_READ_THE_CLOCK = ("patience", "http.connection", "grpc.connection", "grpc.outbox", "grpc.watch")


class _Selector(selectors.DefaultSelector):
    idle_s = 0.0

    def select(self, timeout=None):
        if not (events := super().select(timeout)):
            self.idle_s += timeout or 0
        return events


class _Loop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._clock = _Selector()
        super().__init__(self._clock)

    def time(self):
        return self._clock.idle_s


def run_in_idle_time(scenario):
    with asyncio.Runner(loop_factory=_Loop) as runner, pytest.MonkeyPatch.context() as patch:
        clock = SimpleNamespace(monotonic=runner.get_loop().time)
        for module in _READ_THE_CLOCK:
            patch.setattr(f"headrace.api.{module}.time", clock)
        runner.run(scenario)
