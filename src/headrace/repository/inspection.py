"""Finds what would keep a model from serving on this machine, without starting it."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib.util import find_spec

from headrace.batching.warmup import read_samples
from headrace.core.errors import OperatorError
from headrace.core.toml_file import place_of
from headrace.repository.language.worker_plans import interpreter_of
from headrace.repository.layout import python_source
from headrace.repository.layout.config_rules import faults_of_tensor_model
from headrace.repository.layout.language import options_file
from headrace.repository.layout.reading import Reading
from headrace.repository.layout.tensors import TensorSource
from headrace.repository.placement.needs import refuse_options
from headrace.repository.placement.planner import Model, plan
from headrace.repository.source import ModelSource
from headrace.repository.tensor_instances import with_defaults
from headrace.text.forms.registry import CALL_FORMS, REASONING_FORMS
from headrace.workers.devices import gpu_count, this_machine_when_idle
from headrace.workers.environments import find_interpreter
from headrace_backends.contract.kinds import kind_of

_LFS_POINTER = b"version https://git-lfs"


@dataclass
class Findings:
    faults: list[str]
    warnings: list[str]

    @contextlib.contextmanager
    def noting(self, place: object = None) -> Iterator[None]:
        try:
            yield
        except OperatorError as error:
            self.faults.append(f"{place}: {error}" if place else str(error))


def inspect(
    reading: Reading,
    interpreters: Mapping[str, str],
    *,
    completes_configs: bool,
    is_on_ray: bool = False,
) -> Findings:
    """On Ray, an LLM needs nothing of this machine."""
    unused = [f"{place}: {name} is not acted on" for name, place in reading.unused.items()]
    found = Findings(list(reading.faults), unused)
    for source in reading.sources:
        if isinstance(source, TensorSource):
            _inspect_tensor_model(source, found, completes_configs)
        elif isinstance(source, ModelSource):
            are_options_sound = _inspect_options(source, found, reading)
            if are_options_sound and not is_on_ray:
                _inspect_workers(source, found, interpreters, reading)
    return Findings(list(dict.fromkeys(found.faults)), list(dict.fromkeys(found.warnings)))


def _inspect_options(source: ModelSource, found: Findings, reading: Reading) -> bool:
    """Says whether workers can be placed by them."""
    file = options_file(reading.folder / str(source.version), source.groups[0].engine)
    parsers = (CALL_FORMS, source.tool_call_parser), (REASONING_FORMS, source.reasoning_parser)
    for forms, name in parsers:
        if name is not None:
            with found.noting(file):
                forms.find(name, "")
    with found.noting(file):
        refuse_options(source.groups[0])
        return True
    return False


def _inspect_workers(
    source: ModelSource, found: Findings, interpreters: Mapping[str, str], reading: Reading
) -> None:
    (outcome,) = plan(this_machine_when_idle(), [Model.of(source)])
    if isinstance(outcome, OperatorError):
        found.faults.append(f"{reading.where('instance_group')}: {outcome}")
    for group in source.groups:
        with found.noting(reading.where("backend")):
            interpreter_of(group, interpreters)


def _inspect_tensor_model(source: TensorSource, found: Findings, completes_configs: bool) -> None:
    file = source.config_file
    with found.noting():
        with_defaults(source, gpu_count())
    if source.serving.python is not None:
        with found.noting(place_of(source.folder / "serving.toml", "python")):
            find_interpreter(source.serving.python, source.name)
    if source.backend == "python":
        completes_configs &= _inspect_python(source, found)
    else:
        _inspect_framework_model(source, found)
    faults = list(faults_of_tensor_model(file.config, is_complete=not completes_configs))
    found.faults += [f"{file.where(*field)}: {fault}" for field, fault in faults]
    if not faults:
        with found.noting(file.where("model_warmup")):
            read_samples(file.config, source.folder)


def _inspect_python(source: TensorSource, found: Findings) -> bool:
    """Says whether the model may complete its configuration."""
    try:
        tree = python_source.parse(source.file)
    except OperatorError as error:
        # Its own Python may be newer than this one.
        has_own_python = source.environment is not None or source.serving.python is not None
        (found.warnings if has_own_python else found.faults).append(str(error))
        return True
    if not python_source.may_have_method(tree, "execute"):
        found.faults.append(
            f"{source.file}: there is no class TritonPythonModel with an execute method: add one"
        )
    return python_source.may_have_method(tree, "auto_complete_config")


def _inspect_framework_model(source: TensorSource, found: Findings) -> None:
    kind = kind_of(source.backend)
    if source.serving.python is None and kind.imports and not any(map(_is_installed, kind.imports)):
        found.faults.append(f"{source.config_file.where('backend')}: {kind.not_installed}")
    if source.file.is_file():
        with source.file.open("rb") as file:
            start = file.read(len(_LFS_POINTER))
        if start == _LFS_POINTER:
            found.faults.append(f"{source.file}: this only points to the model: run `git lfs pull`")
        elif not start:
            found.faults.append(f"{source.file}: this file is empty: copy the model again")


def _is_installed(module: str) -> bool:
    try:
        return find_spec(module) is not None
    except ModuleNotFoundError:  # of the package around it
        return False
