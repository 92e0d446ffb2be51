"""The fields of a configuration that are accepted, but not acted on."""

from collections.abc import Iterator
from fnmatch import fnmatchcase

from google.protobuf.message import Message

from headrace.core.config_fields import Field
from headrace.core.protos.model_config_pb2 import ModelConfig
from headrace.repository.layout.backend_choice import ENSEMBLE
from headrace.repository.layout.instance_groups import GPU_PARAMETER
from headrace.workers.environments import ENGINES
from headrace_backends.contract.kinds import kind_of

# A pattern covers all below it. Fields that are refused stand here too, as they have their error.
_OF_ALL = (
    *("name", "platform", "backend", "version_policy", "metric_tags", "model_transaction_policy"),
    "model_repository_agents",
    *("instance_group.name", "instance_group.count", "instance_group.kind", "instance_group.gpus"),
)
_OF_LANGUAGE_MODELS = (*_OF_ALL, "input", "output", f"parameters.{GPU_PARAMETER}")
_OF_TENSOR_MODELS = (
    *_OF_ALL,
    *("max_batch_size", "dynamic_batching", "default_model_filename", "model_warmup"),
    *(f"{side}.{key}" for side in ("input", "output") for key in ("name", "data_type", "dims")),
    *("input.reshape", "input.optional", "input.allow_ragged_batch", "input.format"),
    *("output.reshape", "output.label_filename", "instance_group.passive"),
    *("response_cache", "instance_group.rate_limiter", "sequence_batching"),
    # Triton writes these two into every configuration that it gives out.
    *("optimization.input_pinned_memory", "optimization.output_pinned_memory"),
)
_OF_ENSEMBLES = (
    *(each for each in _OF_ALL if not each.startswith("instance_group")),
    *("max_batch_size", "input", "output", "response_cache", "ensemble_scheduling"),
)


def unused_fields(config: ModelConfig, backend: str) -> dict[str, Field]:
    """By name, each with its first place."""
    found: dict[str, Field] = {}
    for field in _unused(config, (), _acted_on(backend)):
        found.setdefault(_dotted(field), field)
    return found


def _acted_on(backend: str) -> tuple[str, ...]:
    if backend == ENSEMBLE:
        return _OF_ENSEMBLES
    if backend in ENGINES:
        return _OF_LANGUAGE_MODELS
    kind = kind_of(backend)
    return (*_OF_TENSOR_MODELS, *kind.fields, *(f"parameters.{key}" for key in kind.parameters))


def _unused(message: Message, path: Field, acted_on: tuple[str, ...]) -> Iterator[Field]:
    for descriptor, value in message.ListFields():
        field = (*path, descriptor.name)
        if _is_among(field, acted_on):
            continue
        if descriptor.name == "parameters":
            yield from (f for key in sorted(value) if not _is_among(f := (*field, key), acted_on))
        elif any(pattern.startswith(f"{_dotted(field)}.") for pattern in acted_on):
            for at, block in enumerate([value] if isinstance(value, Message) else value):
                yield from _unused(block, (*field, at), acted_on)
        else:
            yield field


def _is_among(field: Field, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(_dotted(field), pattern) for pattern in patterns)


def _dotted(field: Field) -> str:
    return ".".join(part for part in field if isinstance(part, str))
