"""A joined worker: it keeps one engine running, and lends it to its servers."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import grpc
from msgspec.structs import replace

from headrace.core.errors import OperatorError
from headrace.workers.connection import LocalConnection
from headrace.workers.join.dialer import Dialer
from headrace.workers.join.messages import Condition, Offer
from headrace.workers.join.settings import Address, JoinSettings
from headrace.workers.keeper import Keeper

log = logging.getLogger(__name__)


class Agent:
    def __init__(
        self, offer: Offer, keeper: Keeper, servers: Sequence[Address], settings: JoinSettings
    ) -> None:
        self.offer = offer
        self.condition = Condition()
        self.channel: grpc.aio.Channel | None = None
        self.on_use: Callable[[bool], None] = lambda _: None
        """Told whether any server has the worker in service, whenever that may have changed."""
        self._keeper = keeper
        self._unused = asyncio.Event()
        self._unused.set()
        self._dialers = [Dialer(each, settings, self, self._note_use) for each in servers]

    async def run(self, connect_within_s: float | None = None) -> None:
        """Until every server has dismissed it. Raises OperatorError if it cannot begin."""
        # Dialling begins at once, so that a refusal does not wait for the weights.
        dialling = asyncio.gather(*(each.run() for each in self._dialers))
        keeping = asyncio.create_task(self._keeper.keep(self))
        try:
            both: list[asyncio.Future[Any]] = [dialling, keeping]
            wait = partial(asyncio.wait, both, return_when=asyncio.FIRST_COMPLETED)
            done, _ = await wait(timeout=connect_within_s)
            if not (done or any(each.has_connected for each in self._dialers)):
                raise OperatorError(self._dialers[0].last_news)
            done, _ = await wait()
            done.pop().result()
        finally:
            dialling.cancel()
            keeping.cancel()
            await asyncio.gather(dialling, keeping, return_exceptions=True)

    async def drain(self, timeout_s: float) -> None:
        """A server closes its call when it has no stream left here."""
        self._change(replace(self.condition, state="leaving"))
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                await self._unused.wait()

    def kill(self, pid: int, cause: str) -> None:
        if self.channel and pid == self.condition.pid:
            if self._keeper.process.is_running:
                log.warning("ending the engine: %s", cause)
            self._keeper.process.kill()

    async def serve(self, connection: LocalConnection) -> bool:
        process, description = self._keeper.process, connection.description
        log.info("%s is ready: %s", self.offer.model, description.compute_path)
        self.channel = connection.channel
        self._change(Condition(process.pid, description.SerializeToString()))
        try:
            await process.wait_until_ended()
        finally:
            self.channel = None
            for dialer in self._dialers:
                dialer.close_calls()
            self._change(Condition())
        return False

    def note_start_failed(self) -> None:
        if self._keeper.is_failing:
            self._change(Condition(state="failing"))

    def note_restart(self) -> None:
        """The servers count these."""

    def _note_use(self) -> None:
        is_in_use = any(each.is_in_use for each in self._dialers)
        (self._unused.clear if is_in_use else self._unused.set)()
        self.on_use(is_in_use)

    def _change(self, condition: Condition) -> None:
        is_leaving = self.condition.state == "leaving"
        self.condition = replace(condition, state="leaving") if is_leaving else condition
        for dialer in self._dialers:
            dialer.tell_condition()
