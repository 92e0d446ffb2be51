"""Writes a choice's events as its tokens come, without waking the request's task.

A task's way from the loop to the socket is a dozen frames deep, and with thousands of streams none
of them is in the processor's cache. So the task is given only the deltas that need it.
"""

import asyncio
from collections.abc import Callable
from functools import partial

from headrace.api.outlet import Outlet
from headrace.api.write_pacer import PACER
from headrace.core.generation import Delta, LiveChoice

Take = Callable[[Delta], bytes]
"""Takes a choice's deltas in order, and gives the events for each: none, if nothing is streamed."""


class Relay:
    __slots__ = ("_choice", "_for_task", "_on_news", "_outlet", "_take")
    _for_task: asyncio.Future[Delta]
    _on_news: Callable[[], object]

    def __init__(self, choice: LiveChoice, take: Take, outlet: Outlet | None) -> None:
        """An answer that is sent whole has no outlet, and so no writes to be paced."""
        self._choice, self._take, self._outlet = choice, take, outlet

    async def run(self) -> Delta:
        """Until the last delta, or one that the outlet has no room for, which it gives untaken."""
        loop = asyncio.get_running_loop()
        self._for_task = loop.create_future()
        self._on_news = partial(PACER.ask if self._outlet else loop.call_soon, self._turn)
        try:
            self._choice.watch(self._on_news)
            return await self._for_task
        finally:
            del self._on_news  # a cycle

    def _turn(self) -> None:
        if self._for_task.cancelled():
            return
        try:
            delta, outlet = self._choice.read_now(), self._outlet
            if delta.finish_reason is None and (outlet is None or outlet.has_room()):
                if (events := self._take(delta)) and outlet:
                    outlet.put(events)
                self._choice.watch(self._on_news)
            else:
                self._for_task.set_result(delta)
        except Exception as error:
            self._for_task.set_exception(error)
