"""Remembers what this machine has given to the models that run, and places others beside them."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from headrace.core.errors import OperatorError
from headrace.repository.layout.tensors import TensorSource
from headrace.repository.placement.place import Placement
from headrace.repository.placement.planner import Model, Outcome, plan
from headrace.repository.source import ModelSource
from headrace.workers.devices import this_machine
from headrace.workers.hardware import Machine

Placeable = ModelSource | TensorSource

# Of the memory that a new version would get in the old one's place.
_ENOUGH_BESIDE = 0.9


@dataclass(eq=False)
class _Hold:
    source: Placeable
    placements: list[Placement]


class Allocator:
    def __init__(self, look: Callable[[], Machine] = this_machine) -> None:
        self.look = look
        self._holds: list[_Hold] = []
        self._reserved: dict[tuple[str, int], list[Placement]] = {}
        self._leaving: dict[str, _Hold] = {}

    @contextlib.contextmanager
    def reserving(self, sources: Sequence[Placeable]) -> Iterator[dict[str, OperatorError]]:
        """For models that start together, so that the first leaves the others their share.

        Gives the refusals, by name.
        """
        refusals = {}
        outcomes = plan(self.look(), list(map(Model.of, sources)), self._taken())
        for source, outcome in zip(sources, outcomes, strict=True):
            if isinstance(outcome, OperatorError):
                refusals[source.name] = outcome
            else:
                self._reserved[source.name, source.version] = outcome
        try:
            yield refusals
        finally:
            self._reserved.clear()

    @contextlib.contextmanager
    def holding(self, source: Placeable, *, one_replica: bool = False) -> Iterator[list[Placement]]:
        """Raises OperatorError."""
        outcome = self._reserved.pop((source.name, source.version), None) or self._plan(
            source, self._leaving.get(source.name), one_replica=one_replica
        )
        if isinstance(outcome, OperatorError):
            raise outcome
        self._holds.append(hold := _Hold(source, outcome))
        try:
            yield outcome
        finally:
            self._holds.remove(hold)

    @contextlib.contextmanager
    def handing_over(self, old: object) -> Iterator[None]:
        """Meanwhile a version of that source's name gets its GPUs, replica for replica."""
        leaving = {hold.source.name: hold for hold in self._holds if hold.source is old}
        self._leaving |= leaving
        try:
            yield
        finally:
            for name in leaving:
                del self._leaving[name]

    def gpus_hold_both(self, old: object, new: ModelSource) -> bool:
        """Not if the new version would be left with a cramped cache once the old one is gone."""
        hold = next((hold for hold in self._holds if hold.source is old), None)
        if hold is None or not any(p.gpus for p in hold.placements):
            return True
        beside, instead = self._plan(new, None), self._plan(new, hold)
        if isinstance(instead, OperatorError):
            return True  # so that it is refused with the old version untouched
        if isinstance(beside, OperatorError):
            return False
        return all(
            (one.utilization or 0) >= _ENOUGH_BESIDE * (other.utilization or 0)
            # Where the memory is not known, an engine is taken to fill its GPUs.
            and (one.utilization is not None or not one.gpus)
            for one, other in zip(beside, instead, strict=True)
        )

    def _plan(self, source: Placeable, gone: _Hold | None, *, one_replica: bool = True) -> Outcome:
        machine, model = self.look(), Model.of(source)
        if gone is not None:
            gpus = [
                dataclasses.replace(gpu, used_bytes=max(gpu.used_bytes - freed, 0))
                for at, gpu in enumerate(machine.gpus)
                for freed in [sum(each.bytes_on(machine, at) for each in gone.placements)]
            ]
            machine = dataclasses.replace(machine, gpus=tuple(gpus))
            model = dataclasses.replace(model, former_gpus=[each.gpus for each in gone.placements])
        return plan(machine, [model], self._taken(gone), one_replica=one_replica)[0]

    def _taken(self, but: _Hold | None = None) -> list[Placement]:
        held = [hold.placements for hold in self._holds if hold is not but]
        return [each for placements in (*held, *self._reserved.values()) for each in placements]
