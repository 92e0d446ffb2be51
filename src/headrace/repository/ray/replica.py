"""A model's replicas on a Ray cluster."""

import logging
import secrets
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from msgspec.structs import replace as replace_fields

from headrace.core.errors import OperatorError
from headrace.fleet.guests import Guests
from headrace.fleet.joined import JoinedReplica
from headrace.fleet.replica import State, Surroundings
from headrace.fleet.replicas import Slot
from headrace.repository.ray.bundles import bundle_of, refuse_misfit
from headrace.repository.ray.cluster import RayCluster
from headrace.repository.ray.messages import Order
from headrace.repository.source import HubModel, ModelSource

log = logging.getLogger(__name__)


class RayReplica(JoinedReplica):
    def __init__(
        self,
        cluster: RayCluster,
        guests: Guests,
        order: Order,
        around: Surroundings,
        name: str,
        _alone: bool,
    ) -> None:
        super().__init__(name, order.engine, order.role, around)
        self._cluster, self._guests, self._worker_id = cluster, guests, secrets.token_hex(16)
        self._expect()
        guests.reserved[self._worker_id] = self, lambda why: self._note(f"it is refused: {why}")
        cluster.place(replace_fields(order, worker_id=self._worker_id), self._note)

    async def stop(self) -> None:
        self._guests.reserved.pop(self._worker_id, None)
        if self.member is not None:
            self.member.is_dismissed = True
        self._cluster.cancel(self._worker_id)
        await super().stop()

    @property
    def _state_without_worker(self) -> State:
        return super()._state_without_worker if self._first_start.done() else "starting"

    def _note(self, trouble: str) -> None:
        if self._first_start.done():
            log.error("%s: %s", self._title, trouble)
        self._end_first_start(OperatorError(f"worker {self.name}: {trouble}"))


async def ray_slots(
    cluster: RayCluster,
    source: ModelSource,
    guests: Guests,
    around: Surroundings,
    interpreters: Mapping[str, str],
) -> list[Slot]:
    """In the order of the groups, as many as each may ever fill. Raises OperatorError."""
    nodes = await cluster.nodes()
    most = [group.max_replicas or group.count for group in source.groups]
    location = source.location
    if isinstance(location, HubModel):
        # A branch may move before a node downloads it.
        location = HubModel(location.name, guests.identity.revision or location.revision)
    slots, needed = [], []
    for group, at_most in zip(source.groups, most, strict=True):
        order = Order(
            "",
            bundle_of(group, nodes, sum(most)),
            around.stall_timeout_s,
            source.name,
            _portable(location),
            None if source.tokenizer is None else _portable(source.tokenizer),
            group.engine,
            dict(group.options),
            group.interpreter or interpreters.get(group.engine),
            group.role,
            group.load_timeout_s,
        )
        make = partial(RayReplica, cluster, guests, order, around)
        slots += [Slot(group.engine, group.role, make)] * at_most
        needed += [order.bundle] * group.count
    refuse_misfit(needed, nodes)
    return slots


def _portable(location: Path | HubModel) -> str | HubModel:
    return str(location) if isinstance(location, Path) else location
