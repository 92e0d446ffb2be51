"""Turns a tensor model's instance groups into instances, and fills in its configuration."""

from dataclasses import dataclass
from importlib import metadata

from headrace.batching.rate_limiter import Resource
from headrace.batching.sequences import DEFAULT_IDLE_US
from headrace.core.errors import OperatorError
from headrace.core.protos.model_config_pb2 import ModelConfig, ModelInstanceGroup, ModelRateLimiter
from headrace.repository.layout.tensors import TensorSource
from headrace_backends.contract.kinds import BackendKind, kind_of

_CPU, _GPU, _AUTO = (
    ModelInstanceGroup.KIND_CPU,
    ModelInstanceGroup.KIND_GPU,
    ModelInstanceGroup.KIND_AUTO,
)


@dataclass(frozen=True)
class TensorInstance:
    name: str
    kind: str
    gpu: int
    rate: ModelRateLimiter

    @property
    def needs(self) -> dict[Resource, int]:
        device = self.gpu if self.kind == "GPU" else -1
        return {
            (each.name, None if getattr(each, "global") else device): each.count
            for each in self.rate.resources
        }


def with_defaults(source: TensorSource, gpu_count: int, *, has_builds: bool = False) -> ModelConfig:
    """As Triton shows a configuration, with its instance groups settled for this machine."""
    config = ModelConfig()
    config.CopyFrom(source.config_file.config)
    config.name, config.backend = source.name, source.backend
    kind = kind_of(source.backend)
    if kind.files:
        config.default_model_filename = config.default_model_filename or source.file.name
    config.platform = _platform(kind, config.platform, source.file.suffix)
    if config.version_policy.WhichOneof("policy_choice") is None:
        config.version_policy.latest.num_versions = 1
    for side in ("input_pinned_memory", "output_pinned_memory"):
        if not config.optimization.HasField(side):
            getattr(config.optimization, side).enable = True
    if config.HasField("sequence_batching"):
        sequences = config.sequence_batching
        sequences.max_sequence_idle_microseconds = (
            sequences.max_sequence_idle_microseconds or DEFAULT_IDLE_US
        )
    if not config.instance_group:
        config.instance_group.add(name=config.name)
    prefers_gpu = gpu_count > 0 and (kind.gpu_builds != () if has_builds else has_gpu_build(kind))
    for at, group in enumerate(config.instance_group):
        group.name = group.name or f"{config.name}_{at}"
        group.count = group.count or 1
        has_its_gpus = max(group.gpus, default=0) < gpu_count
        if group.kind == _AUTO:
            group.kind = _GPU if prefers_gpu and has_its_gpus else _CPU
        if group.kind == _GPU and not has_its_gpus:
            here = f"the GPUs here are 0 to {gpu_count - 1}: name those, or use KIND_CPU"
            where = source.config_file.where("instance_group", at, "kind")
            fault = here if gpu_count else "there is no GPU here: use KIND_CPU"
            raise OperatorError(f"{where}: {fault}")
        if group.kind == _GPU and not group.gpus:
            group.gpus.extend(range(gpu_count))
    return config


def instances_of(config: ModelConfig) -> list[TensorInstance]:
    """Of KIND_GPU, a group has `count` on each of its GPUs."""
    return [
        TensorInstance(
            f"{group.name}_{number}",
            ModelInstanceGroup.Kind.Name(group.kind).removeprefix("KIND_"),
            gpu,
            group.rate_limiter,
        )
        for group in config.instance_group
        if not group.passive
        for number in range(group.count)
        for gpu in (group.gpus if group.kind == _GPU else [0])
    ]


def _platform(kind: BackendKind, given: str, suffix: str) -> str:
    if given in kind.platforms or not kind.platforms:
        return given
    fitting = (name for name, file in kind.platforms.items() if suffix and file.endswith(suffix))
    return next(fitting, next(iter(kind.platforms)))


def has_gpu_build(kind: BackendKind) -> bool:
    builds = kind.gpu_builds
    return builds is None or any(any(metadata.distributions(name=name)) for name in builds)
