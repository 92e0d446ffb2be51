"""Turns a model's instance groups into the needs of its workers."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from headrace.core.errors import OperatorError
from headrace.repository.hub.cache import cached_snapshot
from headrace.repository.layout.tensors import TensorSource
from headrace.repository.placement.footprint import Footprint, count_of, footprint_of, ranks_of
from headrace.repository.placement.outline import Outline
from headrace.repository.source import EMBEDDED, Instances, ModelSource, WorkerGroup
from headrace.repository.tensor_instances import has_gpu_build, instances_of, with_defaults
from headrace.workers.hardware import Machine
from headrace_backends.contract.kinds import BACKENDS
from headrace_engines.contract.embedded_options import parse_options, refuse_split
from headrace_engines.contract.launch import StartError
from headrace_engines.contract.shards import rank_counts, rank_fault
from headrace_engines.contract.sizing import Room, plan_sizes
from headrace_engines.contract.weights import weight_bytes

Gpus = tuple[int, ...]

# CUDA's context and a framework's workspace.
_INSTANCE_BYTES = 1 << 30
# Options under which the ranks need not divide the heads that config.json gives.
_OTHER_HEADS = {"hf_overrides", "enable_attention_dp"}


@dataclass(frozen=True)
class Need:
    """Of one worker."""

    model: str
    gpus: Gpus | None
    """None leaves the choice open. Empty is the CPU."""

    footprint: Footprint
    ranks: int = 1
    group: WorkerGroup | None = None
    """None for an instance of a tensor model."""

    former_gpus: Gpus = ()
    """Of the worker whose place it takes."""


class HeadsError(OperatorError):
    def __init__(self, message: str, counts: list[int]) -> None:
        super().__init__(message)
        self.counts = counts
        """Of ranks, that would divide them."""


def tensor_needs(source: TensorSource, machine: Machine) -> list[Need]:
    """What it takes of a GPU is a guess, so it is never refused for it."""
    config = with_defaults(source, len(machine.gpus), has_builds=machine.is_described)
    guess = _INSTANCE_BYTES + (2 * _file_bytes(source) if machine.gpus else 0)
    if limit := config.parameters.get("gpu_mem_limit"):
        with contextlib.suppress(ValueError):
            guess = _INSTANCE_BYTES + max(int(limit.string_value), 0)
    return [
        Need(source.name, (each.gpu,) if each.kind == "GPU" else (), Footprint(0, guess, guess))
        for each in instances_of(config)
    ]


def language_needs(source: ModelSource, outline: Outline, machine: Machine) -> list[Need]:
    """Raises OperatorError."""
    needs = []
    for group in source.groups:
        refuse_bounds(group)
        refuse_options(group)
        _refuse_ranks(group, outline)
        why_cpu = _why_on_cpu(group, outline, machine)
        footprint = footprint_of(group, outline, on_gpu=why_cpu is None)
        _refuse_sizes(footprint)
        ranks = ranks_of(group.options)
        for instances in _at_most(group):
            wants_gpu = instances.kind == "gpu" or group.options.get("device") == "cuda"
            if why_cpu is None:
                places = _named_gpus(instances, ranks, machine)
            elif wants_gpu and instances.count:
                asks = "device is cuda"
                if instances.kind == "gpu":
                    asks = "instance_group asks for KIND_GPU"
                remedy = "use KIND_MODEL" if instances.kind == "gpu" else "set it to auto"
                raise OperatorError(f"{asks}, but {why_cpu}: {remedy}")
            else:
                places = [()] * instances.count
            needs += [Need(source.name, gpus, footprint, ranks, group) for gpus in places]
    return needs


def places_itself(options: Mapping[str, object]) -> bool:
    """vLLM can spread one worker's ranks over hosts of its own finding."""
    hosts = count_of(options, "nnodes") or 1
    return hosts > 1 or options.get("distributed_executor_backend") == "ray"


def refuse_bounds(group: WorkerGroup) -> None:
    if group.max_replicas is not None and not 0 < group.count <= group.max_replicas:
        raise OperatorError(
            f"to scale up to {group.max_replicas} replicas, it must start with 1 to that many, "
            f"not {group.count}"
        )


def _at_most(group: WorkerGroup) -> tuple[Instances, ...]:
    """The workers that it may grow to have their places from the start."""
    if group.max_replicas is None:
        return group.instances
    named = dict.fromkeys(gpu for each in group.instances for gpu in each.gpus)
    return (Instances(group.max_replicas, gpus=tuple(named)),)


def refuse_options(group: WorkerGroup) -> None:
    """The other engines judge their own."""
    if group.engine != EMBEDDED:
        return
    try:
        options = parse_options(group.options)
        if group.role != "both":
            refuse_split(options)
    except StartError as error:
        raise OperatorError(str(error)) from None


def _refuse_ranks(group: WorkerGroup, outline: Outline) -> None:
    ranks, shape = count_of(group.options, "tensor_parallel_size") or 1, outline.shape
    if shape is None or ranks == 1 or group.options.keys() & _OTHER_HEADS:
        return
    # Other families share their keys and values in ways of their own.
    is_sure = outline.is_llama or shape.heads % ranks
    if is_sure and (fault := rank_fault(shape.heads, shape.kv_heads, ranks)):
        raise HeadsError(fault, rank_counts(shape.heads, shape.kv_heads))


def _refuse_sizes(footprint: Footprint) -> None:
    """Those that no amount of memory would mend."""
    if footprint.is_exact and footprint.demand is not None:
        try:
            plan_sizes(footprint.demand, Room(footprint.floor_bytes, 0, 0))
        except StartError as error:
            raise OperatorError(str(error)) from None


def _why_on_cpu(group: WorkerGroup, outline: Outline, machine: Machine) -> str | None:
    device = group.options.get("device")
    if not machine.gpus:
        return "there is no GPU here"
    if device == "cpu":
        return "device is cpu"
    if places_itself(group.options):
        return "the engine is to find its own hosts"
    # If the operator insists, the engine says what it lacks.
    if group.engine != EMBEDDED or device == "cuda":
        return None
    if outline.shape is not None and not outline.is_llama:
        return "the embedded engine runs only the Llama family on a GPU"
    if group.options.get("quantization") or group.options.get("kv_cache_dtype") == "int8":
        return "the embedded engine quantises only on the CPU"
    has_own_packages = machine.is_described or group.interpreter is not None
    if not (has_own_packages or (has_gpu_build(BACKENDS["pytorch"]) and find_spec("triton"))):
        return "the embedded engine needs triton and torch's CUDA build for it"
    return None


def _named_gpus(instances: Instances, ranks: int, machine: Machine) -> list[Gpus | None]:
    """One entry for each replica."""
    gpus, count, present = instances.gpus, instances.count, len(machine.gpus)
    if gpus and max(gpus) >= present:
        raise OperatorError(f"GPU {max(gpus)} is named, but those here are 0 to {present - 1}")
    if instances.kind == "gpu" or (instances.kind == "auto" and ranks == 1):
        if ranks > 1:
            raise OperatorError(f"KIND_GPU gives a worker one GPU, not {ranks}: use KIND_MODEL")
        return [(gpu,) for gpu in gpus or range(present) for _ in range(count)]
    if not gpus:
        return [None] * count
    if len(gpus) < ranks:
        raise OperatorError(f"a worker needs {ranks} GPUs, but only {len(gpus)} are named")
    if ranks > 1 and any(machine.gpus[gpu].is_mig for gpu in gpus):
        raise OperatorError("MIG instances cannot be ranks of one worker: name whole GPUs")
    starts = [replica % (len(gpus) // ranks) * ranks for replica in range(count)]
    return [gpus[start : start + ranks] for start in starts]


def _file_bytes(source: TensorSource) -> int:
    path = (source.hub_model and cached_snapshot(source.hub_model)) or source.file
    with contextlib.suppress(OSError):
        if path.is_dir() and (size := weight_bytes(path)):
            return size
        # Weights may lie beside the file that is named.
        folder: Path = path if path.is_dir() else path.parent
        return sum(each.stat().st_size for each in folder.rglob("*") if each.is_file())
    return 0
