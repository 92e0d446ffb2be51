"""What a load request may not bring: a path that leaves the model's folder, or trust in code.

The operator's own files may have both, and a request may repeat what they say.
Each check raises OperatorError.
"""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from headrace.core.errors import OperatorError, quoted
from headrace.core.protos.model_config_pb2 import ModelConfig
from headrace.core.settings_file import read_optional_json_object, read_yaml_mapping
from headrace.repository.hub.cache import INDEX_SUFFIX, shard_names
from headrace.repository.layout.backend_choice import backend_of
from headrace.repository.layout.config_rules import leaves_folder
from headrace.repository.layout.encoders import HUGGINGFACE
from headrace.repository.layout.model_config import ConfigFile
from headrace.repository.layout.serving_file import Serving
from headrace.repository.layout.tensors import ENVIRONMENT, MODEL_DIRECTORY
from headrace.workers.environments import ENGINES
from headrace_backends.contract.checkpoints import ALLOW_PICKLE

_TRUST = ("trust_remote_code", ALLOW_PICKLE)
_LIBRARY = "op_library_filename"
# Of ONNX Runtime and its providers: those that name a file or write one, from where the server is.
_FILE_OPTION = re.compile(
    r"(session|accelerator)\..*(path|(?<!pro)file|dir|folder|name|prefix|config|cache|dump|debug)"
)
_PYTHON_FILES = {"python": "model.py", "dali": "dali.py"}

_PLACES = ("model", "tokenizer", "chat_template")
# The engines have hundreds of others, and many of those name a file or a class.
_PLAIN_OPTIONS = (
    *("revision", "tool_call_parser", "reasoning_parser", "dtype", "quantization", "device"),
    *("max_model_len", "max_num_seqs", "max_num_batched_tokens", "kv_cache_memory_bytes", "seed"),
    *("enable_prefix_caching", "num_threads", "tensor_parallel_size", "pipeline_parallel_size"),
    *("gpu_memory_utilization", "enable_lora", "max_loras", "max_cpu_loras", "max_lora_rank"),
    *("enforce_eager", "block_size", "disable_log_requests", "kv_cache_dtype"),
)


def check_override(given: ModelConfig, own: ModelConfig) -> None:
    for key, value in sorted(set(_settings(given)) - set(_settings(own))):
        if not _may_set(key, value):
            raise OperatorError(_refusal(f"{quoted(key)} to {quoted(value)}"))


def check_code(given: ConfigFile, own: ConfigFile, version: Path, serving: Serving) -> None:
    """A checkpoint's own Python must not be run by calling it a Python model."""
    if (backend := backend_of(given, version, serving)) not in _PYTHON_FILES:
        return
    name, own_name = (
        f.config.default_model_filename or _PYTHON_FILES[backend] for f in (given, own)
    )
    with contextlib.suppress(OperatorError):
        if name == own_name and backend_of(own, version, serving) == backend:
            return
    if not leaves_folder(name) and os.path.exists((version / name).parent / "config.json"):  # noqa: PTH110 (any name)
        raise OperatorError(_refusal(f"the model to a checkpoint's {quoted(name)}"))


def check_upload(given: ConfigFile, version: Path, serving: Serving) -> None:
    """Before any file that it names is read."""
    for key in ("python", "extra_workers"):
        if getattr(serving, key) != getattr(Serving(), key):
            raise OperatorError(f"{version.parent / 'serving.toml'}: {_refusal(repr(key))}")
    if backend_of(given, version, serving) not in (*ENGINES, HUGGINGFACE):
        return
    for file in (*version.rglob("model.json"), *version.rglob("model.yaml")):
        read = read_yaml_mapping if file.suffix == ".yaml" else read_optional_json_object
        for key, value in read(file).items():
            if key in _PLACES:
                _check_place(file, str(value), version.parent)
            elif key not in _PLAIN_OPTIONS or leaves_folder(str(value)):
                raise OperatorError(f"{file}: {_refusal(quoted(str(key)))}")
    for place in read_optional_json_object(file := version / "multi_lora.json").values():
        _check_place(file, str(place), version.parent)
    for file in version.parent.rglob(f"*{INDEX_SUFFIX}"):
        for place in shard_names(file):
            _check_place(file, place, version.parent)


def _settings(config: ModelConfig) -> Iterator[tuple[str, str]]:
    for key, parameter in config.parameters.items():
        yield key, parameter.string_value
    for library in config.model_operations.op_library_filename:
        yield _LIBRARY, library
    accelerators = config.optimization.execution_accelerators
    for each in (*accelerators.cpu_execution_accelerator, *accelerators.gpu_execution_accelerator):
        for key, value in each.parameters.items():
            yield f"accelerator.{key}", value


def _may_set(key: str, value: str) -> bool:
    if key in _TRUST:
        return value.strip().lower() in ("false", "off", "0")
    if key == ENVIRONMENT and not value.startswith(f"{MODEL_DIRECTORY}/"):
        return False
    return not (_FILE_OPTION.match(key) or leaves_folder(value))


def _check_place(file: Path, place: str, folder: Path) -> None:
    if place.startswith("~") or not Path(os.path.normpath(file.parent / place)).is_relative_to(
        folder
    ):
        raise OperatorError(f"{file}: {quoted(place)} is outside the model's folder")


def _refusal(what: str) -> str:
    return f"a load request cannot set {what}: only the model's files in the repository can"
