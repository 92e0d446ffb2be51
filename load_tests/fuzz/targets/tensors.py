"""Infer requests on both wires. One that is accepted is echoed, and must come back as it went."""

import base64
import contextlib
import json
import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from google.protobuf import json_format

from headrace.api.v2 import grpc_messages, http_messages, inference, proto_pieces, tensors
from headrace.api.v2.errors import error_body, statuses_of
from headrace.api.v2.grpc_messages import Parsed
from headrace.api.v2.shared_memory import ClientMemory
from headrace.core.caller import ANYONE
from headrace.core.errors import InvalidRequestError, RequestError
from headrace.core.inference import InferRequest, InferResponse, Tensor
from headrace.core.protos.inference_pb2 import ModelInferRequest, ModelInferResponse
from headrace.core.signature import Signature, TensorSpec
from headrace_backends.contract.datatypes import LAYOUTS, split_strings
from load_tests.fuzz.targets import GAP, Target

_V2 = [f"headrace.api.v2.{name}" for name in ("tensors", "inference", "classification")]
_WORDS = [each.encode() for each in LAYOUTS]
# Each tensor is named after its datatype.
_SPECS = [TensorSpec(name, name, (-1, -1), optional=True, labels=("a", "")) for name in LAYOUTS]
_SHARED = {"shared_memory_region": "r", "shared_memory_byte_size": 16, "shared_memory_offset": 4}
_PARAMETERS = {"priority": 1, "timeout": 9, "own": 0.5, "binary_data_output": True, "text": "a"}


def http_tensors(folder: Path) -> Target:
    """An input is the JSON and the binary data. With no JSON, it is one tensor's bytes."""
    services, model = _services(), _echo(_SPECS)
    tensors._SLICE = tensors._WRITTEN_SLICE = 2  # so that short inputs are cut too
    models_of_one = [_echo([spec]) for spec in _SPECS]

    def check(data: bytes) -> bool:
        text, _, binary = data.partition(GAP)
        served = model if text else models_of_one[len(binary) % len(models_of_one)]
        try:
            if text:
                asked = http_messages.read(text + binary, len(text), services)
            else:
                asked = http_messages.read_raw(binary, served.signature, ANYONE)
            response = _echoed(served, asked.request)
            outputs = inference.outputs_as_wished(served, response, asked.wishes)
            head, *parts = http_messages.write(served, asked, response, outputs)
        except RequestError as error:
            return _refused(error)
        entries = json.loads(bytes(head))["outputs"]
        for entry, (tensor, wish) in zip(entries, outputs, strict=True):
            assert (entry["datatype"], tuple(entry["shape"])) == (tensor.datatype, tensor.shape)
            if "data" in entry:
                assert repr(entry["data"]) == repr(_values_of(tensor))
            elif wish.span is None:
                assert parts.pop(0) == tensor.data
        return True

    modules = [*_V2, "headrace.api.v2.http_messages", "headrace.core.signature"]
    return Target(check, [*_http_seeds()], modules, _WORDS)


def grpc_tensors(folder: Path) -> Target:
    """An input is a message, or one in protobuf's JSON, in which more changes leave it whole."""
    services, model = _services(), _echo(_SPECS)
    parsers = grpc_messages.parse_if_quick, grpc_messages.parse_in_pieces
    proto_pieces.PIECE_BYTES = 8

    def check(data: bytes) -> bool:
        if data.startswith(b"{"):
            with contextlib.suppress(json_format.ParseError):
                data = _serialized(data)
        whole, in_pieces = (_parsed(parse, data) for parse in parsers)
        assert _canonical(whole) == _canonical(in_pieces), "the pieces change the message"
        if in_pieces is None:
            return False
        try:
            asked = grpc_messages.read(*in_pieces, services)
            response = _echoed(model, asked.request)
            parts = grpc_messages.write(model, asked, response, response.parameters)
        except RequestError as error:
            return _refused(error)
        answer = ModelInferResponse.FromString(b"".join(parts))
        assert grpc_messages.plain(answer.parameters) == response.parameters
        for tensor, written in zip(response.outputs, answer.raw_output_contents, strict=True):
            wish = asked.wishes.get(tensor.name, inference.PLAIN)
            assert written == tensor.data or wish.classes or wish.span
        return True

    own = ("grpc_messages", "raw_contents", "proto_pieces")
    modules = [*_V2, *(f"headrace.api.v2.{name}" for name in own)]
    return Target(check, [*_grpc_seeds()], modules, _WORDS)


def _services() -> Any:
    memory = ClientMemory(is_allowed=True)
    with tempfile.NamedTemporaryFile(dir="/dev/shm", prefix="fuzz-") as file:
        file.truncate(64)
        memory.register_system("r", Path(file.name).name, 0, 64)
    return SimpleNamespace(memory=memory, caller=ANYONE)


def _echo(specs: Sequence[TensorSpec]) -> Any:
    signature = Signature(specs, specs, 4, decoupled=False)
    return SimpleNamespace(name="echo", version=1, signature=signature)


def _echoed(model: Any, request: InferRequest) -> InferResponse:
    model.signature.check(request)
    for tensor in request.inputs:
        assert len(_values_of(tensor)) == math.prod(tensor.shape)
    return InferResponse(request.inputs, request.parameters)


def _values_of(tensor: Tensor) -> list[Any]:
    """As a worker would read them."""
    if tensor.datatype == "BYTES":
        return [each.decode(errors="replace") for each in split_strings(tensor.data)]
    if tensor.datatype == "BF16":
        return (np.frombuffer(tensor.data, "<u2").astype("<u4") << 16).view("<f4").tolist()
    array = np.frombuffer(tensor.data, LAYOUTS[tensor.datatype])
    return array.reshape(tensor.shape).ravel().tolist()


def _refused(error: RequestError) -> bool:
    assert 400 <= statuses_of(error)[0] < 500
    assert json.loads(error_body(error, ""))["error"]
    return False


def _parsed(parse: Callable[[bytes], Parsed | None], data: bytes) -> Parsed | None:
    with contextlib.suppress(InvalidRequestError):
        return parse(data)
    return None


def _canonical(parsed: Parsed | None) -> tuple[bytes, list[bytes]] | None:
    if parsed is None:
        return None
    message, raw = parsed
    message.ClearField("raw_input_contents")
    return message.SerializeToString(deterministic=True), [*map(bytes, raw)]


def _samples() -> Iterator[tuple[dict[str, Any], list[Any], bytes]]:
    """For each datatype: a tensor's head, its values and its bytes."""
    for datatype in LAYOUTS:
        values = {"BOOL": [True, False] * 2, "BYTES": ["YWJj", ""] * 2}.get(datatype, [1, 2, 0, 99])
        data = bytes(tensors.from_values(datatype, datatype, (1, 4), values).data)
        yield {"name": datatype, "datatype": datatype, "shape": [1, 4]}, values, data


def _outputs(name: str) -> Iterator[list[dict[str, Any]]]:
    for wish in ({"binary_data": True}, {"binary_data": False, "classification": 1}, _SHARED):
        yield [{"name": name, "parameters": wish}]


def _http_seeds() -> Iterator[bytes]:
    shared = {"name": "FP32", "datatype": "FP32", "shape": [1, 4], "parameters": _SHARED}
    for head, values, data in _samples():
        sized = head | {"parameters": {"binary_data_size": len(data)}}
        bodies = [
            ({"inputs": [head | {"data": [values]}], "id": "a"}, b""),
            ({"inputs": [head | {"data": values}, shared], "parameters": _PARAMETERS}, b""),
            *(({"inputs": [sized], "outputs": each}, data) for each in _outputs(head["name"])),
        ]
        yield from (json.dumps(body).encode() + GAP + binary for body, binary in bodies)
        yield GAP + data


def _grpc_seeds() -> Iterator[bytes]:
    kinds = {bool: "bool_param", int: "int64_param", float: "double_param", str: "string_param"}

    def typed(owner: dict[str, Any]) -> dict[str, Any]:
        given = owner["parameters"].items()
        return owner | {"parameters": {key: {kinds[type(each)]: each} for key, each in given}}

    for head, values, data in _samples():
        field = grpc_messages.CONTENTS.get(head["datatype"], "fp32_contents")
        messages = [
            ({"inputs": [head | {"contents": {field: values}}], "id": "a"}, []),
            (
                typed(
                    {"inputs": [typed(head | {"parameters": _SHARED})], "parameters": _PARAMETERS}
                ),
                [],
            ),
            *(
                ({"inputs": [head], "outputs": [*map(typed, each)]}, [data])
                for each in _outputs(head["name"])
            ),
        ]
        for fields, raw in messages:
            contents = [base64.b64encode(each).decode() for each in raw]
            text = json.dumps(fields | {"raw_input_contents": contents}).encode()
            yield from (text, _serialized(text))


def _serialized(text: bytes) -> bytes:
    message = json_format.Parse(text.decode(errors="ignore"), ModelInferRequest())
    return message.SerializeToString(deterministic=True)
