"""gRPC's infer request and response, from and to the server's own."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from google.protobuf.message import DecodeError

from headrace.api.exchange import INLINE_BYTES
from headrace.api.services import Services
from headrace.api.v2 import grpc_calls, inference, proto_pieces, raw_contents, tensors
from headrace.api.v2.inference import Asked
from headrace.api.v2.precedent import Precedent, can_be_one
from headrace.api.v2.shared_memory import REGION
from headrace.core.errors import InvalidRequestError, quoted
from headrace.core.inference import Buffer, InferResponse, Parameters, Tensor
from headrace.core.protos.inference_pb2 import InferParameter, ModelInferRequest, ModelInferResponse
from headrace.repository.served import ServedModel

_COPIED_BYTES = 1 << 15
CONTENTS = {
    **dict.fromkeys(("INT8", "INT16", "INT32"), "int_contents"),
    **dict.fromkeys(("UINT8", "UINT16", "UINT32"), "uint_contents"),
    **{each: f"{each.lower()}_contents" for each in ("BOOL", "INT64", "UINT64", "BYTES")},
    **{each: f"{each.lower()}_contents" for each in ("FP32", "FP64")},
}


Parsed = tuple[ModelInferRequest, Sequence[Buffer]]
"""The message, and its raw_input_contents."""


def parse_if_quick(data: Buffer) -> Parsed | None:
    rest, raw = raw_contents.split_request(data) if len(data) > _COPIED_BYTES else (data, ())
    if len(rest) > INLINE_BYTES:
        return None
    message = grpc_calls.parse(ModelInferRequest, rest)
    return message, raw or message.raw_input_contents[:]


def parse_in_pieces(data: Buffer) -> Parsed:
    rest, raw = raw_contents.split_request(data)
    try:
        proto_pieces.merge(message := ModelInferRequest(), memoryview(rest))
    except DecodeError:
        raise grpc_calls.not_a(ModelInferRequest) from None
    return message, raw or message.raw_input_contents[:]


def is_slow_to_read(size: int, message: ModelInferRequest, raw: Sequence[Buffer]) -> bool:
    """It has many values to go through one by one."""
    return size > INLINE_BYTES and (not raw or any(t.datatype == "BYTES" for t in message.inputs))


def read(message: ModelInferRequest, raw: Sequence[Buffer], services: Services) -> Asked:
    used, memory = 0, services.memory
    inputs: list[Tensor] = []
    for each in message.inputs:
        name, datatype, shape = each.name, each.datatype, tuple(each.shape[:])
        if REGION in each.parameters:
            span = memory.span(name, plain(each.parameters))
            inputs.append(inference.shared_input(name, datatype, shape, span, inputs))
        elif not raw:
            inputs.append(_from_contents(each, shape))
        elif each.HasField("contents") and each.contents.ByteSize():
            raise InvalidRequestError(
                f"Input {quoted(name)} has contents, and the request has raw_input_contents: "
                "give all inputs in the same way."
            )
        elif (used := used + 1) <= len(raw):
            inputs.append(tensors.from_bytes(name, datatype, shape, raw[used - 1]))
    if used != len(raw):
        raise InvalidRequestError(
            f"raw_input_contents must have {used} entries, one for each input; got {len(raw)}."
        )
    outputs = [(each.name, plain(each.parameters)) for each in message.outputs]
    wishes, parameters = inference.read_wishes(outputs, memory), plain(message.parameters)
    request = inference.infer_request(inputs, wishes, message.id, parameters, services.caller)
    wants_empty_final = bool(inference.switch(parameters, inference.EMPTY_FINAL_RESPONSE))
    return Asked(request, wishes, wants_empty_final=wants_empty_final)


def as_precedent(data: Buffer, asked: Asked) -> Precedent | None:
    if not can_be_one(data, asked):
        return None
    rest, raw = raw_contents.split_request(data)
    framing = partial(raw_contents.field_head, raw_contents.INPUT_TAG)
    tail_bytes = sum(len(framing(len(each))) + len(each) for each in raw)
    is_raw_last = data[: len(data) - tail_bytes] == rest
    is_all_raw = len(raw) == len(asked.request.inputs)
    return Precedent(data, asked, framing) if is_raw_last and is_all_raw else None


def write(
    model: ServedModel, asked: Asked, response: InferResponse, parameters: Parameters | None
) -> list[Buffer]:
    """The parts of a ModelInferResponse."""
    message = ModelInferResponse(
        model_name=model.name, model_version=str(model.version), id=asked.request.id
    )
    if parameters:
        _set_parameters(message, parameters)
    parts: list[Buffer] = []
    for tensor, wish in inference.outputs_as_wished(model, response, asked.wishes):
        message.outputs.add(name=tensor.name, datatype=tensor.datatype, shape=tensor.shape)
        # Clients find an output's bytes by its place, so one in shared memory has an entry too.
        data = tensor.data if wish.span is None else b""
        parts += raw_contents.field_head(raw_contents.OUTPUT_TAG, len(data)), data
    return [message.SerializeToString(), *parts]


def plain(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Of any of the protocol's maps of one-of values."""
    if not parameters:
        return {}
    values = {}
    for key, choice in parameters.items():
        if (kind := choice.WhichOneof("parameter_choice")) is None:
            raise InvalidRequestError(f"The parameter {quoted(key)} has no value.")
        values[key] = getattr(choice, kind)
    return values


def _from_contents(entry: ModelInferRequest.InferInputTensor, shape: tuple[int, ...]) -> Tensor:
    name, datatype = entry.name, entry.datatype
    count, wanted = tensors.count_elements(name, datatype, shape), CONTENTS.get(datatype)
    given = [field.name for field, _ in entry.contents.ListFields()]
    if (count or given) and given != [wanted]:
        raise InvalidRequestError(
            f"Input {quoted(name)} is {datatype}, so its values must be in "
            f"{wanted or 'raw_input_contents'}; got {', '.join(given) or 'none'}.",
            name,
        )
    values = getattr(entry.contents, given[0]) if given else []
    return tensors.from_values(name, datatype, shape, values)


def _set_parameters(message: ModelInferResponse, parameters: Parameters) -> None:
    for key, value in parameters.items():
        target: InferParameter = message.parameters[key]
        if isinstance(value, bool):
            target.bool_param = value
        elif isinstance(value, str):
            target.string_param = value
        elif isinstance(value, int) and -(2**63) <= value < 2**63:
            target.int64_param = value
        elif isinstance(value, int) and 0 <= value < 2**64:
            target.uint64_param = value
        else:
            target.double_param = value
