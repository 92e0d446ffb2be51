"""Reads one version of a tensor model: its file, its interpreter and its labels."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from headrace.core.errors import OperatorError
from headrace.core.protos.model_config_pb2 import ModelConfig
from headrace.core.settings_file import read_text
from headrace.pipelines.graph import steps_of
from headrace.repository.layout.encoders import HUGGINGFACE, checkpoint_of
from headrace.repository.layout.model_config import ConfigFile
from headrace.repository.layout.serving_file import Serving, for_tensor_model
from headrace.repository.source import HubModel
from headrace_backends.contract.kinds import kind_of

ENVIRONMENT = "EXECUTION_ENV_PATH"
MODEL_DIRECTORY = "$$TRITON_MODEL_DIRECTORY"


@dataclass(frozen=True)
class TensorSource:
    name: str
    version: int
    backend: str
    folder: Path
    file: Path
    config_file: ConfigFile
    labels: dict[str, list[str]]
    """By output."""

    environment: Path | None = None
    serving: Serving = field(default_factory=Serving)
    hub_model: HubModel | None = None
    """Once it is downloaded, its folder takes the place of `file`."""


@dataclass(frozen=True)
class EnsembleSource:
    name: str
    version: int
    config_file: ConfigFile
    labels: dict[str, list[str]]

    @property
    def steps(self) -> list[tuple[str, str]]:
        """Their names and versions."""
        return list(dict.fromkeys((s.model, s.version) for s in steps_of(self.config_file.config)))


def read_ensemble_version(file: ConfigFile, version: Path) -> EnsembleSource:
    folder = version.parent
    return EnsembleSource(folder.name, int(version.name), file, _labels(file, folder))


def read_tensor_version(
    file: ConfigFile, version: Path, backend: str, serving: Serving
) -> TensorSource:
    folder = version.parent.absolute()
    model = _model_file(file.config, folder / version.name, backend)
    location = checkpoint_of(model) if backend == HUGGINGFACE else model
    labels = _labels(file, folder)
    environment = _environment(file, folder) if backend == "python" else None
    return TensorSource(
        folder.name,
        int(version.name),
        backend,
        folder,
        location if isinstance(location, Path) else model,
        file,
        labels,
        environment,
        for_tensor_model(folder / "serving.toml", serving),
        location if isinstance(location, HubModel) else None,
    )


def _model_file(config: ModelConfig, version: Path, backend: str) -> Path:
    kind = kind_of(backend)
    named = config.default_model_filename or kind.platforms.get(config.platform)
    names = (named,) if named else kind.files or ("",)
    for name in names:
        if (version / name).exists():
            return version / name
    raise OperatorError(
        f"{version} has no {' or '.join(names)}: add it, or name the file in default_model_filename"
    )


def _labels(file: ConfigFile, folder: Path) -> dict[str, list[str]]:
    labels = {}
    for at, output in enumerate(file.config.output):
        if output.label_filename:
            try:
                labels[output.name] = _read_labels(folder / output.label_filename)
            except OperatorError as error:
                where = file.where("output", at, "label_filename")
                raise OperatorError(f"{where}: {error}") from None
    return labels


def _read_labels(path: Path) -> list[str]:
    # A line of nothing but a space is that character's label.
    return [line.rstrip() or line for line in read_text(path).rstrip("\n").split("\n")]


def _environment(file: ConfigFile, folder: Path) -> Path | None:
    if ENVIRONMENT not in file.config.parameters:
        return None
    given = file.config.parameters[ENVIRONMENT].string_value
    path = given.replace(MODEL_DIRECTORY, str(folder))
    if not os.path.exists(path):  # noqa: PTH110 (Path.exists raises on a name that is too long)
        raise OperatorError(
            f"{file.where('parameters', ENVIRONMENT)}: there is no environment at {path!r}: "
            "put it there, or remove the parameter to use the server's own Python"
        )
    return Path(path).absolute()
