"""Brings a LoRA adapter into a model's service."""

import asyncio
from collections.abc import Mapping
from pathlib import Path

from headrace.core import errors
from headrace.core.errors import quoted
from headrace.core.generation import Service
from headrace.fleet.scheduler import FleetScheduler
from headrace.repository.source import HubModel
from headrace_engines.contract.adapters import CONFIG_FILE, WEIGHTS_FILE, digest_of
from headrace_engines.contract.engine_pb2 import Adapter, Sampling, Submit

MAX_ADAPTERS = 4096
_MAX_NAME_CHARS = 256
_ONE_TOKEN = Sampling(max_tokens=1, top_p=1, repetition_penalty=1)


async def load_first_adapters(
    scheduler: FleetScheduler, adapters: Mapping[str, Path | HubModel]
) -> None:
    """Raises OperatorError."""
    for name, location in adapters.items():
        if isinstance(location, HubModel):
            from headrace.repository.hub.download import download_files

            location = await asyncio.to_thread(download_files, location, CONFIG_FILE, WEIGHTS_FILE)
        try:
            await load_adapter(scheduler, name, location)
        except errors.RequestError as error:
            detail = f" {error.detail}" if isinstance(error, errors.InternalError) else ""
            raise errors.OperatorError(f"{location}: {error}{detail}") from None


async def load_adapter(scheduler: FleetScheduler, name: str, folder: Path) -> None:
    """Raises RequestError, and then an adapter that had the name keeps it."""
    if not (0 < len(name) <= _MAX_NAME_CHARS and name.isprintable()):
        raise errors.InvalidRequestError(f"{quoted(name)} cannot name an adapter.", "lora_name")
    if name not in scheduler.adapters and len(scheduler.adapters) >= MAX_ADAPTERS:
        raise errors.ConflictError(f"The model has {MAX_ADAPTERS} adapters: unload one first.")
    try:
        adapter = Adapter(digest=await asyncio.to_thread(digest_of, folder), folder=str(folder))
    except OSError as error:
        raise errors.InvalidRequestError(
            f"The adapter {name!r} needs {CONFIG_FILE} and {WEIGHTS_FILE}, as PEFT saves them, "
            f"but {Path(error.filename or '').name} cannot be read: {error.strerror}.",
            "lora_path",
        ) from None
    # Only an engine knows whether it fits the model. With no worker yet, the first request tells.
    if scheduler.is_ready:
        try:
            await _try_out(scheduler, adapter)
        except errors.InvalidRequestError as error:
            raise errors.InvalidRequestError(
                f"The adapter {name!r} cannot be used. {error}", "lora_path"
            ) from None
    scheduler.adapters.put(name, adapter)


async def _try_out(scheduler: FleetScheduler, adapter: Adapter) -> None:
    submit = Submit(prompt_token_ids=[0], sampling=_ONE_TOKEN, adapter=adapter)
    stream = scheduler.submit(submit, Service(), scheduler.clock())
    try:
        await stream.read()
    finally:
        scheduler.release(stream)
