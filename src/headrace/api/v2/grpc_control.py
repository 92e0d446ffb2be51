"""The gRPC methods that carry no tensors. Each gives its response as protobuf's JSON has it."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, NamedTuple

from headrace.access import rights
from headrace.access.rights import INSPECT, OPEN, READ, Rule
from headrace.api.services import Services
from headrace.api.v2 import descriptions, model_control
from headrace.api.v2.descriptions import Document
from headrace.api.v2.grpc_messages import plain
from headrace.api.v2.shared_memory import Kind
from headrace.core.config_json import config_to_json
from headrace.core.errors import InvalidRequestError
from headrace.core.protos import inference_pb2 as v2
from headrace.telemetry.log_settings import LOG_SETTINGS

Answer = Callable[[Services, Any], Document | Awaitable[Document]]

_LOG_FIELDS = {bool: "bool_param", int: "uint32_param", str: "string_param"}


class Control(NamedTuple):
    rule: Rule
    answer: Answer
    change: Rule | None = None
    """For a request that has settings, where one method both reads and changes them."""


def _of_model(describe: Callable[..., Document]) -> Control:
    return Control(
        READ, lambda seen, request: describe(seen.catalog, request.name, request.version)
    )


def _config(services: Services, request: v2.ModelConfigRequest) -> Document:
    return {"config": config_to_json(services.catalog.find(request.name, request.version).config)}


async def _index(services: Services, request: v2.RepositoryIndexRequest) -> Document:
    _refuse_repository_name(request.repository_name)
    return {"models": await descriptions.repository_index(services, only_ready=request.ready)}


async def _load(services: Services, request: v2.RepositoryModelLoadRequest) -> Document:
    _refuse_repository_name(request.repository_name)
    await model_control.load(services.control, request.model_name, plain(request.parameters))
    return {}


async def _unload(services: Services, request: v2.RepositoryModelUnloadRequest) -> Document:
    _refuse_repository_name(request.repository_name)
    await model_control.unload(services.control, request.model_name, plain(request.parameters))
    return {}


def _regions(kind: Kind, services: Services, request: Any) -> Document:
    return {"regions": {each["name"]: each for each in services.memory.status(kind, request.name)}}


def _register_system(services: Services, request: v2.SystemSharedMemoryRegisterRequest) -> Document:
    services.memory.register_system(request.name, request.key, request.offset, request.byte_size)
    return {}


def _register_cuda(services: Services, request: v2.CudaSharedMemoryRegisterRequest) -> Document:
    memory = services.memory
    memory.register_cuda(request.name, request.raw_handle, request.device_id, request.byte_size)
    return {}


def _unregister(kind: Kind, services: Services, request: Any) -> Document:
    services.memory.unregister(kind, request.name)
    return {}


def _trace_settings(services: Services, request: v2.TraceSettingRequest) -> Document:
    tracer, model = services.tracer, request.model_name
    if model:
        services.catalog.find(model)
    if request.settings:
        tracer.update({key: list(each.value) for key, each in request.settings.items()}, model)
    settings = tracer.settings(model).items()
    return {"settings": {k: {"value": [v] if isinstance(v, str) else v} for k, v in settings}}


def _log_settings(services: Services, request: v2.LogSettingsRequest) -> Document:
    if request.settings:
        LOG_SETTINGS.update(plain(request.settings))
    settings = LOG_SETTINGS.settings().items()
    return {"settings": {key: {_LOG_FIELDS[type(value)]: value} for key, value in settings}}


def _refuse_repository_name(name: str) -> None:
    if name:
        raise InvalidRequestError("repository_name must be empty: all repositories act as one.")


CONTROLS = {
    "ServerLive": Control(OPEN, lambda *_: {"live": True}),
    "ServerReady": Control(OPEN, lambda services, _: {"ready": services.catalog.is_ready}),
    "ServerMetadata": Control(READ, lambda *_: descriptions.server_metadata()),
    "ModelReady": _of_model(lambda *model: {"ready": descriptions.is_model_ready(*model)}),
    "ModelMetadata": _of_model(descriptions.model_metadata),
    "ModelStatistics": _of_model(descriptions.statistics),
    "ModelConfig": Control(READ, _config),
    "RepositoryIndex": Control(INSPECT, _index),
    "RepositoryModelLoad": Control(rights.LOAD_MODEL, _load),
    "RepositoryModelUnload": Control(rights.UNLOAD_MODEL, _unload),
    "SystemSharedMemoryStatus": Control(rights.LIST_REGIONS, partial(_regions, "system")),
    "SystemSharedMemoryRegister": Control(rights.REGISTER, _register_system),
    "SystemSharedMemoryUnregister": Control(rights.UNREGISTER, partial(_unregister, "system")),
    "CudaSharedMemoryStatus": Control(rights.LIST_REGIONS, partial(_regions, "cuda")),
    "CudaSharedMemoryRegister": Control(rights.REGISTER, _register_cuda),
    "CudaSharedMemoryUnregister": Control(rights.UNREGISTER, partial(_unregister, "cuda")),
    "TraceSetting": Control(INSPECT, _trace_settings, rights.SET_TRACE),
    "LogSettings": Control(INSPECT, _log_settings, rights.SET_LOG),
}
