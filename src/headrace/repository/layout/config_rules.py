"""What can be wrong with a configuration. Each fault has its field, and says what to do."""

from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from headrace.core.config_fields import Faults, Field
from headrace.core.errors import quoted
from headrace.core.protos.model_config_pb2 import (
    TYPE_INVALID,
    DataType,
    ModelConfig,
    ModelInput,
    ModelInstanceGroup,
    ModelOutput,
)
from headrace.core.signature import can_reshape, is_datatype
from headrace.pipelines.graph import faults_of_graph
from headrace.repository.layout.sequence_rules import faults_of_sequences
from headrace.repository.source import MAX_REPLICAS


def faults_of_any_model(config: ModelConfig, name: str) -> Faults:
    if config.name and config.name != name:
        yield (
            ("name",),
            f"the name {quoted(config.name)} is not the folder's, {name!r}: change or remove it",
        )
    if config.model_repository_agents.agents:
        yield (
            ("model_repository_agents",),
            "repository agents are not supported: check or decrypt the files before they reach "
            "the repository, and remove this block",
        )
    for at, group in enumerate(config.instance_group):
        if group.kind not in ModelInstanceGroup.Kind.values():
            yield ("instance_group", at, "kind"), f"there is no kind {group.kind}: use KIND_CPU"
        if not 0 <= group.count <= MAX_REPLICAS or min(group.gpus, default=0) < 0:
            yield (
                ("instance_group", at),
                f"count must be from 1 to {MAX_REPLICAS}, and gpus from 0 up",
            )
    policy = config.version_policy
    if policy.HasField("latest") and not policy.latest.num_versions:
        yield ("version_policy",), "num_versions must be 1 or more"
    if policy.HasField("specific") and not policy.specific.versions:
        yield ("version_policy",), "specific has no versions: list one or more"


def faults_of_ensemble(config: ModelConfig) -> Faults:
    yield from faults_of_tensor_model(config, is_complete=True)
    yield from faults_of_graph(config)


def faults_of_tensor_model(config: ModelConfig, *, is_complete: bool) -> Faults:
    """Until it is complete, what the model's file may yet supply is not missed."""
    if config.max_batch_size < 0:
        yield ("max_batch_size",), "max_batch_size must be 0, for no batch axis, or more"
    for side in ("input", "output"):
        tensors: Sequence[ModelInput | ModelOutput] = getattr(config, side)
        names = [tensor.name for tensor in tensors]
        for at, tensor in enumerate(tensors):
            if not tensor.name or tensor.name in names[:at]:
                yield (side, at, "name"), f"each {side} needs a name of its own"
            for part, fault in _tensor_faults(tensor, is_complete):
                yield (side, at, part), f"{side} {quoted(tensor.name)}: {fault}"
    for field, file in _files(config):
        if leaves_folder(file):
            yield field, f"{quoted(file)} is outside the model's folder: move the file into it"
    if config.instance_group and all(group.passive for group in config.instance_group):
        yield ("instance_group",), "every instance is passive, so none would answer"
    yield from _batching_faults(config, is_complete)
    if config.HasField("sequence_batching"):
        yield from faults_of_sequences(config)
    is_stateful = config.HasField("sequence_batching") or config.model_transaction_policy.decoupled
    if config.response_cache.enable and is_stateful:
        yield ("response_cache",), "a decoupled or stateful model cannot be cached: remove this"
    yield from _warmup_faults(config, is_complete)
    if is_complete:
        if not config.input and not config.output:
            yield (), "the model has no input and no output: list them in config.pbtxt"
        yield from _ragged_faults(config)


def leaves_folder(path: str) -> bool:
    return "\0" in path or path.startswith(("/", "~/")) or ".." in PurePosixPath(path).parts


def _tensor_faults(
    tensor: ModelInput | ModelOutput, is_complete: bool
) -> Iterator[tuple[str, str]]:
    is_known = tensor.data_type in DataType.values()
    if not is_known or (is_complete and tensor.data_type == TYPE_INVALID):
        yield "data_type", "give it a data_type, such as TYPE_FP32"
    if is_complete and not tensor.dims:
        yield "dims", "give it dims; a scalar has dims [1] and an empty reshape"
    shape = list(tensor.reshape.shape)
    if min([*tensor.dims, *shape], default=0) < -1:
        yield "dims", "a size must be 0 or more, or -1 for any"
    elif tensor.dims and tensor.HasField("reshape") and not can_reshape(tensor.dims, shape):
        yield (
            "reshape",
            f"{list(tensor.dims)} and {shape} must hold as many elements, "
            "with their -1s in matching places",
        )


def _files(config: ModelConfig) -> Iterator[tuple[Field, str]]:
    yield ("default_model_filename",), config.default_model_filename
    for at, output in enumerate(config.output):
        yield ("output", at, "label_filename"), output.label_filename
    for at, state in enumerate(config.sequence_batching.state):
        for initial in state.initial_state:
            yield ("sequence_batching", 0, "state", at), initial.data_file
    for at, sample in enumerate(config.model_warmup):
        for given in sample.inputs.values():
            yield ("model_warmup", at, "inputs"), given.input_data_file


def _batching_faults(config: ModelConfig, is_complete: bool) -> Faults:
    batching, block = config.dynamic_batching, ("dynamic_batching", 0)
    largest = config.max_batch_size or (0 if is_complete else 2**31)
    if not all(0 < size <= largest for size in batching.preferred_batch_size):
        yield (
            (*block, "preferred_batch_size"),
            f"each preferred_batch_size must be from 1 to max_batch_size, {config.max_batch_size}",
        )
    levels = batching.priority_levels
    if levels and not 0 < batching.default_priority_level <= levels:
        yield (*block, "priority_levels"), f"set default_priority_level, from 1 to {levels}"
    if not all(0 < level <= levels for level in batching.priority_queue_policy):
        yield (
            (*block, "priority_queue_policy"),
            f"each key of priority_queue_policy must be from 1 to priority_levels, {levels}",
        )
    if batching.preserve_ordering and config.model_transaction_policy.decoupled:
        yield (*block, "preserve_ordering"), "a decoupled model cannot preserve_ordering: remove it"


def _ragged_faults(config: ModelConfig) -> Faults:
    inputs = {each.name for each in config.input}
    for field in ("batch_input", "batch_output"):
        for at, entry in enumerate(getattr(config, field)):
            if len(entry.source_input) != 1 or entry.source_input[0] not in inputs:
                yield (field, at, "source_input"), "source_input must name one of the inputs"
    for at, made in enumerate(config.batch_input):
        if not is_datatype(made.data_type):
            yield ("batch_input", at), "give it a data_type, such as TYPE_INT32"


def _warmup_faults(config: ModelConfig, is_complete: bool) -> Faults:
    for at, sample in enumerate(config.model_warmup):
        if is_complete and sample.batch_size > max(config.max_batch_size, 1):
            yield ("model_warmup", at, "batch_size"), "batch_size must be at most max_batch_size"
        for name, given in sample.inputs.items():
            if not is_datatype(given.data_type) or min(given.dims, default=0) < 0:
                yield (
                    ("model_warmup", at, "inputs", name),
                    f"the warm-up's {quoted(name)} needs a data_type, and dims with no -1",
                )
