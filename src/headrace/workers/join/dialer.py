"""A worker's line to one server, which it keeps dialling, and the calls that come over it."""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from typing import Protocol

import grpc
import msgspec

from headrace.workers.join.handshake import greet_server
from headrace.workers.join.link import HEARTBEAT_S, SILENT_BEATS, Link, LinkError
from headrace.workers.join.messages import Condition, Kind, Offer, Verdict
from headrace.workers.join.settings import Address, JoinSettings
from headrace_engines.contract import GENERATE_METHOD

log = logging.getLogger(__name__)

_FIRST_DELAY_S = 0.1
_LONGEST_DELAY_S = 2.0


class LocalEngine(Protocol):
    offer: Offer
    condition: Condition
    channel: grpc.aio.Channel | None

    def kill(self, pid: int, cause: str) -> None: ...


class Dialer:
    def __init__(
        self,
        address: Address,
        settings: JoinSettings,
        engine: LocalEngine,
        on_calls_changed: Callable[[], None],
    ) -> None:
        self.last_news = ""
        self.has_connected = False
        self._address = address
        self._secret, self._tls = settings.secret, settings.tls.as_client()
        self._engine = engine
        self._on_calls_changed = on_calls_changed
        self._link: Link | None = None
        self._calls: dict[int, tuple[asyncio.Queue[bytes], asyncio.Task[None]]] = {}
        self._is_dismissed = False

    @property
    def is_in_use(self) -> bool:
        return bool(self._calls)

    async def run(self) -> None:
        """Returns only if the server dismisses the worker."""
        delay_s = _FIRST_DELAY_S
        while True:
            try:
                await self._talk()
            except LinkError as error:
                if self._is_dismissed:
                    log.info("the server at %s has removed this worker", self._address)
                    return
                verb = "lost" if self._link else "cannot join"
                self._note(logging.WARNING, f"{verb} {self._address}: {error}")
                delay_s = _FIRST_DELAY_S if self._link else min(2 * delay_s, _LONGEST_DELAY_S)
            finally:
                self._link = None
                self.close_calls()
            await asyncio.sleep(delay_s)

    def tell_condition(self) -> None:
        if self._link:
            self._link.tell(Kind.CONDITION, self._engine.condition)

    def close_calls(self) -> None:
        for call in list(self._calls):
            self._close(call)

    async def _talk(self) -> None:
        try:
            async with asyncio.timeout(SILENT_BEATS * HEARTBEAT_S):
                reader, writer = await asyncio.open_connection(*self._address)
        except (OSError, UnicodeError) as error:
            raise LinkError(str(error) or "it does not answer") from None
        with contextlib.closing(writer):
            link = await greet_server(reader, writer, self._secret, self._tls, self._address.host)
            self._link, self.has_connected = link, True
            link.tell(Kind.OFFER, self._engine.offer)
            self.tell_condition()
            await link.run(self._on_frame)

    def _on_frame(self, kind: int, call: int, payload: bytes) -> None:
        if kind == Kind.COMMANDS and call in self._calls:
            self._calls[call][0].put_nowait(payload)
        elif kind == Kind.OPEN and self._engine.channel:
            # The server's queue bounds what it sends, so this one needs no bound of its own.
            commands: asyncio.Queue[bytes] = asyncio.Queue()
            relay = self._relay(self._engine.channel, call, commands)
            self._calls[call] = commands, asyncio.create_task(relay)
            self._on_calls_changed()
        elif kind == Kind.CLOSE and call in self._calls:
            self._close(call)
        elif kind == Kind.RESTART:
            self._engine.kill(int(payload), f"the server at {self._address} sees no progress")
        elif kind == Kind.VERDICT:
            if refusal := msgspec.msgpack.decode(payload, type=Verdict).refusal:
                self._note(logging.ERROR, f"refused by {self._address}: {refusal}")
            else:
                self._note(logging.INFO, f"joined {self._address}")
        elif kind == Kind.DISMISS:
            self._is_dismissed = True
            raise LinkError("it has dismissed the worker")

    async def _relay(
        self, channel: grpc.aio.Channel, number: int, commands: asyncio.Queue[bytes]
    ) -> None:
        """The messages pass as bytes, unread."""
        link, pid = self._link, self._engine.condition.pid
        assert link is not None
        call: grpc.aio.StreamStreamCall[bytes, bytes] = channel.stream_stream(GENERATE_METHOD)()

        async def write() -> None:
            with contextlib.suppress(grpc.RpcError, asyncio.InvalidStateError):
                while True:
                    await call.write(await commands.get())

        writing = asyncio.create_task(write())
        try:
            with contextlib.suppress(grpc.RpcError):
                while isinstance(step := await call.read(), bytes):
                    link.send(Kind.STEP, number, step)
            self._engine.kill(pid, "the engine ended a call")
        finally:
            writing.cancel()
            call.cancel()

    def _close(self, call: int) -> None:
        self._calls.pop(call)[1].cancel()
        self._on_calls_changed()

    def _note(self, level: int, news: str) -> None:
        if news != self.last_news:
            self.last_news = news
            log.log(level, "%s", news)
