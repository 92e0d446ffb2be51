"""An ensemble's steps, and what can be wrong with the way they are joined."""

import graphlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from headrace.core.config_fields import Faults, Field
from headrace.core.errors import quoted
from headrace.core.protos.model_config_pb2 import ModelConfig
from headrace.core.signature import Shape, Signature, TensorSpec

_BLOCK = ("ensemble_scheduling", 0)


@dataclass(frozen=True, eq=False)
class Step:
    place: int
    model: str
    version: str
    inputs: Mapping[str, str]
    """From the model's name for a tensor to the ensemble's, as `outputs` is."""

    outputs: Mapping[str, str]

    def __str__(self) -> str:
        return f"step {self.place + 1} ({quoted(self.model)})"

    def field(self, *inner: str) -> Field:
        return (*_BLOCK, "step", self.place, *inner)


def steps_of(config: ModelConfig) -> list[Step]:
    return [
        Step(
            place,
            step.model_name,
            str(step.model_version) if step.model_version > 0 else "",
            dict(sorted(step.input_map.items())),
            dict(sorted(step.output_map.items())),
        )
        for place, step in enumerate(config.ensemble_scheduling.step)
    ]


def in_order(steps: Sequence[Step]) -> list[Step]:
    """Each after those that it takes from. Raises graphlib.CycleError."""
    maker = {tensor: step for step in steps for tensor in step.outputs.values()}
    before = {step: [maker[t] for t in step.inputs.values() if t in maker] for step in steps}
    return list(graphlib.TopologicalSorter(before).static_order())


def needed_for(steps: Sequence[Step], outputs: Collection[str]) -> list[Step]:
    """Of steps that are in order."""
    wanted, needed = set(outputs), []
    for step in reversed(steps):
        if not wanted.isdisjoint(step.outputs.values()):
            needed.append(step)
            wanted.update(step.inputs.values())
    return needed[::-1]


def faults_of_graph(config: ModelConfig) -> Faults:
    """Those that show without the steps' models."""
    steps = steps_of(config)
    if not (steps and config.output):
        yield _BLOCK, "an ensemble needs ensemble_scheduling with a step, and an output"
    makers = {each.name: "the request" for each in config.input}
    for step in steps:
        if not (step.model and step.outputs):
            yield step.field(), f"{step} needs a model_name and an output_map"
        for name, tensor in step.outputs.items():
            if tensor in makers:
                fault = f"{quoted(tensor)} comes from both {makers[tensor]} and {step}: rename one"
                yield step.field(name), fault
            makers[tensor] = str(step)
    known = ", ".join(map(repr, makers))
    for step in steps:
        for name, tensor in step.inputs.items():
            if tensor not in makers:
                yield step.field(name), f"{step} takes {quoted(tensor)}, but there are only {known}"
    made = {tensor for step in steps for tensor in step.outputs.values()}
    for at, output in enumerate(config.output):
        if output.name not in made:
            yield ("output", at), f"no step gives {quoted(output.name)}: add it to an output_map"
    try:
        in_order(steps)
    except graphlib.CycleError as error:
        cycle = error.args[1]
        yield cycle[0].field(), f"the steps wait for one another: {' -> '.join(map(str, cycle))}"


def faults_of_joins(own: Signature, steps: Mapping[Step, Signature]) -> Faults:
    """Of a graph that has no other fault."""
    given = {name: _End(spec, own, "the request", inner=True) for name, spec in own.inputs.items()}
    for step, signature in steps.items():
        for name, tensor in step.outputs.items():
            if name in signature.outputs:
                given[tensor] = _End(signature.outputs[name], signature, str(step))
        yield from _faults_of_names(step, signature)
        if 0 < signature.max_batch_size < own.max_batch_size:
            yield (
                ("max_batch_size",),
                f"max_batch_size is {own.max_batch_size}, but {step} takes at most "
                f"{signature.max_batch_size}: lower the one, or raise the other",
            )
    taken = [
        (step.field(name), tensor, _End(signature.inputs[name], signature, str(step)))
        for step, signature in steps.items()
        for name, tensor in step.inputs.items()
        if name in signature.inputs
    ]
    for at, (name, spec) in enumerate(own.outputs.items()):
        taken.append((("output", at), name, _End(spec, own, "the response", inner=True)))
    for field, tensor, taker in taken:
        if (giver := given.get(tensor)) is not None and not giver.suits(taker):
            yield field, f"{quoted(tensor)} is {giver} and {taker}: make them agree"


def shape_for_taker(shape: Shape, wanted: Shape) -> Shape:
    """Where only one side batches, a batch of one gains or loses its axis."""
    if len(shape) == len(wanted) + 1 and shape[0] == 1:
        return shape[1:]
    return (1, *shape) if len(shape) + 1 == len(wanted) else shape


class _End:
    """A tensor, as one side of a join declares it."""

    def __init__(
        self, spec: TensorSpec, signature: Signature, owner: str, *, inner: bool = False
    ) -> None:
        self._datatype = spec.datatype
        self._shape = spec.model_shape if inner and spec.model_shape is not None else spec.shape
        self._is_batched = signature.max_batch_size > 0
        self._owner = owner

    def __str__(self) -> str:
        return f"{self._datatype} {list(self._shape)} in {self._owner}"

    def suits(self, other: "_End") -> bool:
        ours, theirs = self._shape, other._shape
        if len(ours) != len(theirs) and self._is_batched != other._is_batched:
            ours, theirs = ours[self._is_batched :], theirs[other._is_batched :]
        return (
            self._datatype == other._datatype
            and len(ours) == len(theirs)
            and all(a == b or -1 in (a, b) for a, b in zip(ours, theirs, strict=True))
        )


def _faults_of_names(step: Step, signature: Signature) -> Faults:
    for side, mapped, specs in (
        ("input", step.inputs, signature.inputs),
        ("output", step.outputs, signature.outputs),
    ):
        for name in sorted(mapped.keys() - specs.keys()):
            known = ", ".join(map(repr, specs))
            yield step.field(name), f"{step} has no {side} {quoted(name)}: its {side}s are {known}"
    for name, spec in signature.inputs.items():
        if not spec.optional and name not in step.inputs:
            yield step.field(), f"{step} needs its input {name!r}: add it to the input_map"
