"""Places models together, and for each that cannot be placed, finds settings that would work."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass

from headrace.core.errors import OperatorError
from headrace.repository.layout.tensors import TensorSource
from headrace.repository.placement.footprint import CACHE_BYTES, UTILIZATION, count_of
from headrace.repository.placement.needs import Gpus, HeadsError, Need, language_needs, tensor_needs
from headrace.repository.placement.outline import Outline, outline_of
from headrace.repository.placement.place import MisfitError, Placement, place
from headrace.repository.source import EMBEDDED, Instances, ModelSource
from headrace.workers.hardware import Machine
from headrace_engines.contract.shards import rank_counts

Outcome = list[Placement] | OperatorError
_Change = Mapping[str, object]
"""Options, with None for one to remove, and "replicas"."""

_RANKS = "tensor_parallel_size"
_REMEDIES_SHOWN = 3
_LEAST_CONTEXT_SUGGESTED = 1024


@dataclass(frozen=True)
class Model:
    source: ModelSource | TensorSource
    outline: Outline = dataclasses.field(default_factory=Outline)
    former_gpus: Sequence[Gpus] = ()
    """Of the workers that its own replace one at a time."""

    @classmethod
    def of(cls, source: ModelSource | TensorSource) -> "Model":
        """Reads what is on the disk."""
        return (
            cls(source, outline_of(source.location))
            if isinstance(source, ModelSource)
            else cls(source)
        )

    def needs(self, machine: Machine) -> list[Need]:
        if isinstance(self.source, TensorSource):
            return tensor_needs(self.source, machine)
        former = itertools.chain(self.former_gpus, itertools.repeat(()))
        needs = language_needs(self.source, self.outline, machine)
        return [dataclasses.replace(need, former_gpus=next(former)) for need in needs]


def plan(
    machine: Machine,
    models: Sequence[Model],
    taken: Sequence[Placement] = (),
    *,
    one_replica: bool = False,
) -> list[Outcome]:
    """The others are placed as if those that are refused were not there."""
    outcomes: dict[int, Outcome] = {}
    wanted: dict[int, list[Need]] = {}
    for at, model in enumerate(models):
        try:
            wanted[at] = model.needs(machine)
        except OperatorError as error:
            outcomes[at] = error

    def fits(model: Model) -> bool:
        try:
            needs = [*wanted.values(), model.needs(machine)]
            trial = place(machine, needs, taken, one_replica=one_replica, retreats=0)[-1]
        except OperatorError:
            return False
        return all(_is_roomy(machine, each) for each in trial)

    while True:
        try:
            placed = place(machine, list(wanted.values()), taken, one_replica=one_replica)
            break
        except MisfitError as error:
            at = next(at for at in wanted if any(need is error.need for need in wanted[at]))
            outcomes[at] = error
            del wanted[at]
    outcomes.update(zip(wanted, placed, strict=True))
    for at, outcome in outcomes.items():
        if isinstance(outcome, MisfitError):
            outcomes[at] = OperatorError(
                f"{outcome}; {_advice(machine, models[at], outcome, fits)}"
            )
        elif isinstance(outcome, HeadsError):
            counts = [n for n in outcome.counts if fits(_changed(models[at], {_RANKS: n}))]
            if 0 < len(counts) < len(outcome.counts):
                fitting = ", ".join(map(str, counts))
                outcomes[at] = OperatorError(f"{outcome}; on this machine it fits with {fitting}")
    return [outcomes[at] for at in range(len(models))]


def _is_roomy(machine: Machine, placement: Placement) -> bool:
    """A setting is offered only if it will do, not if it merely cannot be ruled out."""
    footprint = placement.need.footprint
    if footprint.is_exact or placement.utilization is None:
        return True
    return all(placement.bytes_on(machine, gpu) >= footprint.least_bytes for gpu in placement.gpus)


def _advice(
    machine: Machine, model: Model, misfit: MisfitError, fits: Callable[[Model], bool]
) -> str:
    def works(change: _Change) -> bool:
        return fits(_changed(model, change))

    def working(changes: Iterable[_Change]) -> Iterator[_Change]:
        told: list[Set[str]] = []
        for change in changes:
            shorter = ({**change, "max_model_len": each} for each in _contexts(model, misfit.need))
            # Of one option's values only the first is worth telling, and no needless change is.
            tried = (each for each in (change, *shorter) if not any(k <= each.keys() for k in told))
            if best := next(filter(works, tried), None):
                told.append(best.keys())
                yield best

    found = itertools.islice(working(_changes(machine, model, misfit.need)), _REMEDIES_SHOWN)
    ways = [" and ".join(map(_setting_text, change.items())) for change in found]
    advice = [f"it would fit with {', or with '.join(ways)}"] if ways else []
    if others := ", ".join(misfit.in_the_way):
        advice.append(f"a lower {UTILIZATION} for {others} would leave more")
    return "; ".join(advice) or "no setting makes it fit: free memory, or use a smaller model"


def _changes(machine: Machine, model: Model, need: Need) -> Iterator[_Change]:
    """The least drastic first."""
    assert need.group is not None
    options, shape, is_on_gpu = need.group.options, model.outline.shape, need.gpus != ()
    ranks = count_of(options, _RANKS) or 1
    replicas = need.group.max_replicas or need.group.count
    singles: list[_Change] = [
        {name: None} for name in (CACHE_BYTES, UTILIZATION) if name in options
    ]
    if is_on_gpu and need.gpus is None:
        counts = rank_counts(shape.heads, shape.kv_heads) if shape else [1]
        counts = [count for count in counts if count <= len(machine.gpus) and count != ranks]
        counts.sort(key=lambda count: abs(math.log(count / ranks)))
        singles += [{_RANKS: count} for count in counts]
        singles += [{"pipeline_parallel_size": None}] * (need.ranks > ranks)
    fewer = {replicas - 1, replicas // 2, len(machine.gpus) // need.ranks, 1}
    singles += [
        {"replicas": count} for count in sorted(fewer, reverse=True) if 0 < count < replicas
    ]
    singles += [{"dtype": "bfloat16"}] * (model.outline.is_float32 or "dtype" in options)
    if need.group.engine == EMBEDDED:
        singles += [{"device": "cpu"}] * is_on_gpu
        if model.outline.is_llama and not is_on_gpu:
            singles += [{"quantization": "int8"}, {"quantization": "int4"}]
    yield {}
    yield from singles
    for one, other in itertools.combinations(singles, 2):
        if one.keys() != other.keys():
            yield {**one, **other}


def _contexts(model: Model, need: Need) -> Iterator[int]:
    """Powers of two below the present one."""
    assert need.group is not None
    present = count_of(need.group.options, "max_model_len") or model.outline.max_positions
    context = 1 << max((present - 1).bit_length() - 1, 0)
    while context >= _LEAST_CONTEXT_SUGGESTED:
        yield context
        context //= 2


def _changed(model: Model, change: _Change) -> Model:
    assert isinstance(model.source, ModelSource)
    groups = []
    for group in model.source.groups:
        options = {
            name: value
            for name, value in {**group.options, **change}.items()
            if value is not None and name != "replicas"
        }
        changed = dataclasses.replace(group, options=options)
        if (replicas := count_of(change, "replicas")) and group.role != "prefill":
            changed = dataclasses.replace(
                changed, instances=(Instances(replicas),), max_replicas=None
            )
        groups.append(changed)
    return dataclasses.replace(
        model, source=dataclasses.replace(model.source, groups=tuple(groups))
    )


def _setting_text(setting: tuple[str, object]) -> str:
    name, value = setting
    if name == "replicas":
        return f"{value} replica{'s' * (value != 1)}"
    return f"no {name}" if value is None else f"{name} {value}"
