"""From a machine and the models' needs to each worker's GPUs, cores and memory."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from headrace.core.errors import OperatorError
from headrace.repository.placement.cores import Cpus, cores_near, share_cores
from headrace.repository.placement.footprint import UTILIZATION
from headrace.repository.placement.groups import NoRoomError, choose_gpus
from headrace.repository.placement.memory import Space
from headrace.repository.placement.needs import Gpus, Need
from headrace.workers.hardware import Machine
from headrace_engines.contract.sizing import cpu_room, size_text

_STEPS = 10_000
# A fraction of a second's search, for models that do not fit when they are simply spread.
_RETREATS = 200


@dataclass(frozen=True)
class Placement:
    need: Need
    gpus: Gpus
    cores: Cpus
    """Empty is not pinned."""

    utilization: float | None = None
    """Its part of each of its GPUs. None on the CPU, and where their memory is not known."""

    def bytes_on(self, machine: Machine, gpu: int) -> int:
        """What it takes there."""
        share = int(machine.gpus[gpu].memory_bytes * (self.utilization or 0)) * (gpu in self.gpus)
        return min(share, self.need.footprint.most_bytes or share)


class MisfitError(OperatorError):
    """Says what is lacking, but not what to do."""

    def __init__(self, need: Need, message: str, in_the_way: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.need = need
        self.in_the_way = in_the_way


def place(
    machine: Machine,
    models: Sequence[Sequence[Need]],
    taken: Sequence[Placement] = (),
    *,
    one_replica: bool = False,
    retreats: int = _RETREATS,
) -> list[list[Placement]]:
    """Raises MisfitError. With `one_replica`, a model's workers do not start together."""
    for needs in models:
        _refuse_too_few_gpus(machine, needs)
        for need in needs:
            if need.gpus == () and need.group is not None:
                _refuse_on_cpu(need, machine.memory_bytes // (1 if one_replica else len(needs)))
    spaces = [_space(machine, at, taken) for at in range(len(machine.gpus))]
    needs = [need for model in models for need in model]
    try:
        chosen = choose_gpus(machine, spaces, needs, retreats)
    except NoRoomError as error:
        raise _misfit(spaces, error) from None
    seats = iter(zip(needs, chosen, _utilizations(spaces, needs, chosen), strict=True))
    placed = []
    for model in models:
        on_cpu = sum(need.gpus == () and need.group is not None for need in model)
        shares = iter(share_cores(machine, on_cpu))
        placements = []
        for need, gpus, utilization in itertools.islice(seats, len(model)):
            cores: Cpus = ()
            if need.group is not None:
                cores = cores_near(machine, gpus) if gpus else next(shares)
            placements.append(Placement(need, gpus, cores, utilization))
        placed.append(placements)
    return placed


def _space(machine: Machine, at: int, taken: Sequence[Placement]) -> Space:
    gpu, here = machine.gpus[at], [each for each in taken if at in each.gpus]
    engines = [each for each in here if each.need.group is not None]
    # A worker that is still loading, or is being restarted, has yet to take its part.
    firm, whole = (
        max(gpu.used_bytes, sum(each.bytes_on(machine, at) for each in workers))
        for workers in (engines, here)
    )
    names = tuple(each.need.model for each in engines)
    return Space(gpu, max(gpu.memory_bytes - firm, 0), whole - firm, names)


def _utilizations(
    spaces: Sequence[Space], needs: Sequence[Need], chosen: Sequence[Gpus]
) -> list[float | None]:
    grants: list[list[int]] = [[] for _ in needs]
    for gpu, space in enumerate(spaces):
        if here := [at for at, gpus in enumerate(chosen) if gpu in gpus]:
            shares = space.share_out([needs[at].footprint for at in here])
            for at, share in zip(here, shares, strict=True):
                grants[at].append(share)

    def utilization(need: Need, gpus: Gpus, shares: list[int]) -> float | None:
        if not (total := min((spaces[gpu].gpu.memory_bytes for gpu in gpus), default=0)):
            return None
        # All ranks get the same. Rounded up, so as not to fall below the floor.
        steps = math.ceil(min(shares) * _STEPS / total)
        return need.footprint.utilization or min(max(steps, 1) / _STEPS, 1)

    return list(map(utilization, needs, chosen, grants))


def _refuse_too_few_gpus(machine: Machine, needs: Sequence[Need]) -> None:
    if not (free := [need for need in needs if need.gpus is None]):
        return
    named = {gpu for need in needs for gpu in need.gpus or ()}
    ranks = max(need.ranks for need in free)
    whole = [at for at, gpu in enumerate(machine.gpus) if at not in named and not gpu.is_mig]
    wanted, present = sum(need.ranks for need in free), len(machine.gpus) - len(named)
    lack = f"this machine has {len(machine.gpus)}"
    if wanted <= present:
        wanted, present = sum(need.ranks for need in free if need.ranks > 1), len(whole)
        lack = f"MIG instances cannot be ranks, and {len(whole)} GPUs are whole"
    if wanted > present:
        workers = "a worker needs" if len(free) == 1 else f"{len(free)} workers need"
        each = f" ({ranks} each)" * (len(free) > 1 and ranks * len(free) == wanted)
        others = f", {len(named)} of them named for its other workers" * bool(named)
        raise MisfitError(free[0], f"too few GPUs: {workers} {wanted}{each}, but {lack}{others}")


def _refuse_on_cpu(need: Need, available_bytes: int) -> None:
    footprint, room = need.footprint, cpu_room(available_bytes, 1, need.ranks)
    if footprint.floor_bytes > room.available_bytes:
        has = f"{size_text(room.available_bytes)} is available to it"
        raise MisfitError(need, f"too little memory: {_wants(need)}, and {has}")


def _misfit(spaces: Sequence[Space], error: NoRoomError) -> MisfitError:
    need, footprint = error.need, error.need.footprint

    def left(at: int) -> int:
        others = [each for each, gpus in error.beside if at in gpus]
        return max(spaces[at].free_bytes - sum(spaces[at].floor(o.footprint) for o in others), 0)

    twins = {gpu for each, gpus in error.beside if each.model == need.model for gpu in gpus}
    open_ = need.gpus or [at for at in range(len(spaces)) if at not in twins] or list(twins)
    # The GPU that comes nearest to completing a group.
    at = sorted(open_, key=left, reverse=True)[: need.ranks][-1]
    space, total = spaces[at], spaces[at].gpu.memory_bytes
    wants, has = _wants(need), f"GPU {at} has {size_text(left(at))} free, of {size_text(total)}"
    if (share := footprint.utilization) is not None:
        if footprint.floor_bytes > total * share:
            has = f"a {UTILIZATION} of {share:g} gives it {size_text(total * share)} of GPU {at}"
        else:
            wants = f"a {UTILIZATION} of {share:g} takes {size_text(space.floor(footprint))}"
    beside = [each.model for each, gpus in error.beside if at in gpus and each.group]
    others = list(dict.fromkeys([*space.tenants, *beside]))
    return MisfitError(need, f"too little GPU memory: {wants}, but {has}", others)


def _wants(need: Need) -> str:
    footprint = need.footprint
    who = "a worker" if need.ranks == 1 else f"each of its {need.ranks} ranks"
    text = f"{who} needs at least {size_text(footprint.floor_bytes)}"
    if footprint.demand and footprint.floor_bytes > (weights := footprint.demand.weight_bytes):
        rest = "the KV cache and the engine" if footprint.is_exact else "the KV cache"
        text += (
            f" ({size_text(weights)} for the weights, "
            f"{size_text(footprint.floor_bytes - weights)} for {rest})"
        )
    return text
