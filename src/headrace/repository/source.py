"""Where a model comes from, and how it is to be run."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from headrace.core.errors import OperatorError, quoted
from headrace.core.protos.model_config_pb2 import ModelConfig
from headrace.core.settings_file import read_text
from headrace_engines.contract.launch import Role

EMBEDDED = "embedded"
MAX_REPLICAS = 1024

InstanceKind = Literal["auto", "gpu", "model"]

_HUB_NAME = re.compile(r"\w[\w.-]{0,95}(/\w[\w.-]{0,95})?", re.ASCII)


@dataclass(frozen=True)
class HubModel:
    name: str
    revision: str | None = None


@dataclass(frozen=True)
class Instances:
    """One of Triton's instance groups. Of kind "gpu", `count` is for each GPU."""

    count: int = 1
    kind: InstanceKind = "model"
    gpus: tuple[int, ...] = ()


@dataclass(frozen=True)
class WorkerGroup:
    engine: str
    options: Mapping[str, object]
    instances: tuple[Instances, ...] = (Instances(),)
    interpreter: str | None = None
    role: Role = "both"
    max_replicas: int | None = None
    """With it, workers are added and removed as the load asks."""

    draft: Path | HubModel | None = None
    """The embedded engine's, from `speculative_config`. The other engines find their own."""

    load_timeout_s: float | None = None

    def __post_init__(self) -> None:
        # The outside engines take dashes too, and placement must see an option however it is spelt.
        if self.engine != EMBEDDED:
            options = {str(key).replace("-", "_"): value for key, value in self.options.items()}
            object.__setattr__(self, "options", options)

    @property
    def count(self) -> int:
        """Of the workers that it starts with. One that is for each GPU counts once."""
        return sum(each.count for each in self.instances)


@dataclass(frozen=True)
class ModelSource:
    name: str
    location: Path | HubModel
    groups: tuple[WorkerGroup, ...]
    chat_template: str | None
    """The template's text, if it is not to be the checkpoint's."""

    tokenizer: Path | HubModel | None = None
    """Where the tokenizer is, if not beside the weights, as with a built engine."""

    tool_call_parser: str | None = None
    reasoning_parser: str | None = None
    """None leaves the choice to the chat template."""

    adapters: Mapping[str, Path | HubModel] = field(default_factory=dict)
    """By name: those that it starts with."""

    version: int = 1
    config: ModelConfig = field(default_factory=ModelConfig)

    may_be_encoder: bool = False
    """Nobody has chosen an engine, so the checkpoint decides whether it is an LLM."""


def describe_model(
    name: str,
    model: str,
    *,
    base: Path,
    revision: str | None = None,
    chat_template: str | None = None,
    groups: tuple[WorkerGroup, ...],
    tokenizer: str | None = None,
    tool_call_parser: str | None = None,
    reasoning_parser: str | None = None,
    adapters: Mapping[str, str] | None = None,
) -> ModelSource:
    """`model` is a folder or hub name, `chat_template` a file or template. Paths start at base."""
    if not name or not name.isprintable():
        raise OperatorError(f"{quoted(name)} cannot be a model's name")
    if chat_template is not None and "{{" not in chat_template and "{%" not in chat_template:
        chat_template = read_text(_path(chat_template, base))
    location = locate(model, base, revision)
    text_location = None if tokenizer is None else locate_part(tokenizer, base)
    if adapters:
        groups = tuple(replace(g, options={"enable_lora": True, **g.options}) for g in groups)
    return ModelSource(
        name,
        location,
        tuple(_with_draft(group, base) for group in groups),
        chat_template,
        text_location,
        tool_call_parser,
        reasoning_parser,
        {adapter: locate_part(place, base) for adapter, place in (adapters or {}).items()},
    )


def _with_draft(group: WorkerGroup, base: Path) -> WorkerGroup:
    match group.options:
        case {"speculative_config": {"model": str(draft)}} if group.engine == EMBEDDED:
            return replace(group, draft=locate(draft, base, None))
    return group


def with_prefill_workers(groups: Sequence[WorkerGroup]) -> tuple[WorkerGroup, ...]:
    """Beside a prefill worker, the others of its engine are decode workers."""
    split = {group.engine for group in groups if group.role == "prefill"}
    return tuple(
        replace(group, role="decode") if group.role == "both" and group.engine in split else group
        for group in groups
    )


def locate_part(place: str, base: Path) -> Path | HubModel:
    """Of a tokenizer or an adapter, whose folder need have no config.json."""
    path = _path(place, base)
    return path.absolute() if os.path.isdir(path) else locate(place, base, None)  # noqa: PTH112


def locate(model: str, base: Path, revision: str | None) -> Path | HubModel:
    path = _path(model, base)
    if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
        if not (path / "config.json").is_file():
            raise OperatorError(f"{path} is not a Hugging Face checkpoint: it has no config.json")
        return path.absolute()
    if os.path.isfile(path):  # noqa: PTH113
        raise OperatorError(f"{path} is a file: give the folder of a Hugging Face checkpoint")
    if not _HUB_NAME.fullmatch(model):
        raise OperatorError(f"there is no folder {quoted(str(path), 500)}")
    return HubModel(model, revision)


def _path(text: str, base: Path) -> Path:
    if not text or "\0" in text:
        raise OperatorError(f"{quoted(text)} is not a path")
    return base / os.path.expanduser(text)  # noqa: PTH111 (Path's raises on an unknown user)
