"""Turns a model's placements on this machine into all that starts its workers."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from headrace.repository.placement.footprint import CACHE_BYTES, UTILIZATION
from headrace.repository.placement.needs import places_itself
from headrace.repository.placement.place import Placement
from headrace.repository.source import WorkerGroup
from headrace.workers.environments import interpreter_for
from headrace.workers.hardware import Machine
from headrace.workers.process import WorkerPlan
from headrace_backends.contract.checkpoints import ALLOW_PICKLE
from headrace_engines.contract.sizing import GPU_WORKING_BYTES

_TENSORRT_LIMITS = {"free_gpu_memory_fraction", "max_gpu_total_bytes", "max_tokens"}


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
    given = {name.replace("-", "_") for name, value in group.options.items() if value is not None}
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
