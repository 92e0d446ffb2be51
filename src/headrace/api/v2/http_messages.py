"""HTTP's infer request and response, from and to the server's own."""

import math
from typing import Any

import msgspec

from headrace.api.exchange import INLINE_BYTES
from headrace.api.services import Services
from headrace.api.v2 import http_bodies, inference, tensors
from headrace.api.v2.inference import PLAIN, Asked, Wish
from headrace.api.v2.precedent import Precedent, can_be_one
from headrace.api.v2.shared_memory import REGION
from headrace.core.caller import Caller
from headrace.core.errors import InvalidRequestError, quoted
from headrace.core.inference import Buffer, InferRequest, InferResponse, Tensor
from headrace.core.signature import Signature, shape_for
from headrace.repository.served import ServedModel
from headrace_backends.contract.datatypes import ITEM_BYTES, join_strings

_BINARY_SIZE = "binary_data_size"

_Parameters = dict[str, bool | int | float | str]


class InferInput(msgspec.Struct, gc=False):
    name: str
    datatype: str
    shape: tuple[int, ...]
    parameters: _Parameters | None = None
    data: list[Any] | None = None


class InferOutput(msgspec.Struct, gc=False):
    name: str
    parameters: _Parameters | None = None


class InferBody(msgspec.Struct, gc=False):
    inputs: list[InferInput]
    outputs: list[InferOutput] | None = None
    id: str | None = None
    parameters: _Parameters | None = None


_DECODER = msgspec.json.Decoder(InferBody)
_encode = msgspec.json.Encoder().encode


def is_quick_to_read(body: bytes, json_length: int) -> bool:
    if len(body) <= INLINE_BYTES:
        return True
    return json_length <= INLINE_BYTES and b"BYTES" not in body[:json_length]


def is_quick_to_write(asked: Asked, response: InferResponse) -> bool:
    text_bytes = 0
    for tensor in response.outputs:
        wish = asked.wishes.get(tensor.name, PLAIN)
        if wish.classes or not _is_binary(wish, asked.is_binary):
            text_bytes += len(tensor.data)
    return text_bytes <= inference.INLINE_OUTPUT_BYTES


def read(body: bytes, at: int, services: Services) -> Asked:
    view, json_length, memory = memoryview(body), at, services.memory
    document = http_bodies.decode(view[:at], _DECODER)
    inputs: list[Tensor] = []
    for each in document.inputs:
        name, parameters = each.name, each.parameters or {}
        size = parameters.get(_BINARY_SIZE)
        if (size is not None) + (each.data is not None) + (REGION in parameters) != 1:
            raise InvalidRequestError(
                f"Input {quoted(name)} must have one of data, {_BINARY_SIZE} and {REGION}.", name
            )
        if each.data is not None:
            inputs.append(tensors.from_values(name, each.datatype, each.shape, each.data))
        elif size is None:
            span = memory.span(name, parameters)
            inputs.append(inference.shared_input(name, each.datatype, each.shape, span, inputs))
        elif type(size) is int and 0 <= size <= len(body) - at:
            inputs.append(tensors.from_bytes(name, each.datatype, each.shape, view[at : at + size]))
            at += size
        else:
            raise InvalidRequestError(
                f"Input {quoted(name)} has a {_BINARY_SIZE} of {str(size)[:40]}, "
                f"but the body has {len(body) - at} bytes left for it.",
                name,
            )
    if at != len(body):
        raise InvalidRequestError(
            f"The inputs account for {at - json_length} bytes of binary data; "
            f"got {len(body) - json_length}."
        )
    outputs = [(each.name, each.parameters or {}) for each in document.outputs or ()]
    wishes, parameters = inference.read_wishes(outputs, memory), document.parameters or {}
    request = inference.infer_request(
        inputs, wishes, document.id or "", parameters, services.caller
    )
    return Asked(request, wishes, bool(inference.switch(parameters, inference.BINARY_OUTPUTS)))


def as_precedent(body: bytes, json_length: int, asked: Asked) -> Precedent | None:
    is_all_binary = json_length + sum(len(each.data) for each in asked.request.inputs) == len(body)
    return Precedent(body, asked, None) if is_all_binary and can_be_one(body, asked) else None


def read_raw(body: bytes, signature: Signature, caller: Caller) -> Asked:
    if len(signature.inputs) != 1:
        raise InvalidRequestError(
            f"A body with no JSON needs a model with 1 input; this has {len(signature.inputs)}."
        )
    (spec,) = signature.inputs.values()
    if spec.datatype == "BYTES":
        count, body = 1, join_strings([body])
    else:
        count = math.ceil(len(body) / ITEM_BYTES[spec.datatype])
    batch = (1,) * (signature.max_batch_size > 0)
    shape = batch + shape_for(spec.name, count, spec.shape[len(batch) :])
    tensor = tensors.from_bytes(spec.name, spec.datatype, shape, body)
    return Asked(InferRequest([tensor], caller=caller), {}, is_binary=True)


def _is_binary(wish: Wish, by_default: bool) -> bool:
    return by_default if wish.is_binary is None else wish.is_binary


def write(
    model: ServedModel, asked: Asked, response: InferResponse, outputs: list[tuple[Tensor, Wish]]
) -> list[Buffer]:
    """The JSON, and then the binary data."""
    entries, binary = [], []
    for tensor, wish in outputs:
        entry: dict[str, object]
        entry = {"name": tensor.name, "datatype": tensor.datatype, "shape": tensor.shape}
        if wish.span is not None:
            pass
        elif _is_binary(wish, asked.is_binary):
            entry["parameters"] = {_BINARY_SIZE: len(tensor.data)}
            binary.append(tensor.data)
        else:
            entry["data"] = tensors.to_json(tensor)
        entries.append(entry)
    document = response_head(model, asked.request)
    if response.parameters:
        document["parameters"] = response.parameters
    document["outputs"] = entries
    return [_encode(document), *binary]


def response_head(model: ServedModel, request: InferRequest) -> dict[str, object]:
    head: dict[str, object] = {"model_name": model.name, "model_version": str(model.version)}
    return {"id": request.id, **head} if request.id else head
