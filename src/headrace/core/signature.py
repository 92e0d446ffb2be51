"""The tensors that a model takes and gives, and the check of a request against them."""

import itertools
import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from headrace.core.errors import InvalidRequestError, ModelFailedError, quoted
from headrace.core.inference import InferRequest, Tensor
from headrace.core.protos.model_config_pb2 import DataType, ModelConfig, ModelInput, ModelOutput
from headrace_backends.contract.datatypes import datatype_of_config

Shape = tuple[int, ...]
Form = tuple[tuple[str, str, Shape], ...]
"""The names, datatypes and shapes of a request's inputs."""

_REMEMBERED_FORMS = 1024
_form_of = operator.attrgetter("name", "datatype", "shape")


@dataclass(frozen=True, slots=True)
class TensorSpec:
    name: str
    datatype: str
    shape: Shape
    """As clients see it, with the batch's axis. -1 is any size."""

    model_shape: Shape | None = None
    """As the model sees it, if that differs."""

    optional: bool = False
    ragged: bool = False
    labels: Sequence[str] = ()


@dataclass(frozen=True, slots=True)
class Fit:
    """What follows from a form that suits the model."""

    rows: int
    kin: object
    """Equal for requests that can share a batch."""

    model_shapes: tuple[Shape, ...]


class Signature:
    def __init__(
        self,
        inputs: Iterable[TensorSpec],
        outputs: Iterable[TensorSpec],
        max_batch_size: int,
        *,
        decoupled: bool,
    ) -> None:
        self.inputs = {spec.name: spec for spec in inputs}
        self.outputs = {spec.name: spec for spec in outputs}
        self.output_names = tuple(self.outputs)
        self.max_batch_size = max_batch_size
        self.decoupled = decoupled
        self.reshapes_outputs = any(s.model_shape is not None for s in self.outputs.values())
        self._fits: dict[Form, Fit] = {}

    @classmethod
    def of(cls, config: ModelConfig, labels: Mapping[str, Sequence[str]] | None = None) -> Self:
        batch = (-1,) * (config.max_batch_size > 0)

        def spec(entry: ModelInput | ModelOutput) -> TensorSpec:
            is_input = isinstance(entry, ModelInput)
            return TensorSpec(
                entry.name,
                datatype_of(entry.data_type),
                (*batch, *entry.dims),
                (*batch, *entry.reshape.shape) if entry.HasField("reshape") else None,
                optional=isinstance(entry, ModelInput) and entry.optional,
                ragged=isinstance(entry, ModelInput) and entry.allow_ragged_batch,
                labels=() if is_input else (labels or {}).get(entry.name, ()),
            )

        return cls(
            map(spec, config.input),
            map(spec, config.output),
            config.max_batch_size,
            decoupled=config.model_transaction_policy.decoupled,
        )

    def check(self, request: InferRequest) -> Fit:
        for name in request.outputs:
            if name not in self.outputs:
                raise _unknown("output", name, self.outputs)
        form: Form = tuple(map(_form_of, request.inputs))
        if (fit := self._fits.get(form)) is None:
            if len(self._fits) >= _REMEMBERED_FORMS:
                self._fits.clear()
            fit = self._fits[form] = self._fit(form)
        return fit

    def as_clients_see(self, output: Tensor) -> Tensor:
        spec = self.outputs[output.name]
        if spec.model_shape is None:
            return output
        if _suits(output.shape, spec.model_shape):
            shape = _reshaped(output.shape, spec.model_shape, spec.shape)
            return Tensor(output.name, output.datatype, shape, output.data)
        if _suits(output.shape, spec.shape):
            return output
        raise ModelFailedError(
            f"The model gave output {output.name!r} the shape {list(output.shape)}, "
            f"but its configuration says {list(spec.model_shape)}."
        )

    def _fit(self, form: Form) -> Fit:
        given: set[str] = set()
        for name, datatype, shape in form:
            if name in given:
                raise InvalidRequestError(f"Input {name!r} was given twice.", name)
            self._check_input(name, datatype, shape)
            given.add(name)
        for name, spec in self.inputs.items():
            if not spec.optional and name not in given:
                came = ", ".join(map(repr, sorted(given))) or "none"
                raise InvalidRequestError(f"Input {name!r} is missing; got {came}.", name)
        specs = [self.inputs[name] for name, _, _ in form]
        kin = frozenset(
            (name, None if spec.ragged else shape[1:])
            for spec, (name, _, shape) in zip(specs, form, strict=True)
        )
        model_shapes = tuple(
            shape if spec.model_shape is None else _reshaped(shape, spec.shape, spec.model_shape)
            for spec, (_, _, shape) in zip(specs, form, strict=True)
        )
        return Fit(self._rows(form), kin, model_shapes)

    def _check_input(self, name: str, datatype: str, shape: Shape) -> None:
        if (spec := self.inputs.get(name)) is None:
            raise _unknown("input", name, self.inputs)
        if datatype != spec.datatype:
            raise InvalidRequestError(
                f"Input {name!r} must have the datatype {spec.datatype}; got {datatype}.", name
            )
        if not _suits(shape, spec.shape):
            note = ", whose first axis is the batch" if self.max_batch_size else ""
            raise InvalidRequestError(
                f"Input {name!r} must have the shape {list(spec.shape)}{note}; got {list(shape)}.",
                name,
            )

    def _rows(self, form: Form) -> int:
        if not self.max_batch_size or not form:
            return 1
        sizes = {name: shape[0] for name, _, shape in form}
        if len(set(sizes.values())) > 1:
            came = ", ".join(f"{size} for {name!r}" for name, size in sizes.items())
            raise InvalidRequestError(f"All inputs must have the same batch size; got {came}.")
        if (rows := form[0][2][0]) > self.max_batch_size:
            raise InvalidRequestError(
                f"The batch size must be at most {self.max_batch_size}; got {rows}."
            )
        return rows


def is_datatype(data_type: int) -> bool:
    """A configuration may hold any number there."""
    return data_type != DataType.TYPE_INVALID and data_type in DataType.values()


def datatype_of(data_type: int) -> str:
    """The protocol's name for a configuration's DataType."""
    return datatype_of_config(DataType.Name(data_type))


def can_reshape(shape: Sequence[int], other: Sequence[int]) -> bool:
    """The open axes must pair up, with as many elements between them on both sides."""

    def runs(sizes: Sequence[int]) -> list[int]:
        edges = [-1, *(at for at, size in enumerate(sizes) if size == -1), len(sizes)]
        return [math.prod(sizes[a + 1 : b]) for a, b in itertools.pairwise(edges)]

    return runs(shape) == runs(other)


def shape_for(name: str, count: int, pattern: Shape) -> Shape:
    """For an input of which only the number of elements is known. The last open axis takes them."""
    shape = [1 if size == -1 else size for size in pattern]
    if -1 in pattern and (fixed := math.prod(shape)):
        shape[len(pattern) - 1 - pattern[::-1].index(-1)] = count // fixed
    if math.prod(shape) != count:
        raise InvalidRequestError(
            f"Input {name!r} must fill the shape {list(pattern)}; got {count} elements.", name
        )
    return tuple(shape)


def _suits(shape: Shape, pattern: Shape) -> bool:
    return len(shape) == len(pattern) and all(
        wanted in (-1, size) for size, wanted in zip(shape, pattern, strict=True)
    )


def _reshaped(shape: Shape, pattern: Shape, target: Shape) -> Shape:
    open_sizes = (size for size, wanted in zip(shape, pattern, strict=True) if wanted == -1)
    return tuple(next(open_sizes) if size == -1 else size for size in target)


def _unknown(side: str, name: str, known: Iterable[str]) -> InvalidRequestError:
    return InvalidRequestError(
        f"The model has no {side} {quoted(name)}. Its {side}s are {', '.join(map(repr, known))}."
    )
