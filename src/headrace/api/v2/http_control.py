"""The HTTP routes that carry no tensors."""

import base64
from collections.abc import Awaitable
from typing import Annotated, Any, Literal, TypedDict, TypeVar

import msgspec

from headrace.api.exchange import Exchange
from headrace.api.services import Services
from headrace.api.v2 import descriptions, model_control
from headrace.api.v2.http_bodies import read_plain_body
from headrace.api.v2.shared_memory import Kind
from headrace.core import json_body
from headrace.core.config_json import config_to_json
from headrace.core.errors import InvalidRequestError, quoted
from headrace.telemetry.log_settings import LOG_SETTINGS

_T = TypeVar("_T")
_Size = Annotated[int, msgspec.Meta(ge=0, lt=2**63 - 1)]
_MAX_BODY_BYTES = 1 << 20


class IndexBody(msgspec.Struct):
    ready: bool = False


class LoadBody(msgspec.Struct):
    parameters: dict[str, Any] = {}


_Setting = str | int | list[str] | None


class TraceBody(TypedDict, total=False):
    """Null gives a setting back its default."""

    trace_level: _Setting
    trace_rate: _Setting
    trace_count: _Setting
    log_frequency: _Setting


class LogBody(TypedDict, total=False):
    log_info: bool
    log_warning: bool
    log_error: bool
    log_verbose_level: int
    log_format: Literal["default", "ISO8601"]


class SystemRegionBody(msgspec.Struct):
    key: str
    byte_size: _Size
    offset: _Size = 0


class CudaHandle(msgspec.Struct):
    b64: bytes


class CudaRegionBody(msgspec.Struct):
    raw_handle: CudaHandle
    device_id: int
    byte_size: _Size


async def live(services: Services, exchange: Exchange) -> None:
    await _reply(exchange, {"live": True})


async def ready(services: Services, exchange: Exchange) -> None:
    is_ready = services.catalog.is_ready
    await _reply(exchange, {"ready": is_ready}, 200 if is_ready else 503)


async def server_metadata(services: Services, exchange: Exchange) -> None:
    await _reply(exchange, descriptions.server_metadata())


async def model_ready(
    services: Services, exchange: Exchange, model: str, version: str = ""
) -> None:
    if model not in services.catalog.entries:
        services.catalog.find(model)
    is_ready = descriptions.is_model_ready(services.catalog, model, version)
    await _reply(exchange, {"name": model, "ready": is_ready}, 200 if is_ready else 503)


async def metadata(services: Services, exchange: Exchange, model: str, version: str = "") -> None:
    await _reply(exchange, descriptions.model_metadata(services.catalog, model, version))


async def config(services: Services, exchange: Exchange, model: str, version: str = "") -> None:
    await _reply(exchange, config_to_json(services.catalog.find(model, version).config))


async def stats(services: Services, exchange: Exchange, model: str = "", version: str = "") -> None:
    await _reply(exchange, descriptions.statistics(services.catalog, model, version))


async def index(services: Services, exchange: Exchange) -> None:
    only_ready = (await _read(exchange, IndexBody)).ready
    await _reply(exchange, await descriptions.repository_index(services, only_ready=only_ready))


async def load(services: Services, exchange: Exchange, model: str) -> None:
    parameters = (await _read(exchange, LoadBody, services.settings.max_body_bytes)).parameters
    for key, value in parameters.items():
        if key.startswith(model_control.FILE_PREFIX):
            try:
                parameters[key] = base64.b64decode("".join(str.split(value)), validate=True)
            except (ValueError, TypeError):
                raise InvalidRequestError(f"The parameter {quoted(key)} must be base64.") from None
    await model_control.load(services.control, model, parameters)
    await exchange.respond(200, b"")


async def unload(services: Services, exchange: Exchange, model: str) -> None:
    parameters = (await _read(exchange, LoadBody)).parameters
    await model_control.unload(services.control, model, parameters)
    await exchange.respond(200, b"")


async def register_system(services: Services, exchange: Exchange, region: str) -> None:
    body = await _read(exchange, SystemRegionBody)
    services.memory.register_system(region, body.key, body.offset, body.byte_size)
    await exchange.respond(200, b"")


async def register_cuda(services: Services, exchange: Exchange, region: str) -> None:
    body = await _read(exchange, CudaRegionBody)
    services.memory.register_cuda(region, body.raw_handle.b64, body.device_id, body.byte_size)
    await exchange.respond(200, b"")


async def unregister(kind: Kind, services: Services, exchange: Exchange, region: str = "") -> None:
    services.memory.unregister(kind, region)
    await exchange.respond(200, b"")


async def regions(kind: Kind, services: Services, exchange: Exchange, region: str = "") -> None:
    await _reply(exchange, services.memory.status(kind, region))


async def trace_settings(services: Services, exchange: Exchange, model: str = "") -> None:
    if model:
        services.catalog.find(model)
    if exchange.scope["method"] == "POST":
        given = await _read(exchange, dict[str, _Setting])
        changes = {k: [str(v)] if isinstance(v, str | int) else v for k, v in given.items()}
        services.tracer.update(changes, model)
    await _reply(exchange, services.tracer.settings(model))


async def log_settings(services: Services, exchange: Exchange) -> None:
    if exchange.scope["method"] == "POST":
        LOG_SETTINGS.update(await _read(exchange, dict[str, Any]))
    await _reply(exchange, LOG_SETTINGS.settings())


async def _read(exchange: Exchange, shape: type[_T], limit_bytes: int = _MAX_BODY_BYTES) -> _T:
    body = await read_plain_body(exchange, limit_bytes)
    return json_body.convert(json_body.parse_object(body or b"{}"), shape)


def _reply(exchange: Exchange, document: object, status: int = 200) -> Awaitable[None]:
    return exchange.respond(status, msgspec.json.encode(document))
