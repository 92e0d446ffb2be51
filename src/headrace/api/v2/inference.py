"""What an infer request means, on either wire: its parameters, and how its outputs are wanted."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from headrace.api.exchange import INLINE_BYTES
from headrace.api.v2 import tensors
from headrace.api.v2.classification import classify
from headrace.api.v2.shared_memory import REGION, ClientMemory, Span
from headrace.core.caller import Caller
from headrace.core.errors import InvalidRequestError, quoted
from headrace.core.inference import InferRequest, InferResponse, Parameters, Tensor
from headrace.core.signature import Shape
from headrace.repository.served import ServedModel

INLINE_OUTPUT_BYTES = INLINE_BYTES // 4
"""Of tensors, which are larger as text."""

BINARY_OUTPUTS = "binary_data_output"
EMPTY_FINAL_RESPONSE = "triton_enable_empty_final_response"

_OF_THE_WIRE = (BINARY_OUTPUTS, EMPTY_FINAL_RESPONSE)
_MAX_SHARED_BYTES = (2 << 30) - (1 << 12)


class Wish(msgspec.Struct, frozen=True, gc=False):
    """How the client wants one output."""

    classes: int = 0
    span: Span | None = None
    is_binary: bool | None = None


PLAIN = Wish()
_BY_FORM = {None: PLAIN, True: Wish(is_binary=True), False: Wish(is_binary=False)}


class Asked(msgspec.Struct, gc=False):
    request: InferRequest
    wishes: dict[str, Wish]
    is_binary: bool = True
    """For the outputs that do not say."""

    wants_empty_final: bool = False


def infer_request(
    inputs: Sequence[Tensor],
    outputs: Iterable[str],
    id: str,
    parameters: Parameters,
    caller: Caller,
) -> InferRequest:
    if not parameters:
        return InferRequest(inputs, tuple(outputs), id, caller=caller)
    own = {key: value for key, value in parameters.items() if key not in _OF_THE_WIRE}
    for key, value in own.items():
        if key.startswith("triton_"):
            raise InvalidRequestError(f"The parameter {quoted(key)} has a name that is reserved.")
        if isinstance(value, float) and value - value != 0:
            raise InvalidRequestError(f"The parameter {quoted(key)} must be a finite number.")
    priority, timeout_us = _whole(parameters, "priority"), _whole(parameters, "timeout")
    return InferRequest(inputs, tuple(outputs), id, own, priority, timeout_us, caller=caller)


def read_wishes(
    outputs: Iterable[tuple[str, Mapping[str, Any]]], memory: ClientMemory
) -> dict[str, Wish]:
    wishes = {}
    for name, parameters in outputs:
        is_binary = switch(parameters, "binary_data")
        if REGION not in parameters and "classification" not in parameters:
            wishes[name] = _BY_FORM[is_binary]
            continue
        span = memory.span(name, parameters) if REGION in parameters else None
        wishes[name] = Wish(_whole(parameters, "classification"), span, is_binary)
        if span is not None and wishes[name].classes:
            raise InvalidRequestError(
                f"Output {quoted(name)} cannot have both classification and shared memory."
            )
    return wishes


def shared_input(
    name: str, datatype: str, shape: Shape, span: Span, earlier: Sequence[Tensor]
) -> Tensor:
    tensors.check_size(name, datatype, shape, span.size)
    if (total := span.size + sum(len(each.data) for each in earlier)) > _MAX_SHARED_BYTES:
        raise InvalidRequestError(f"The inputs must be under 2 GiB in all; got {total} bytes.")
    return tensors.from_bytes(name, datatype, shape, span.region.read(span.offset, span.size))


def outputs_as_wished(
    model: ServedModel, response: InferResponse, wishes: Mapping[str, Wish]
) -> list[tuple[Tensor, Wish]]:
    """Those that have a span are written there."""
    outputs = []
    for tensor in response.outputs:
        wish = wishes.get(tensor.name, PLAIN)
        if wish.classes:
            tensor = _classes_of(model, tensor, wish)
        elif wish.span is not None:
            if len(tensor.data) > wish.span.size:
                raise InvalidRequestError(
                    f"Output {tensor.name!r} needs {len(tensor.data)} bytes of shared memory; "
                    f"got {wish.span.size}."
                )
            wish.span.region.write(wish.span.offset, tensor.data)
        outputs.append((tensor, wish))
    return outputs


def is_slow_to_classify(asked: Asked, response: InferResponse) -> bool:
    wishes = asked.wishes
    sizes = [len(each.data) for each in response.outputs if wishes.get(each.name, PLAIN).classes]
    return sum(sizes) > INLINE_OUTPUT_BYTES


async def classified_if_slow(
    model: ServedModel, asked: Asked, response: InferResponse
) -> tuple[Asked, InferResponse]:
    """On a thread. The wishes then ask for the outputs as they are."""
    if not is_slow_to_classify(asked, response):
        return asked, response
    outputs = []
    for tensor in response.outputs:
        if (wish := asked.wishes.get(tensor.name, PLAIN)).classes:
            tensor = await asyncio.to_thread(_classes_of, model, tensor, wish)
        outputs.append(tensor)
    wishes = {name: replace(wish, classes=0) for name, wish in asked.wishes.items()}
    return replace(asked, wishes=wishes), replace(response, outputs=outputs)


def refuse_decoupled(model: ServedModel, alternative: str) -> None:
    if not model.may_answer_once:
        raise InvalidRequestError(
            f"The model {model.name!r} is decoupled, and this call has room for only one "
            f"response: use {alternative}."
        )


def switch(parameters: Mapping[str, Any], key: str) -> bool | None:
    if (value := parameters.get(key)) is not None and not isinstance(value, bool):
        raise InvalidRequestError(f"The parameter {key!r} must be true or false.", key)
    return value


def _classes_of(model: ServedModel, tensor: Tensor, wish: Wish) -> Tensor:
    labels = model.signature.outputs[tensor.name].labels
    return classify(tensor, wish.classes, labels, is_batched=model.signature.max_batch_size > 0)


def _whole(parameters: Mapping[str, Any], key: str) -> int:
    if type(value := parameters.get(key, 0)) is not int or not 0 <= value < 2**64:
        raise InvalidRequestError(f"The parameter {key!r} must be a whole number from 0 up.", key)
    return value
