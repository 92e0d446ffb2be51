"""From a model's location to a folder with its files: its own, the hub's cache, or a download."""

import contextlib
from pathlib import Path

from headrace.core.errors import OperatorError
from headrace.core.tasks import on_daemon_thread
from headrace.repository.hub.cache import (
    INDEX_SUFFIX,
    SAFETENSORS,
    Needs,
    cached_checkpoint,
    cached_snapshot,
)
from headrace.repository.placement.outline import outline_of
from headrace.repository.source import HubModel, ModelSource
from headrace_engines.contract.launch import Progress


async def fetch_outline(location: Path | HubModel) -> Path | None:
    """Gets the small files that tell a model's kind and size. Gives their folder, if it has any."""
    if isinstance(location, Path):
        return location
    if (cached := cached_snapshot(location)) and (cached / "config.json").exists():
        return cached
    from headrace.repository.hub.download import download_config, download_files  # slow to import

    folder = await on_daemon_thread(lambda: download_config(location))
    if folder is not None and not outline_of(location).is_llama:
        with contextlib.suppress(OperatorError):  # only a large model has one
            await on_daemon_thread(lambda: download_files(location, SAFETENSORS + INDEX_SUFFIX))
    return folder


async def folders_of(source: ModelSource, progress: Progress, needs: Needs) -> tuple[Path, Path]:
    """The checkpoint, and the tokenizer's."""
    checkpoint = await folder_of(source.location, progress, needs)
    return checkpoint, await folder_of(source.tokenizer or checkpoint, progress, Needs(()))


async def folder_of(location: Path | HubModel, progress: Progress, needs: Needs) -> Path:
    if isinstance(location, Path):
        return location
    if cached := cached_checkpoint(location, needs):
        return cached
    # The hub's client is slow to import, and most starts have no use for it.
    from headrace.repository.hub.download import download_checkpoint

    return await on_daemon_thread(lambda: download_checkpoint(location, progress, needs))
