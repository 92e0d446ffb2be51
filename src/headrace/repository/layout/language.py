"""Reads one version of an LLM: a model.json, Triton's model.yaml, or a bare checkpoint."""

import dataclasses
from pathlib import Path

from headrace.core.errors import OperatorError, quoted
from headrace.core.settings_file import (
    read_json_object,
    read_optional_json_object,
    read_yaml_mapping,
)
from headrace.repository.layout.instance_groups import read_instances
from headrace.repository.layout.model_config import ConfigFile
from headrace.repository.layout.serving_file import Serving, worker_groups
from headrace.repository.layout.unread_options import changes_nothing
from headrace.repository.source import ModelSource, describe_model


def options_file(version: Path, engine: str) -> Path:
    """A bare checkpoint does not have it."""
    is_yaml = engine == "tensorrtllm" and (version / "model.yaml").exists()
    return version / ("model.yaml" if is_yaml else "model.json")


def read_language_version(
    file: ConfigFile, version: Path, engine: str, serving: Serving
) -> ModelSource:
    folder, path = version.parent, options_file(version, engine)
    is_checkpoint = (version / "config.json").exists()
    if path.suffix == ".yaml":
        options = read_yaml_mapping(path)
        options.pop("triton_config", None)
    elif path.exists():
        options = read_json_object(path)
    elif is_checkpoint:
        options = {}
    elif file.config.backend:
        raise OperatorError(f"{version} has neither a model.json nor a checkpoint's config.json")
    else:
        raise OperatorError(
            f"{version} has no model: add a checkpoint, or a file such as model.onnx or model.json"
        )
    for key in [key for key, value in options.items() if changes_nothing(key, value)]:
        del options[key]

    def take(key: str) -> str | None:
        value = options.pop(key, None)
        if value is not None and not (isinstance(value, str) and value.strip()):
            raise OperatorError(f'{path}: "{key}" must be a string, and not an empty one')
        return value

    model, revision, chat_template = take("model"), take("revision"), take("chat_template")
    if model is None and not is_checkpoint:
        raise OperatorError(f'{path}: "model" is missing: give a hub name or a folder')
    tokenizer = take("tokenizer")
    # Triton's guide has both as strings.
    if isinstance(switch := options.get("enable_lora"), str):
        options["enable_lora"] = switch.lower() == "true"
    if isinstance(rank := options.get("max_lora_rank"), str) and rank.isdecimal():
        options["max_lora_rank"] = int(rank)
    tool_call_parser, reasoning_parser = take("tool_call_parser"), take("reasoning_parser")
    source = describe_model(
        folder.name,
        model or ".",
        base=version,
        revision=revision,
        chat_template=chat_template,
        groups=worker_groups(
            folder / "serving.toml", serving, engine, options, read_instances(file)
        ),
        tokenizer=tokenizer,
        tool_call_parser=tool_call_parser,
        reasoning_parser=reasoning_parser,
        adapters={} if options.get("enable_lora") is False else _adapters(version),
    )
    return dataclasses.replace(source, version=int(version.name), config=file.config)


def _adapters(version: Path) -> dict[str, str]:
    path = version / "multi_lora.json"
    places = read_optional_json_object(path)
    for name, place in places.items():
        if not (isinstance(place, str) and place.strip()):
            raise OperatorError(f"{path}: {quoted(name)} must be given a folder or a hub name")
    return {name: str(place) for name, place in places.items()}
