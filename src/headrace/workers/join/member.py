"""A worker that has joined, as its server sees it."""

import asyncio
import itertools
from collections.abc import Callable

import msgspec

from headrace.workers.connection import WorkerConnection
from headrace.workers.join.link import Link
from headrace.workers.join.messages import Condition, Kind, Offer, Verdict
from headrace_engines.contract.engine_pb2 import Description, Step


class Member:
    """It lasts as long as its link. Each model version that it serves has a call of its own."""

    def __init__(self, link: Link, offer: Offer, host: str) -> None:
        self.offer = offer
        self.host = host
        self.condition = Condition()
        self.verdict: Verdict | None = None
        self.is_dismissed = False
        self._link = link
        self._description = Description()
        self._call_numbers = itertools.count(1)
        self._calls: dict[int, Callable[[Step], None]] = {}

    async def run(self, on_condition: Callable[[], None]) -> None:
        """Raises LinkError when the link is over."""

        def on_frame(kind: int, call: int, payload: bytes) -> None:
            if kind == Kind.STEP:
                if on_step := self._calls.get(call):
                    on_step(Step.FromString(payload))
            elif kind == Kind.CONDITION:
                condition = msgspec.msgpack.decode(payload, type=Condition)
                # Here, where a bad one ends only this link, and not when a model is loaded.
                self._description = Description.FromString(condition.description or b"")
                self.condition = condition
                on_condition()

        await self._link.run(on_frame)

    def new_connection(self) -> WorkerConnection:
        return WorkerConnection(self._description)

    def carry(
        self, connection: WorkerConnection, on_step: Callable[[Step], None]
    ) -> Callable[[], None]:
        """Opens a call, and gives the way to close it. No step comes after that."""
        call = next(self._call_numbers)

        async def write() -> None:
            async for commands in connection.batches():
                self._link.send(Kind.COMMANDS, call, commands.SerializeToString())

        def close() -> None:
            writing.cancel()
            del self._calls[call]
            self._link.send(Kind.CLOSE, call)

        self._calls[call] = on_step
        self._link.send(Kind.OPEN, call)
        writing = asyncio.create_task(write())
        return close

    def tell_verdict(self, verdict: Verdict) -> None:
        self.verdict = verdict
        self._link.tell(Kind.VERDICT, verdict)

    def restart_engine(self) -> None:
        self._link.send(Kind.RESTART, 0, str(self.condition.pid).encode())

    def dismiss(self) -> None:
        """It leaves, and does not come back."""
        self.is_dismissed = True
        self._link.send(Kind.DISMISS)
