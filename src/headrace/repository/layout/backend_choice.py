"""Which backend a model asks for, by its configuration or else by its files."""

from importlib import metadata
from pathlib import Path

from headrace.core.errors import OperatorError, quoted
from headrace.repository.layout.encoders import HUGGINGFACE, is_encoder
from headrace.repository.layout.model_config import ConfigFile
from headrace.repository.layout.serving_file import Serving
from headrace.repository.source import EMBEDDED
from headrace.workers.environments import ENGINES
from headrace_backends.contract.kinds import BACKENDS, PLUG_IN_GROUP

ENSEMBLE = "ensemble"

_BY_PLATFORM = {platform: name for name, kind in BACKENDS.items() for platform in kind.platforms}
_BY_FILE = {file: name for name, kind in BACKENDS.items() for file in kind.files}
_BY_FILE["model.xml"] = "openvino"


def backend_of(file: ConfigFile, version: Path, serving: Serving) -> str:
    config = file.config
    named = config.backend or _BY_PLATFORM.get(config.platform, config.platform)
    if named == ENSEMBLE or config.HasField("ensemble_scheduling"):
        return ENSEMBLE
    has_engine = named == "tensorrtllm" and "engine_dir" in config.parameters
    if has_engine or "gpt_model_path" in config.parameters:
        raise OperatorError(
            f"{file.where('backend')}: this is part of an inflight_batcher_llm repository, which "
            'is not supported: replace its models by one with backend "tensorrtllm" and a '
            'model.json of {"model": CHECKPOINT_OR_ENGINE, "tokenizer": TOKENIZER}'
        )
    if named in ("", "python") and _is_tensorrt_llm(version):
        return "tensorrtllm"
    backend = named or _by_files(version, config.default_model_filename)
    if backend in ENGINES or backend in BACKENDS:
        return backend
    plug_ins = sorted(metadata.entry_points(group=PLUG_IN_GROUP).names)
    # Only a worker can tell which plug-ins another interpreter has.
    if backend in plug_ins or (config.backend and serving.python):
        return backend
    field = "backend" if config.backend or not named else "platform"
    if backend == "openvino":
        fix = "export the model to ONNX, which can run on OpenVINO"
    else:
        fix = "Triton's C++ backends cannot be loaded, so write it as a plug-in or a Python model"
    raise OperatorError(
        f"{file.where(field)}: the {field} {quoted(backend)} is not supported: {fix}. "
        f"The backends are {', '.join([*ENGINES, *BACKENDS, *plug_ins])}"
    )


def _is_tensorrt_llm(version: Path) -> bool:
    """Triton runs its LLM API as a Python model. Any Python model may have a model.yaml, though."""
    shell = version / "model.py"
    return (version / "model.yaml").exists() and (
        not shell.exists() or b"tensorrt_llm" in shell.read_bytes()
    )


def _by_files(version: Path, named_file: str) -> str:
    if named_file:
        name = Path(named_file).name
        return _BY_FILE.get(name) or _BY_FILE.get(f"model{Path(name).suffix}", EMBEDDED)
    for file, backend in _BY_FILE.items():
        if (version / file).exists():
            return backend
    return HUGGINGFACE if is_encoder(version) else EMBEDDED
