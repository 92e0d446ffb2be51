"""Reads a model repository in Triton's layout: MODEL/config.pbtxt and MODEL/VERSION/..."""

import contextlib
import os
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path

from headrace.core.config_fields import Faults
from headrace.core.errors import OperatorError, quoted
from headrace.core.protos.model_config_pb2 import ModelConfig
from headrace.core.toml_file import mistake
from headrace.repository.layout import config_rules, request_rules
from headrace.repository.layout.backend_choice import ENSEMBLE, backend_of
from headrace.repository.layout.language import options_file, read_language_version
from headrace.repository.layout.model_config import ConfigFile
from headrace.repository.layout.serving_file import Serving, read_serving
from headrace.repository.layout.tensors import (
    EnsembleSource,
    TensorSource,
    read_ensemble_version,
    read_tensor_version,
)
from headrace.repository.layout.unread_options import UNREAD, unread_options
from headrace.repository.layout.unused_fields import unused_fields
from headrace.repository.rollouts.plan import Offer, Plan, followed
from headrace.repository.source import ModelSource
from headrace.workers.environments import ENGINES

Source = ModelSource | TensorSource | EnsembleSource
Choose = Callable[[Offer], Collection[int]]
"""The versions to load. Without one, they are those of a server with no saved state."""


@dataclass
class Reading:
    """What a model's folder holds. Each message has its file, its line, and what to do."""

    sources: list[Source] = field(default_factory=list)
    """The versions that are to be loaded and that could be read, oldest first."""

    faults: list[str] = field(default_factory=list)
    unused: dict[str, str] = field(default_factory=dict)
    """The fields that are not acted on, and where they stand."""

    where: Callable[[str], str] = str
    """The place of a field of its configuration."""

    folder: Path = Path()
    serving: Serving = field(default_factory=Serving)
    offer: Offer | None = None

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


def model_folders(
    repository: Path, on_stray: Callable[[Path], object] = id, only: str | None = None
) -> list[Path]:
    try:
        names = os.listdir(repository)  # noqa: PTH208 (a Path for each costs far more than this)
    except OSError as error:
        raise OperatorError(f"cannot read the repository {repository}: {error.strerror}") from None
    models = []
    if only is not None:
        names = [only] if only in names else []
    for entry in (repository / name for name in sorted(names)):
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
    choose: Choose | None = None,
) -> Reading:
    reading = Reading(folder=folder)
    try:
        if not folder.name.isprintable():
            raise OperatorError(
                f"{quoted(folder.name)} cannot be a model's name: rename its folder"
            )
        path = config_path(folder, config_name)
        if override is None:
            _read_versions(folder, ConfigFile.read(path), reading, choose)
        else:
            _read_requested(folder, override, None if is_upload else path, reading, choose)
    except OperatorError as error:
        reading.faults.append(str(error))
    except OSError as error:
        reading.faults.append(f"cannot read {error.filename}: {error.strerror}")
    reading.faults = list(dict.fromkeys(reading.faults))
    return reading


def _read_requested(
    folder: Path, given: ConfigFile, own_path: Path | None, reading: Reading, choose: Choose | None
) -> None:
    """An upload has no configuration that is the operator's own."""
    own = ConfigFile(ModelConfig(), "")
    if own_path is not None:
        with contextlib.suppress(OperatorError):
            own = ConfigFile.read(own_path)
    request_rules.check_override(given.config, own.config)
    serving = read_serving(folder / "serving.toml")
    for version in _chosen(folder, _offer_of(folder, given, serving), choose):
        if own_path is None:
            request_rules.check_upload(given, version, serving)
        else:
            request_rules.check_code(given, own, version, serving)
    _read_versions(folder, given, reading, choose)


def _read_versions(folder: Path, file: ConfigFile, reading: Reading, choose: Choose | None) -> None:
    def note(faults: Faults) -> bool:
        found = [f"{file.where(*place)}: {fault}" for place, fault in faults]
        reading.faults += found
        return bool(found)

    reading.where = file.where
    is_faulty = note(config_rules.faults_of_any_model(file.config, folder.name))
    reading.serving = serving = read_serving(folder / "serving.toml")
    reading.offer = _offer_of(folder, file, serving)
    for version in _chosen(folder, reading.offer, choose):
        try:
            backend = backend_of(file, version, serving)
            for name, place in unused_fields(file.config, backend).items():
                reading.unused[name] = file.where(*place)
            if backend == ENSEMBLE:
                if note(config_rules.faults_of_ensemble(file.config)):
                    continue
                source: Source = read_ensemble_version(file, version)
            elif backend in ENGINES:
                source = read_language_version(file, version, backend, serving)
                for name in unread_options(source.groups[0]):
                    reading.unused[f"{name} ({UNREAD[name]})"] = str(options_file(version, backend))
            elif note(config_rules.faults_of_tensor_model(file.config, is_complete=False)):
                continue
            else:
                source = read_tensor_version(file, version, backend, serving)
        except OperatorError as error:
            reading.faults.append(str(error))
        else:
            reading.sources += [] if is_faulty else [source]


def chosen_versions(folder: Path, file: ConfigFile, choose: Choose | None = None) -> list[Path]:
    return _chosen(folder, _offer_of(folder, file, read_serving(folder / "serving.toml")), choose)


def _chosen(folder: Path, offer: Offer, choose: Choose | None) -> list[Path]:
    numbers = choose(offer) if choose else followed(Plan(), offer, None).to_load(offer.chosen)
    if offer.chosen and not numbers:
        raise OperatorError(
            f"every version in {folder} was rolled back: add one, or name one as the candidate "
            "of `headrace rollout start`"
        )
    return [folder / str(number) for number in sorted(numbers)]


def _offer_of(folder: Path, file: ConfigFile, serving: Serving) -> Offer:
    present, table = list(version_folders(folder)), serving.rollout
    if not present and not file.config.HasField("ensemble_scheduling"):
        raise OperatorError(f"{folder} has no version folder: put its files in {folder / '1'}")
    # An ensemble's version folder would be empty, and git keeps no such folder.
    chosen, present = (_by_policy(present, file), present) if present else ([1], [1])
    path = folder / "serving.toml"
    for key in ("stable", "candidate"):
        if (number := getattr(table, key, None)) is not None and number not in present:
            raise mistake(path, ("rollout", key), _no_folder(number, present))
    if table is not None and table.stable is not None and table.stable == table.candidate:
        raise mistake(path, ("rollout", "candidate"), "stable and candidate must differ")
    return Offer(present, chosen, table)


def _by_policy(present: list[int], file: ConfigFile) -> list[int]:
    policy = file.config.version_policy
    if policy.HasField("all"):
        return present
    if not policy.HasField("specific"):
        return present[-(policy.latest.num_versions or 1) :]
    for missing in sorted(set(policy.specific.versions) - set(present)):
        raise OperatorError(f"{file.where('version_policy')}: {_no_folder(missing, present)}")
    return [number for number in present if number in policy.specific.versions]


def _no_folder(version: int, present: list[int]) -> str:
    return f"there is no folder for version {version}: choose among {', '.join(map(str, present))}"


def _is_model(folder: Path) -> bool:
    try:
        return (folder / "config.pbtxt").exists() or bool(version_folders(folder))
    except OSError:
        return False  # such as lost+found, at the top of a volume
