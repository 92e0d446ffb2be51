"""What config.pbtxt says about an LLM's replicas."""

from headrace.core.errors import OperatorError, quoted
from headrace.core.protos.model_config_pb2 import ModelInstanceGroup
from headrace.repository.layout.model_config import ConfigFile
from headrace.repository.source import InstanceKind, Instances

GPU_PARAMETER = "GPU_DEVICE_IDS"

# KIND_CPU says where Triton runs an engine's Python shell. The engine still takes its GPUs.
_KINDS: dict[int, InstanceKind] = {
    ModelInstanceGroup.KIND_AUTO: "auto",
    ModelInstanceGroup.KIND_GPU: "gpu",
    ModelInstanceGroup.KIND_CPU: "model",
    ModelInstanceGroup.KIND_MODEL: "model",
}


def read_instances(file: ConfigFile) -> tuple[Instances, ...]:
    pinned = _pinned_gpus(file)
    found = []
    for group in file.config.instance_group:
        gpus = tuple(group.gpus) or (pinned if group.kind == ModelInstanceGroup.KIND_MODEL else ())
        found.append(Instances(group.count or 1, _KINDS.get(group.kind, "auto"), gpus))
    return tuple(found) or (Instances(gpus=pinned),)


def _pinned_gpus(file: ConfigFile) -> tuple[int, ...]:
    parameters = file.config.parameters
    text = parameters[GPU_PARAMETER].string_value if GPU_PARAMETER in parameters else ""
    entries = [entry.strip() for entry in text.split(",")] if text.strip() else []
    gpus = tuple(int(entry) for entry in entries if entry.isdecimal() and len(entry) < 6)
    if len(set(gpus)) != len(entries):
        raise OperatorError(
            f"{file.where('parameters', GPU_PARAMETER)}: {GPU_PARAMETER} must be different "
            f"numbers such as '0,1', not {quoted(text)}"
        )
    return gpus
