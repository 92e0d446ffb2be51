"""What the server tells of itself and its models, as the protocol's JSON."""

import asyncio
import contextlib
from typing import Any

from headrace import __version__
from headrace.access.rights import Right
from headrace.api.services import Services
from headrace.core.errors import OperatorError, UnavailableError, UnknownModelError
from headrace.core.signature import TensorSpec
from headrace.repository.catalog import UNLOADED, Catalog

Document = dict[str, Any]

_EXTENSIONS = (
    *("classification", "model_repository", "schedule_policy", "model_configuration"),
    *("system_shared_memory", "cuda_shared_memory", "binary_tensor_data", "parameters"),
    *("statistics", "trace", "logging", "generate", "sequence"),
    "model_repository(unload_dependents)",
)
# An object store that takes longer is listed as it was last seen.
_LOOK_S = 3.0
_WITHHELD = "it failed to load; the server's log says why"


def server_metadata() -> Document:
    return {"name": "headrace", "version": __version__, "extensions": list(_EXTENSIONS)}


def is_model_ready(catalog: Catalog, name: str, version: str) -> bool:
    with contextlib.suppress(UnavailableError, UnknownModelError):
        return catalog.find(name, version).is_ready
    return False


def model_metadata(catalog: Catalog, name: str, version: str) -> Document:
    model = catalog.find(name, version)
    versions = [model.version] if version else sorted(catalog.entries[name].serving)
    return {
        "name": name,
        "versions": list(map(str, versions)),
        "platform": model.config.platform or model.config.backend,
        "inputs": list(map(_tensor, model.signature.inputs.values())),
        "outputs": list(map(_tensor, model.signature.outputs.values())),
    }


def statistics(catalog: Catalog, name: str, version: str) -> Document:
    """With no name, of all models. With no version, of all that serve."""
    named = [catalog.find(name, version)] if name else []
    models = named if version else [m for m in catalog.served() if name in ("", m.name)]
    return {
        "model_stats": [
            {"name": model.name, "version": str(model.version), **model.stats.report()}
            for model in models
        ]
    }


async def repository_index(services: Services, *, only_ready: bool) -> list[Document]:
    if not only_ready:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(services.control.store.look(), _LOOK_S)
    return await known_index(services, only_ready=only_ready)


async def known_index(services: Services, *, only_ready: bool) -> list[Document]:
    """With the buckets as they were last listed."""
    catalog, store = services.catalog, services.control.store
    shows_reasons = Right.CONTROL in services.key.rights
    try:
        folders = {} if only_ready else await asyncio.to_thread(store.scan)
    except OperatorError:
        raise UnavailableError("A model repository cannot be read.") from None
    rows: list[Document] = []
    names = {*filter(services.caller.may_call, folders), *catalog.entries}
    for name in sorted(filter(str.isprintable, names)):
        states: dict[int | None, tuple[str, str]] = {}
        if (entry := catalog.entries.get(name)) is not None:
            states.update(entry.others.items())
            for number, model in entry.serving.items():
                states[number] = ("READY", "") if model.is_ready else ("LOADING", "")
            if entry.failure and not states:
                states[None] = "UNAVAILABLE", entry.failure
        if not states and name in folders:
            rows.append({"name": name})
        for version in sorted(states, key=lambda number: number or 0):
            state, reason = states[version]
            row = {"name": name, "version": "" if version is None else str(version), "state": state}
            is_told = shows_reasons or reason in ("", UNLOADED)
            row["reason"] = store.without_paths(reason) if is_told else _WITHHELD
            if state == "READY" or not only_ready:
                rows.append({key: value for key, value in row.items() if value})
    return rows


def _tensor(spec: TensorSpec) -> Document:
    return {"name": spec.name, "datatype": spec.datatype, "shape": list(spec.shape)}
