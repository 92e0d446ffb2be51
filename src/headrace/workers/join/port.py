"""The server's join port: it lets workers in, and offers each to the versions of its model."""

import asyncio
import contextlib
import logging
import socket
from collections.abc import AsyncIterator, Iterator
from typing import Protocol

import msgspec

from headrace.core.errors import quoted
from headrace.workers.join.handshake import greet_worker
from headrace.workers.join.link import HEARTBEAT_S, SILENT_BEATS, UNREADABLE, LinkError
from headrace.workers.join.member import Member
from headrace.workers.join.messages import Kind, Offer, Verdict
from headrace.workers.join.settings import Address, JoinSettings

log = logging.getLogger(__name__)

_MAX_GREETINGS = 256
_COMPLAINTS_REMEMBERED = 256


class Seating(Protocol):
    """One version of a model."""

    model: str

    def consider(self, member: Member) -> str | None:
        """Takes it or follows its new condition, or else says why not."""

    def lose(self, member: Member) -> None: ...


class JoinPort:
    def __init__(self, listener: socket.socket, settings: JoinSettings) -> None:
        self.settings = settings
        self.address = Address(*listener.getsockname()[:2])
        self._listener = listener
        self._tls = settings.tls.as_server()
        self._seatings: list[Seating] = []
        self._members: dict[str, Member] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._complaints: dict[str, str] = {}
        self._is_loaded = False

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        server = await asyncio.start_server(self._accept, sock=self._listener)
        log.info("workers can join on %s", self.address)
        try:
            yield
        finally:
            server.close()
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)

    @contextlib.contextmanager
    def seating(self, seating: Seating) -> Iterator[None]:
        self._seatings.append(seating)
        try:
            self.reconsider()
            yield
        finally:
            self._seatings.remove(seating)
            asyncio.get_running_loop().call_soon(self.reconsider)

    def note_loaded(self, is_loaded: bool) -> None:
        """While the server starts or stops, a model that is missing is no fault of a worker's."""
        self._is_loaded = is_loaded
        self.reconsider()

    def reconsider(self) -> None:
        for member in self._members.values():
            self._offer(member)

    def _offer(self, member: Member) -> None:
        model = member.offer.model
        refusals = [each.consider(member) for each in self._seatings if each.model == model]
        if member.is_dismissed or member.offer.is_placed or not (refusals or self._is_loaded):
            return
        if None in refusals:
            verdict = Verdict()
        elif refusals:
            verdict = Verdict(refusals[-1])
        else:
            known = ", ".join(sorted({repr(each.model) for each in self._seatings})) or "none"
            verdict = Verdict(f"the server has no LLM {quoted(model)}; it has {known}")
        if verdict != member.verdict:
            member.tell_verdict(verdict)
            if verdict.refusal:
                log.warning("a worker on %s is refused: %s", member.host, verdict.refusal)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(self._tasks) - len(self._members) >= _MAX_GREETINGS:
            writer.close()
            return
        task = asyncio.create_task(self._attend(reader, writer))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _attend(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        host = (writer.get_extra_info("peername") or ("an unknown host",))[0]
        with contextlib.closing(writer):
            try:
                member = await self._admit(reader, writer, host)
            except LinkError as error:
                self._complain(host, str(error))
                return
            # A worker that comes back waits for its old link to be found dead, and tries again.
            if self._members.setdefault(member.offer.worker_id, member) is member:
                await self._follow(member)

    async def _admit(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, host: str
    ) -> Member:
        link = await greet_worker(reader, writer, self.settings.secret, self._tls)
        try:
            async with asyncio.timeout(SILENT_BEATS * HEARTBEAT_S):
                kind, _, payload = await link.receive()
            if kind == Kind.OFFER:
                return Member(link, msgspec.msgpack.decode(payload, type=Offer), host)
        except (TimeoutError, *UNREADABLE):
            pass
        raise LinkError("it did not say what it serves")

    async def _follow(self, member: Member) -> None:
        try:
            await member.run(lambda: self._offer(member))
        except LinkError as error:
            if not (member.is_dismissed or member.condition.state == "leaving"):
                log.warning("the worker on %s is lost: %s", member.host, error)
        except Exception:
            log.exception("the worker on %s cannot be followed", member.host)
        finally:
            del self._members[member.offer.worker_id]
            for seating in self._seatings:
                seating.lose(member)

    def _complain(self, host: str, cause: str) -> None:
        """Once, though it keeps trying."""
        if self._complaints.get(host) != cause:
            if len(self._complaints) >= _COMPLAINTS_REMEMBERED:
                self._complaints.clear()
            self._complaints[host] = cause
            log.warning("a worker on %s is refused: %s", host, cause)
