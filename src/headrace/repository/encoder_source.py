"""What only the hub can settle: an encoder's files, and whether a name is an encoder at all."""

import dataclasses
from pathlib import Path

from headrace.core.errors import OperatorError
from headrace.core.protos.model_config_pb2 import ModelConfig, ModelInstanceGroup
from headrace.repository.hub.cache import SAFETENSORS, TORCH_WEIGHTS, Needs
from headrace.repository.hub.fetching import fetch_outline, folder_of
from headrace.repository.layout.encoders import HUGGINGFACE, is_encoder
from headrace.repository.layout.model_config import ConfigFile
from headrace.repository.layout.reading import Source
from headrace.repository.layout.tensors import TensorSource
from headrace.repository.source import HubModel, ModelSource
from headrace_engines.contract.launch import Progress

_KINDS = {
    "auto": ModelInstanceGroup.KIND_AUTO,
    "cpu": ModelInstanceGroup.KIND_CPU,
    "cuda": ModelInstanceGroup.KIND_GPU,
}
_PARAMETERS = {
    "dtype": "dtype",
    "max_model_len": "max_length",
    "trust_remote_code": "trust_remote_code",
    "allow_pickle": "allow_pickle",
}


async def settled(source: Source, progress: Progress) -> Source:
    """Raises OperatorError. It does not wait, unless there is something to download."""
    if isinstance(source, ModelSource) and source.may_be_encoder:
        source = await outlined(source)
    if isinstance(source, TensorSource) and source.hub_model is not None:
        parameters = source.config_file.config.parameters
        formats = (SAFETENSORS, TORCH_WEIGHTS) if "allow_pickle" in parameters else (SAFETENSORS,)
        needs = Needs(formats, "trust_remote_code" in parameters, is_encoder=True)
        checkpoint = await folder_of(source.hub_model, progress, needs)
        return dataclasses.replace(source, file=checkpoint, hub_model=None)
    return source


async def outlined(source: ModelSource | TensorSource) -> ModelSource | TensorSource:
    """Settled as far as it can be without its weights. Raises OperatorError."""
    if isinstance(source, ModelSource):
        folder = await fetch_outline(source.location)
        if source.may_be_encoder and folder is not None and is_encoder(folder):
            return _as_tensor_model(source, folder)
    return source


def _as_tensor_model(source: ModelSource, folder: Path) -> TensorSource:
    group, *prefillers = source.groups
    config = ModelConfig()
    instances = config.instance_group.add(name=HUGGINGFACE, count=group.instances[0].count)
    of_llms = {
        "tokenizer": source.tokenizer,
        "chat_template": source.chat_template,
        "tool_call_parser": source.tool_call_parser,
        "reasoning_parser": source.reasoning_parser,
        "lora_modules": source.adapters or None,
        "max_replicas": group.max_replicas,
        "prefill_replicas": prefillers or None,
    }
    if not group.count:
        raise OperatorError("--replicas 0 is for LLMs, and this is an encoder")
    for name, value in {**of_llms, **group.options}.items():
        if name == "max_num_seqs":
            config.max_batch_size = min(int(str(value)), 2**31 - 1)
        elif name == "device" and str(value) in _KINDS:
            instances.kind = _KINDS[str(value)]
        elif name in _PARAMETERS:
            config.parameters[_PARAMETERS[name]].string_value = str(value)
        elif value is not None:
            raise OperatorError(f"--{name.replace('_', '-')} is for LLMs, and this is an encoder")
    file = ConfigFile(config, source.name)
    hub_model = source.location if isinstance(source.location, HubModel) else None
    return TensorSource(source.name, 1, HUGGINGFACE, folder, folder, file, {}, hub_model=hub_model)
