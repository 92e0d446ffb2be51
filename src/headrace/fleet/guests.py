"""Which of the workers that have joined the server serve one version of a model."""

import asyncio
import time
from collections.abc import Callable
from functools import partial

from headrace.core.errors import OperatorError
from headrace.fleet.joined import JoinedReplica
from headrace.fleet.replicas import Replicas
from headrace.workers.join.member import Member
from headrace.workers.join.messages import Identity

_LOOK_S = 0.05


def mismatch(ours: Identity, theirs: Identity) -> str | None:
    if ours.tokenizer != theirs.tokenizer:
        return "it has another tokenizer than the server"
    if ours.config != theirs.config:
        return "it has another config.json than the server"
    if ours.weights is not None and ours.weights != theirs.weights:
        return f"it has other weights: their fingerprint is {theirs.weights}, not {ours.weights}"
    if ours.weights is None and theirs.revision and ours.revision not in (None, theirs.revision):
        return f"it has other weights: their revision is {theirs.revision}, not {ours.revision}"
    return None


class Guests:
    def __init__(
        self, replicas: Replicas, identity: Identity, on_vacancy: Callable[[], None]
    ) -> None:
        self.model = replicas.surroundings.model
        self.reserved: dict[str, tuple[JoinedReplica, Callable[[str], None]]] = {}
        """For workers that the server has placed, by id: each with what to tell a refusal."""
        self._replicas = replicas
        self.identity = identity
        self._on_vacancy = on_vacancy
        self._seats: dict[str, JoinedReplica] = {}
        self._first_comer: Identity | None = None

    def consider(self, member: Member) -> str | None:
        offer = member.offer
        placed, tell = self.reserved.get(offer.worker_id, (None, None))
        if member.is_dismissed or (offer.is_placed and placed is None):
            return "it was started for a version that does not serve"
        refusal = mismatch(self.identity, offer.identity)
        # A server without the weights can still see that all its workers have the same.
        if refusal := refusal or mismatch(self._first_comer or offer.identity, offer.identity):
            if tell is not None:
                tell(refusal)
            return refusal
        if self._first_comer is None and offer.identity.weights is not None:
            self._first_comer = offer.identity
        (placed or self._seats.get(offer.worker_id) or self._seat(member)).follow(member)
        return None

    def lose(self, member: Member) -> None:
        for replica in self._replicas.everyone:
            if isinstance(replica, JoinedReplica) and replica.member is member:
                replica.lose()

    async def wait_for_one(self) -> None:
        """Waits for as long as one is loading, and otherwise for the stall timeout."""
        around = self._replicas.surroundings
        deadline = time.monotonic() + around.stall_timeout_s
        while not around.scheduler.is_ready:
            if time.monotonic() > deadline and not any(s.will_answer for s in self._seats.values()):
                raise OperatorError(
                    "no worker with its files has joined: start one, and load again"
                )
            await asyncio.sleep(_LOOK_S)

    def _seat(self, member: Member) -> JoinedReplica:
        offer, replicas = member.offer, self._replicas
        name = replicas.new_name(offer.engine, offer.role)
        seat = JoinedReplica(name, offer.engine, offer.role, replicas.surroundings)
        seat.on_gone = partial(self._vacate, offer.worker_id)
        replicas.guests[name] = self._seats[offer.worker_id] = seat
        return seat

    def _vacate(self, worker_id: str) -> None:
        if seat := self._seats.pop(worker_id, None):
            del self._replicas.guests[seat.name]
        if not (self._seats or self.reserved):
            self._first_comer = None
            self._on_vacancy()
