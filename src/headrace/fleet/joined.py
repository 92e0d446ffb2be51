"""A replica whose worker has joined from elsewhere. It outlasts a broken link."""

import asyncio
import logging
from collections.abc import Callable

from headrace.fleet.replica import Replica, State, Surroundings, Whereabouts
from headrace.workers.join.member import Member
from headrace_engines.contract.launch import Role

log = logging.getLogger(__name__)

NO_WORKER = "The model has no worker: none has joined and loaded it, or all have left."


class JoinedReplica(Replica):
    def __init__(self, name: str, engine: str, role: Role, surroundings: Surroundings) -> None:
        super().__init__(name, engine, role, surroundings)
        self.member: Member | None = None
        self.on_gone: Callable[[], None] = lambda: None
        """Called when its worker has left, or has been lost for too long."""
        self._whereabouts = Whereabouts("")
        self._close_call: Callable[[], None] | None = None
        self._departure: asyncio.Task[None] | None = None

    @property
    def whereabouts(self) -> Whereabouts:
        return self._whereabouts

    def follow(self, member: Member) -> None:
        """Brings the scheduler into line with the member's condition."""
        condition, offer, last = member.condition, member.offer, self._whereabouts
        if member is not self.member:
            self._end_departure()
            log.info("%s has joined from %s", self._title, member.host)
        self.member = member
        if condition.description is None or condition.pid != last.pid:
            self._around.metrics.worker_restarts += self.worker is not None
            self._detach()
        self._whereabouts = Whereabouts(member.host, condition.pid, offer.cores, offer.gpus)
        if condition.state == "leaving":
            self.set_draining(True)
            self._departure = self._departure or asyncio.create_task(self._let_go())
        elif condition.state == "failing":
            self._give_up()
        elif condition.description is None:
            self._expect()
        elif self.worker is None:
            connection = member.new_connection()
            self._close_call = member.carry(connection, self._attach(connection))

    def lose(self) -> None:
        """Its streams move, or wait a while for it to come back."""
        has_left = self._is_leaving and not (self.worker and self.worker.streams)
        is_missed = self._first_start.done() and not has_left
        self.member = None
        self._detach()
        self._end_departure()
        patience_s = self._around.stall_timeout_s if is_missed else 0
        self._departure = asyncio.create_task(self._forget(patience_s))

    def dismiss(self) -> None:
        """After `stop`."""
        if self.member is not None:
            self.member.dismiss()
        self.on_gone()

    def set_draining(self, draining: bool) -> None:
        super().set_draining(draining or self._is_leaving)

    async def stop(self) -> None:
        self._end_departure()
        self._detach()
        self._give_up(NO_WORKER)
        await super().stop()

    @property
    def _is_leaving(self) -> bool:
        return self.member is not None and self.member.condition.state == "leaving"

    @property
    def _state_without_worker(self) -> State:
        if self.member is None:
            return "lost"
        if self._is_leaving:
            return "drained"
        return "failing" if self.member.condition.state == "failing" else "starting"

    def _kill_engine(self) -> None:
        if self.member is not None:
            self.member.restart_engine()

    def _detach(self) -> None:
        if self._close_call is not None:
            self._close_call()
            self._close_call = None
        super()._detach()

    async def _let_go(self) -> None:
        await self.wait_until_drained()
        log.info("%s is leaving", self._title)
        self._detach()

    async def _forget(self, patience_s: float) -> None:
        await asyncio.sleep(patience_s)
        self._give_up(NO_WORKER)
        self.on_gone()

    def _end_departure(self) -> None:
        if self._departure is not None:
            self._departure.cancel()
            self._departure = None
