"""What only the hub can settle: an encoder's files, and whether a name is an encoder at all."""

import dataclasses
from pathlib import Path

from headrace.core.errors import OperatorError
from headrace.core.protos.model_config_pb2 import ModelConfig
from headrace.repository.encoder_layout import HUGGINGFACE, is_encoder
from headrace.repository.hub_cache import SAFETENSORS, TORCH_WEIGHTS, Needs
from headrace.repository.layout import Source
from headrace.repository.loading import fetch_outline, folder_of
from headrace.repository.model_config import ConfigFile
from headrace.repository.source import HubModel, ModelSource
from headrace.repository.tensor_layout import TensorSource
from headrace_engines.contract.launch import Progress

_PARAMETERS = {
    "dtype": "dtype",
    "max_model_len": "max_length",
    "trust_remote_code": "trust_remote_code",
}


async def settled(source: Source, progress: Progress) -> Source:
    """Raises OperatorError. It does not wait, unless there is something to download."""
    if isinstance(source, ModelSource) and source.may_be_encoder:
        folder = await fetch_outline(source.location)
        if folder is not None and is_encoder(folder):
            source = _as_tensor_model(source, folder)
    if isinstance(source, TensorSource) and source.hub_model is not None:
        with_code = "trust_remote_code" in source.config_file.config.parameters
        needs = Needs((SAFETENSORS, TORCH_WEIGHTS), with_code, is_encoder=True)
        checkpoint = await folder_of(source.hub_model, progress, needs)
        return dataclasses.replace(source, file=checkpoint, hub_model=None)
    return source


def _as_tensor_model(source: ModelSource, folder: Path) -> TensorSource:
    (group,) = source.groups
    config = ModelConfig()
    config.instance_group.add(name=HUGGINGFACE, count=group.instances[0].count)
    texts = {"tokenizer": source.tokenizer, "chat_template": source.chat_template}
    for name, value in {**group.options, **texts}.items():
        if name == "max_num_seqs":
            config.max_batch_size = min(int(str(value)), 2**31 - 1)
        elif name in _PARAMETERS:
            config.parameters[_PARAMETERS[name]].string_value = str(value)
        elif value is not None:
            raise OperatorError(f"--{name.replace('_', '-')} is for LLMs, and this is an encoder")
    file = ConfigFile(config, source.name)
    hub_model = source.location if isinstance(source.location, HubModel) else None
    return TensorSource(source.name, 1, HUGGINGFACE, folder, folder, file, {}, hub_model=hub_model)
