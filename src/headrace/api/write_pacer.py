"""Keeps streams' writes to about a third of the event loop's time.

A write costs many times what a token does. If each engine step had thousands of streams write
one token each, the loop would fall ever further behind the steps, and accept few connections.
So streams write in rounds, and a long round is followed by a rest twice as long. Tokens gather
meanwhile, and each stream sends its own in one event. A server that has time to spare loses
nothing: the rest is over before the next step comes.
"""

import asyncio
import time
from collections.abc import Callable
from functools import partial

EVENT_STREAM_HEADERS = (
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    # nginx would otherwise collect the events.
    (b"x-accel-buffering", b"no"),
)

_LONG_ROUND_S = 0.005
_REST_PER_ROUND = 2


class WritePacer:
    def __init__(self, cpu_clock: Callable[[], float] = time.thread_time) -> None:
        # Not the time of day: a loop that only lost its core to an engine is not overloaded.
        self._cpu_clock = cpu_clock
        self._turns: list[Callable[[], None]] = []
        self._is_idle = True

    def ask(self, turn: Callable[[], None]) -> None:
        """Calls it in the next round. It must not raise."""
        self._turns.append(turn)
        if self._is_idle:
            self._is_idle = False
            asyncio.get_running_loop().call_soon(self._run_round)

    def turn(self) -> asyncio.Future[None]:
        """For a stream that is written by a task, once it has something to write."""
        future = asyncio.get_running_loop().create_future()
        self.ask(partial(_grant, future))
        return future

    def _run_round(self) -> None:
        turns, self._turns = self._turns, []
        if not turns:
            self._is_idle = True
            return
        began = self._cpu_clock()
        for turn in turns:
            turn()
        # By then the loop has made the system calls, and run the tasks that were given a turn.
        asyncio.get_running_loop().call_soon(self._end_round, began)

    def _end_round(self, began: float) -> None:
        if (spent_s := self._cpu_clock() - began) > _LONG_ROUND_S:
            asyncio.get_running_loop().call_later(_REST_PER_ROUND * spent_s, self._run_round)
        else:
            self._run_round()


def _grant(turn: asyncio.Future[None]) -> None:
    if not turn.done():
        turn.set_result(None)


# One for all streams, as they share the process's one event loop.
PACER = WritePacer()
