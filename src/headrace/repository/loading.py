"""Gets a model's files, and a place for its workers on this machine."""

import asyncio
import concurrent.futures
import contextlib
import threading
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TypeVar, cast

from headrace.core.errors import OperatorError
from headrace.repository.hub_cache import (
    INDEX_SUFFIX,
    SAFETENSORS,
    TORCH_WEIGHTS,
    Needs,
    cached_checkpoint,
    cached_snapshot,
)
from headrace.repository.pickles import check_weights, may_unpickle
from headrace.repository.placement.allocator import Allocator
from headrace.repository.placement.outline import outline_of
from headrace.repository.source import HubModel, ModelSource
from headrace.repository.worker_plans import interpreter_of, worker_plans
from headrace.workers.process import WorkerPlan
from headrace_engines.contract.launch import Progress

_T = TypeVar("_T")


@contextlib.asynccontextmanager
async def local_plans(
    source: ModelSource,
    progress: Progress,
    allocator: Allocator,
    memory_share: float,
    interpreters: Mapping[str, str],
    one_replica: bool = False,
) -> AsyncIterator[tuple[Path, Path, list[WorkerPlan]]]:
    """The checkpoint, the tokenizer's folder, and plans whose GPUs are held until it is left."""
    # What can be refused is refused before the weights are downloaded.
    for group in source.groups:
        if any(each.count for each in group.instances):
            interpreter_of(group, interpreters)
    await fetch_outline(source.location)
    with allocator.holding(source, one_replica=one_replica) as placements:
        with_code = any(group.options.get("trust_remote_code") is True for group in source.groups)
        takes_pickles = all(map(may_unpickle, source.groups))
        formats = (SAFETENSORS, TORCH_WEIGHTS) if takes_pickles else (SAFETENSORS,)
        folders = await folders_of(source, progress, Needs(formats, with_code))
        for group in source.groups:
            check_weights(group, folders[0])
        plans = worker_plans(allocator.look(), placements, *folders, memory_share, interpreters)
        for index, (plan, each) in enumerate(zip(plans, placements, strict=True)):
            if each.need.group and (draft := each.need.group.draft):
                plans[index] = await _with_draft(plan, draft, progress)
        yield *folders, plans


async def _with_draft(plan: WorkerPlan, draft: Path | HubModel, progress: Progress) -> WorkerPlan:
    folder = await folder_of(draft, progress, Needs((SAFETENSORS,)))
    config = cast("dict[str, object]", plan.options["speculative_config"]) | {"model": str(folder)}
    return replace(plan, options={**plan.options, "speculative_config": config})


async def fetch_outline(location: Path | HubModel) -> Path | None:
    """Gets the small files that tell a model's kind and size. Gives their folder, if it has any."""
    if isinstance(location, Path):
        return location
    if (cached := cached_snapshot(location)) and (cached / "config.json").exists():
        return cached
    from headrace.repository.hub_download import download_config, download_files  # slow to import

    folder = await in_background(lambda: download_config(location))
    if folder is not None and not outline_of(location).is_llama:
        with contextlib.suppress(OperatorError):  # only a large model has one
            await in_background(lambda: download_files(location, SAFETENSORS + INDEX_SUFFIX))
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
    from headrace.repository.hub_download import download_checkpoint

    return await in_background(lambda: download_checkpoint(location, progress, needs))


async def in_background(work: Callable[[], _T]) -> _T:
    """Like asyncio.to_thread, but Ctrl-C need not wait for the work: a download may take hours."""
    result: concurrent.futures.Future[_T] = concurrent.futures.Future()
    result.set_running_or_notify_cancel()

    def run() -> None:
        try:
            result.set_result(work())
        except BaseException as error:
            result.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(result)
