"""The v2 protocol on either wire: the little that a benchmark needs of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

import msgspec
from google.protobuf import json_format

from headrace.bench.grpc import GrpcClient
from headrace.bench.http import HttpClient
from headrace.bench.run import MALFORMED, FailedRequestError, Request
from headrace.core.config_json import config_to_json
from headrace.core.inference import Tensor
from headrace.core.protos import inference_pb2 as pb
from headrace.core.protos.model_config_pb2 import ModelConfig


class Input(msgspec.Struct, frozen=True):
    name: str
    datatype: str
    shape: tuple[int, ...]
    """-1 is any size."""


class _Metadata(msgspec.Struct):
    inputs: list[Input] = []


class _Indexed(msgspec.Struct):
    name: str


@dataclass(frozen=True)
class V2Http:
    http: HttpClient

    async def model_names(self) -> list[str]:
        response = await self.http.fetch("/v2/repository/index", b'{"ready": true}')
        return [model.name for model in response.json(list[_Indexed])]

    async def inputs(self, model: str) -> list[Input]:
        return (await self.http.fetch(f"/v2/models/{quote(model)}")).json(_Metadata).inputs

    async def config(self, model: str) -> ModelConfig:
        response = await self.http.fetch(f"/v2/models/{quote(model)}/config")
        document = response.json(dict[str, Any])
        try:
            return json_format.ParseDict(document, ModelConfig(), ignore_unknown_fields=True)
        except json_format.ParseError as error:
            raise FailedRequestError(MALFORMED, str(error)) from None

    async def load(self, model: str, config: ModelConfig | None) -> None:
        body = msgspec.json.encode({"parameters": _override(config)})
        await self.http.fetch(f"/v2/repository/models/{quote(model)}/load", body)

    def infer(self, model: str, tensors: Sequence[Tensor]) -> Request:
        inputs = [
            {"name": each.name, "datatype": each.datatype, "shape": each.shape}
            | {"parameters": {"binary_data_size": len(each.data)}}
            for each in tensors
        ]
        header = msgspec.json.encode({"inputs": inputs, "parameters": {"binary_data_output": True}})
        headers = {
            "Content-Type": "application/octet-stream",
            "Inference-Header-Content-Length": str(len(header)),
        }
        body = b"".join([header, *(each.data for each in tensors)])
        return self.http.request(f"/v2/models/{quote(model)}/infer", body, headers)


@dataclass(frozen=True)
class V2Grpc:
    grpc: GrpcClient

    async def model_names(self) -> list[str]:
        request = pb.RepositoryIndexRequest(ready=True)
        index = await self.grpc.call("RepositoryIndex", request, pb.RepositoryIndexResponse)
        return [model.name for model in index.models]

    async def inputs(self, model: str) -> list[Input]:
        request = pb.ModelMetadataRequest(name=model)
        metadata = await self.grpc.call("ModelMetadata", request, pb.ModelMetadataResponse)
        return [Input(each.name, each.datatype, tuple(each.shape)) for each in metadata.inputs]

    async def config(self, model: str) -> ModelConfig:
        request = pb.ModelConfigRequest(name=model)
        return (await self.grpc.call("ModelConfig", request, pb.ModelConfigResponse)).config

    async def load(self, model: str, config: ModelConfig | None) -> None:
        request = pb.RepositoryModelLoadRequest(model_name=model)
        for key, value in _override(config).items():
            request.parameters[key].string_param = value
        await self.grpc.call("RepositoryModelLoad", request, pb.RepositoryModelLoadResponse)

    def infer(self, model: str, tensors: Sequence[Tensor]) -> Request:
        request = pb.ModelInferRequest(model_name=model)
        for each in tensors:
            request.inputs.add(name=each.name, datatype=each.datatype, shape=each.shape)
            request.raw_input_contents.append(bytes(each.data))
        return self.grpc.request("ModelInfer", request)


V2 = V2Http | V2Grpc


def _override(config: ModelConfig | None) -> dict[str, str]:
    """With none, the server reads the model's own file."""
    return {"config": msgspec.json.encode(config_to_json(config)).decode()} if config else {}
