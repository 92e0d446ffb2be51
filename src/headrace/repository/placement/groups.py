"""Chooses each worker's GPUs: where it fits, away from other LLMs, and linked to each other."""

import itertools
from collections.abc import Sequence

from headrace.repository.placement.memory import Space
from headrace.repository.placement.needs import Gpus, Need
from headrace.workers.hardware import Link, Machine


class NoRoomError(Exception):
    def __init__(self, need: Need, beside: Sequence[tuple[Need, Gpus]]) -> None:
        self.need = need
        self.beside = beside


def choose_gpus(
    machine: Machine, spaces: Sequence[Space], needs: Sequence[Need], retreats: int
) -> list[Gpus]:
    """It takes back up to `retreats` choices to fit all in.

    Raises NoRoomError, for the first that the best choices leave out.
    """
    # Those with no choice go first, then the hardest to place.
    order = sorted(
        (at for at, need in enumerate(needs) if need.gpus != ()),
        key=lambda at: (needs[at].gpus is None, -needs[at].ranks, -needs[at].footprint.least_bytes),
    )
    seated: list[tuple[Need, Gpus]] = []
    untried: list[list[Gpus]] = []
    failures: list[NoRoomError] = []
    while len(seated) < len(order):
        need = needs[order[len(seated)]]
        if len(untried) == len(seated):
            untried.append(_Seating(machine, spaces, seated).choices(need))
        if untried[-1]:
            seated.append((need, untried[-1].pop(0)))
            continue
        failures.append(NoRoomError(need, list(seated)))
        if (
            len(failures) > retreats
            or not seated
            or not _Seating(machine, spaces, ()).choices(need)
        ):
            raise failures[0]
        untried.pop()
        seated.pop()
    chosen = {at: gpus for at, (_, gpus) in zip(order, seated, strict=True)}
    return [chosen.get(at, ()) for at in range(len(needs))]


class _Seating:
    def __init__(
        self, machine: Machine, spaces: Sequence[Space], seated: Sequence[tuple[Need, Gpus]]
    ) -> None:
        self._machine = machine
        self._spaces = spaces
        self._on = [[need for need, gpus in seated if at in gpus] for at in range(len(spaces))]
        self._tenants = [
            len(space.tenants) + sum(need.group is not None for need in on)
            for space, on in zip(spaces, self._on, strict=True)
        ]

    def choices(self, need: Need) -> list[Gpus]:
        """The best first."""
        fitting = [
            at
            for at, space in enumerate(self._spaces)
            if space.holds([each.footprint for each in (*self._on[at], need)])
        ]
        if need.gpus is not None:
            return [need.gpus] if set(need.gpus) <= set(fitting) else []
        open_ = [
            at
            for at in fitting
            if not (need.ranks > 1 and self._machine.gpus[at].is_mig)
            and all(each.model != need.model for each in self._on[at])
        ]
        if len(open_) < need.ranks:
            return []
        groups = {self._grown(seed, open_, need) for seed in open_}
        if len(need.former_gpus) == need.ranks and set(need.former_gpus) <= set(open_):
            groups.add(need.former_gpus)
        return sorted(groups, key=lambda gpus: (gpus != need.former_gpus, self._cost(gpus, need)))

    def _grown(self, seed: int, open_: Sequence[int], need: Need) -> Gpus:
        group: Gpus = (seed,)
        while len(group) < need.ranks:
            larger = [(*group, at) for at in open_ if at not in group]
            group = min(larger, key=lambda gpus: self._cost(gpus, need))
        return tuple(sorted(group))

    def _cost(self, gpus: Gpus, need: Need) -> tuple[object, ...]:
        machine = self._machine
        links = [machine.link(*pair) for pair in itertools.combinations(gpus, 2)]
        room = min(
            self._spaces[at].free_bytes
            - self._spaces[at].promised_bytes
            - sum(each.footprint.least_bytes for each in self._on[at])
            for at in gpus
        )
        # Idle GPUs that would lose their partner, and so be of less use to the next group.
        parted = sum(
            at not in gpus and not tenants and machine.link(at, gpus[0]) is Link.NVLINK
            for at, tenants in enumerate(self._tenants)
        )
        return (
            room < need.footprint.least_bytes,
            sum(self._tenants[at] for at in gpus),
            len({machine.gpus[at].name for at in gpus}),
            max(links, default=0),
            sum(links),
            parted,
            -round(room / 2**30),
            gpus,
        )
