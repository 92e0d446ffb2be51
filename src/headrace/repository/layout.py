"""Reads a model repository in Triton's layout: MODEL/config.pbtxt and MODEL/VERSION/..."""

import contextlib
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from headrace.core.errors import OperatorError, quoted
from headrace.core.protos.model_config_pb2 import ModelConfig
from headrace.repository import config_rules, request_rules
from headrace.repository.backend_choice import ENSEMBLE, backend_of
from headrace.repository.language_layout import read_language_version
from headrace.repository.model_config import ConfigFile
from headrace.repository.source import ModelSource
from headrace.repository.tensor_layout import (
    EnsembleSource,
    TensorSource,
    read_ensemble_version,
    read_tensor_version,
)
from headrace.repository.unused_fields import unused_fields
from headrace.workers.environments import ENGINES

Source = ModelSource | TensorSource | EnsembleSource
Choose = Callable[..., list[int]]


@dataclass
class Reading:
    """What a model's folder holds. Each message has its file, its line, and what to do."""

    sources: list[Source] = field(default_factory=list)
    """The versions that its policy chooses and that could be read, oldest first."""

    faults: list[str] = field(default_factory=list)
    unused: dict[str, str] = field(default_factory=dict)
    """The fields that are not acted on, and where they stand."""

    where: Callable[[str], str] = str
    """The place of a field of its configuration."""

    @property
    def step_names(self) -> list[str]:
        """Of the models that it needs, if it is an ensemble."""
        ensembles = [each for each in self.sources if isinstance(each, EnsembleSource)]
        return list(dict.fromkeys(name for each in ensembles for name, _ in each.steps))

    def unused_given(self, *, has_cache: bool, has_limiter: bool) -> dict[str, str]:
        """`unused`, and the fields that need a flag that the server lacks."""
        unused = dict(self.unused)
        for config in (
            s.config_file.config for s in self.sources if not isinstance(s, ModelSource)
        ):
            if config.response_cache.enable and not has_cache:
                unused["response_cache (without --cache-config)"] = self.where("response_cache")
            if (
                any(each.rate_limiter.resources for each in config.instance_group)
                and not has_limiter
            ):
                unused["rate_limiter (without --rate-limit)"] = self.where("instance_group")
        return unused


def model_folders(repository: Path, on_stray: Callable[[Path], object] = id) -> list[Path]:
    try:
        entries = sorted(repository.iterdir())
    except OSError as error:
        raise OperatorError(f"cannot read the repository {repository}: {error.strerror}") from None
    models = []
    for entry in entries:
        if not entry.name.startswith(".") and os.path.isdir(entry):  # noqa: PTH112 (never raises)
            if _is_model(entry):
                models.append(entry)
            else:
                on_stray(entry)
    return models


def version_folders(folder: Path) -> dict[int, Path]:
    """Oldest first. As in Triton, `01` is not a version."""
    found = (each for each in folder.iterdir() if is_version(each.name) and each.is_dir())
    return dict(sorted((int(each.name), each) for each in found))


def is_version(name: str) -> bool:
    return name.isascii() and name.isdigit() and len(name) < 19 and name == str(int(name))


def config_path(folder: Path, config_name: str) -> Path:
    """`config_name` prefers configs/NAME.pbtxt, where the model has one."""
    named = folder / "configs" / f"{config_name}.pbtxt"
    return named if config_name and named.exists() else folder / "config.pbtxt"


def read_model(
    folder: Path,
    config_name: str = "",
    override: ConfigFile | None = None,
    *,
    is_upload: bool = False,
    choose: "Choose | None" = None,
) -> Reading:
    reading = Reading()
    try:
        if not folder.name.isprintable():
            raise OperatorError(
                f"{quoted(folder.name)} cannot be a model's name: rename its folder"
            )
        path = config_path(folder, config_name)
        if override is None:
            _read_versions(folder, ConfigFile.read(path), reading)
        else:
            _read_requested(folder, override, None if is_upload else path, reading)
    except OperatorError as error:
        reading.faults.append(str(error))
    except OSError as error:
        reading.faults.append(f"cannot read {error.filename}: {error.strerror}")
    reading.faults = list(dict.fromkeys(reading.faults))
    return reading


def _read_requested(
    folder: Path, given: ConfigFile, own_path: Path | None, reading: Reading
) -> None:
    """An upload has no configuration that is the operator's own."""
    own = ConfigFile(ModelConfig(), "")
    if own_path is not None:
        with contextlib.suppress(OperatorError):
            own = ConfigFile.read(own_path)
    request_rules.check_override(given.config, own.config)
    for version in chosen_versions(folder, given):
        if own_path is None:
            request_rules.check_upload(version, backend_of(given, version))
        else:
            request_rules.check_code(given, own, version, backend_of(given, version))
    _read_versions(folder, given, reading)


def _read_versions(folder: Path, file: ConfigFile, reading: Reading) -> None:
    def note(faults: config_rules.Faults) -> bool:
        found = [f"{file.where(*place)}: {fault}" for place, fault in faults]
        reading.faults += found
        return bool(found)

    reading.where = file.where
    is_faulty = note(config_rules.faults_of_any_model(file.config, folder.name))
    for version in chosen_versions(folder, file):
        try:
            backend = backend_of(file, version)
            for name, place in unused_fields(file.config, backend).items():
                reading.unused[name] = file.where(*place)
            if backend == ENSEMBLE:
                if note(config_rules.faults_of_ensemble(file.config)):
                    continue
                source: Source = read_ensemble_version(file, version)
            elif backend in ENGINES:
                source = read_language_version(file, version, backend)
            elif note(config_rules.faults_of_tensor_model(file.config, is_complete=False)):
                continue
            else:
                source = read_tensor_version(file, version, backend)
        except OperatorError as error:
            reading.faults.append(str(error))
        else:
            reading.sources += [] if is_faulty else [source]


def chosen_versions(folder: Path, file: ConfigFile, choose: Choose | None = None) -> list[Path]:
    versions, policy = version_folders(folder), file.config.version_policy
    if not versions and file.config.HasField("ensemble_scheduling"):
        # Its version folder would be empty, and git keeps no such folder.
        return [folder / "1"]
    if not versions:
        raise OperatorError(f"{folder} has no version folder: put its files in {folder / '1'}")
    if policy.HasField("all"):
        return list(versions.values())
    if not policy.HasField("specific"):
        return list(versions.values())[-(policy.latest.num_versions or 1) :]
    for missing in sorted(set(policy.specific.versions) - versions.keys()):
        raise OperatorError(
            f"{file.where('version_policy')}: there is no folder for version {missing}: "
            f"choose among {', '.join(map(str, versions))}"
        )
    return [path for number, path in versions.items() if number in policy.specific.versions]


def _is_model(folder: Path) -> bool:
    try:
        return (folder / "config.pbtxt").exists() or bool(version_folders(folder))
    except OSError:
        return False  # such as lost+found, at the top of a volume
