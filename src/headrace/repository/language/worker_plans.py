"""Places an LLM's workers on this machine, and makes all that starts them."""

import contextlib
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

from headrace.repository.hub.cache import SAFETENSORS, TORCH_WEIGHTS, Needs
from headrace.repository.hub.fetching import fetch_outline, folder_of, folders_of
from headrace.repository.language.pickles import check_weights, may_unpickle
from headrace.repository.placement.allocator import Allocator
from headrace.repository.placement.footprint import CACHE_BYTES, UTILIZATION
from headrace.repository.placement.needs import places_itself
from headrace.repository.placement.place import Placement
from headrace.repository.source import HubModel, ModelSource, WorkerGroup
from headrace.workers.environments import interpreter_for
from headrace.workers.hardware import Machine
from headrace.workers.process import WorkerPlan
from headrace_backends.contract.checkpoints import ALLOW_PICKLE
from headrace_engines.contract.launch import Progress
from headrace_engines.contract.sizing import GPU_WORKING_BYTES

_TENSORRT_LIMITS = {"free_gpu_memory_fraction", "max_gpu_total_bytes", "max_tokens"}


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
        if group.count:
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


def interpreter_of(group: WorkerGroup, interpreters: Mapping[str, str]) -> str:
    """Raises OperatorError."""
    return interpreter_for(group.engine, group.interpreter or interpreters.get(group.engine))


def worker_plans(
    machine: Machine,
    placements: Sequence[Placement],
    checkpoint: Path,
    tokenizer: Path,
    memory_share: float,
    interpreters: Mapping[str, str],
) -> list[WorkerPlan]:
    """`memory_share` is the model's, of the host's spare memory."""
    plans = []
    for each in placements:
        group = each.need.group
        assert group is not None
        sees_all = not machine.gpus or places_itself(group.options)
        options = {name: value for name, value in group.options.items() if name != ALLOW_PICKLE}
        plans.append(
            WorkerPlan(
                group.engine,
                checkpoint,
                {**options, **_memory_options(machine, each, group)},
                memory_share / len(placements),
                interpreter_of(group, interpreters),
                each.cores,
                None if sees_all else tuple(machine.gpus[gpu].uuid for gpu in each.gpus),
                len(placements),
                role=group.role,
                tokenizer=tokenizer,
                load_timeout_s=group.load_timeout_s,
            )
        )
    return plans


def _memory_options(
    machine: Machine, placement: Placement, group: WorkerGroup
) -> dict[str, object]:
    """What holds the engine to its share, unless the operator has set that."""
    given = {name for name, value in group.options.items() if value is not None}
    if placement.utilization is None or UTILIZATION in given:
        return {}
    if group.engine != "tensorrtllm":
        return {UTILIZATION: placement.utilization}
    # Its own fraction is of what is free after its weights, which depends on who starts first.
    cache, demand = group.options.get("kv_cache_config"), placement.need.footprint.demand
    is_set = CACHE_BYTES in given or (isinstance(cache, dict) and cache.keys() & _TENSORRT_LIMITS)
    if is_set or demand is None or not demand.weight_bytes:
        return {}
    share = min(placement.bytes_on(machine, gpu) for gpu in placement.gpus)
    room = share - demand.weight_bytes - GPU_WORKING_BYTES
    return {CACHE_BYTES: room} if room > 0 else {}
