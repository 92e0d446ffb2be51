"""vLLM's routes for loading and unloading LoRA adapters."""

import os
from collections.abc import Sequence
from pathlib import Path

import msgspec

from headrace.access.rights import Right, Rule
from headrace.api.exchange import Exchange
from headrace.api.route import Route
from headrace.api.services import Services
from headrace.core import errors, json_body
from headrace.core.errors import quoted
from headrace.repository.catalog import Catalog
from headrace.repository.language.adapter_loading import load_adapter
from headrace.repository.language.adapter_names import AdaptedModel, adapters_of, only_adapter


class LoadAdapterBody(msgspec.Struct):
    lora_name: str
    lora_path: str
    base_model_name: str | None = None
    load_inplace: bool = False


class UnloadAdapterBody(msgspec.Struct):
    lora_name: str


async def _load(services: Services, exchange: Exchange, body: bytes) -> None:
    asked = json_body.convert(json_body.parse_object(body), LoadAdapterBody)
    catalog, name = services.catalog, asked.lora_name
    exchange.note_target(name)
    folder = _folder_within(services.settings.adapter_directories, asked.lora_path)
    base_name = asked.base_model_name or _only_language_model(catalog)
    base = catalog.language_model(base_name)
    if name in catalog.entries:
        raise errors.ConflictError(f"{quoted(name)} is the name of a model.", "lora_name")
    if name in base.scheduler.adapters and not asked.load_inplace:
        raise errors.InvalidRequestError(
            f"The adapter {quoted(name)} is loaded already. To replace it, set 'load_inplace'.",
            "lora_name",
        )
    await load_adapter(base.scheduler, name, folder)
    await _respond(exchange, AdaptedModel(base_name, base, name))


async def _unload(services: Services, exchange: Exchange, body: bytes) -> None:
    name = json_body.convert(json_body.parse_object(body), UnloadAdapterBody).lora_name
    exchange.note_target(name)
    if (found := only_adapter(name, adapters_of(services.catalog.language_models, name))) is None:
        raise errors.UnknownModelError(f"There is no adapter {quoted(name)}.", "lora_name")
    found.base.scheduler.adapters.remove(found.adapter)
    await _respond(exchange, found)


async def _respond(exchange: Exchange, model: AdaptedModel) -> None:
    names = {"lora_name": model.adapter, "base_model_name": model.base_name}
    await exchange.respond(200, msgspec.json.encode(names))


def _only_language_model(catalog: Catalog) -> str:
    if len(names := list(catalog.language_models)) != 1:
        raise errors.InvalidRequestError(
            f"This server has {len(names)} LLMs: name one in 'base_model_name'.", "base_model_name"
        )
    return names[0]


def _folder_within(directories: Sequence[Path], given: str) -> Path:
    """Links that the operator has put in a directory are followed. A client's `..` is not."""
    if not directories:
        raise errors.ForbiddenError(
            "Loading adapters is off. Start the server with --lora-directory."
        )
    for directory in directories:
        folder = Path(os.path.normpath(directory / given))
        if folder.is_relative_to(directory) and os.path.isdir(folder):  # noqa: PTH112 (any name)
            return folder
    raise errors.InvalidRequestError(
        f"There is no folder {quoted(given)} within a --lora-directory.", "lora_path"
    )


_LOAD, _UNLOAD = Rule(Right.ADMIN, "adapter.load"), Rule(Right.ADMIN, "adapter.unload")
LOAD_ADAPTER = Route("Load a LoRA adapter", LoadAdapterBody, _load, _LOAD)
UNLOAD_ADAPTER = Route("Unload a LoRA adapter", UnloadAdapterBody, _unload, _UNLOAD)
