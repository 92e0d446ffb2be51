"""A model's set of workers, which can change while it serves."""

import asyncio
import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from headrace.core.errors import (
    ConflictError,
    InternalError,
    InvalidRequestError,
    OperatorError,
    UnknownWorkerError,
    quoted,
)
from headrace.fleet.joined import JoinedReplica
from headrace.fleet.replica import Replica, Surroundings
from headrace.fleet.supervisor import Supervisor
from headrace.workers.process import WorkerPlan
from headrace_engines.contract.launch import Role


def worker_kind(engine: str, role: Role) -> str:
    """A worker's name is this and a number."""
    return f"{engine}-prefill" if role == "prefill" else engine


@dataclass(frozen=True, eq=False)
class Slot:
    """Room for a worker of the server's own."""

    engine: str
    role: Role
    launch: Callable[[str, bool], Replica]
    """From its name, and whether the others have already taken their memory."""

    can_scale: bool = False
    is_spare: bool = False
    """It is filled only under load."""

    @classmethod
    def here(cls, plan: WorkerPlan, around: Surroundings) -> Self:
        return cls(
            plan.engine,
            plan.role,
            lambda name, alone: Supervisor(name, replace(plan, alone=alone), around),
        )


class Replicas:
    """Leaving ends all streams, and the server's own workers."""

    def __init__(self, surroundings: Surroundings) -> None:
        self.surroundings = surroundings
        self.own: dict[Replica, Slot] = {}
        self.guests: dict[str, JoinedReplica] = {}
        """Those that came by themselves, by name."""
        self.slots: Sequence[Slot] = ()
        self._numbers: dict[str, itertools.count[int]] = defaultdict(itertools.count)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.surroundings.scheduler.shut_down("The server is shutting down.")
        await asyncio.gather(*map(self._stop, self.everyone))

    @property
    def everyone(self) -> list[Replica]:
        return [*self.own, *self.guests.values()]

    @property
    def pids(self) -> list[int]:
        return [each.whereabouts.pid for each in self.own]

    @property
    def missing(self) -> int:
        return max(sum(not slot.is_spare for slot in self.slots) - len(self.own), 0)

    def launch(self, slots: Sequence[Slot], *, only_first: bool = False) -> None:
        """Does not wait. With `only_first`, the other slots wait for `add`."""
        self.slots = slots
        for slot in slots[:1] if only_first else slots:
            if not slot.is_spare:
                self._launch(slot, alone=only_first)

    def new_name(self, engine: str, role: Role) -> str:
        kind = worker_kind(engine, role)
        return f"{kind}-{next(self._numbers[kind])}"

    async def wait_until_ready(self) -> None:
        """Raises the reason of the first worker that cannot start."""
        await asyncio.gather(*(each.wait_until_ready() for each in self.own))

    async def add(self, engine: str | None = None, role: str | None = None) -> Replica:
        slots = [
            slot
            for slot in self.slots
            if engine in (None, slot.engine) and role in (None, slot.role)
        ]
        if not slots:
            kind = "".join(f"{quoted(each)} " for each in (engine, role) if each)
            raise InvalidRequestError(f"The model has no {kind}workers of its own.", "engine")
        return await self.fill(slots)

    async def fill(self, slots: Sequence[Slot]) -> Replica:
        """Starts a worker in the one of these that the fewest now share."""
        taken = list(self.own.values())
        try:
            slot = min(slots, key=lambda each: (taken.count(each), each.is_spare))
            replica = self._launch(slot, alone=True)
            try:
                await replica.wait_until_ready()
            except OperatorError:
                await self._stop(replica)
                raise
        except OperatorError as error:
            raise InternalError("The new worker cannot start.", str(error)) from None
        return replica

    def set_draining(self, name: str, draining: bool) -> Replica:
        named = {each.name: each for each in self.everyone}
        if (replica := named.pop(name, None)) is None:
            known = ", ".join(named) or "none"
            raise UnknownWorkerError(f"There is no worker {quoted(name)}. The model has {known}.")
        is_needed = replica.role != "prefill" and replica.state != "lost"
        if draining and is_needed and not any(other.will_answer for other in named.values()):
            raise ConflictError(
                f"{name} is the last worker that takes requests: add another first."
            )
        replica.set_draining(draining)
        return replica

    async def remove(self, name: str) -> None:
        """Lets the worker finish its streams first."""
        replica = self.set_draining(name, True)
        await replica.wait_until_drained()
        if not replica.is_draining:
            raise ConflictError(f"{name} was put back into service while it drained.")
        guest = self.guests.get(name)
        await self._stop(replica)
        if guest is not None:
            guest.dismiss()

    async def remove_one(self) -> None:
        """Of its own. The last to stay is one that answers."""
        await self.remove(min(self.own, key=lambda each: each.will_answer).name)

    def _launch(self, slot: Slot, *, alone: bool) -> Replica:
        replica = slot.launch(self.new_name(slot.engine, slot.role), alone)
        self.own[replica] = slot
        return replica

    async def _stop(self, replica: Replica) -> None:
        self.own.pop(replica, None)
        await replica.stop()
