"""Finds the checkpoint of a Hugging Face model that is served as a tensor model."""

from pathlib import Path

from headrace.core.errors import OperatorError
from headrace.core.settings_file import read_json_object
from headrace.repository.source import HubModel, locate
from headrace_backends.contract.checkpoints import head_of

HUGGINGFACE = "huggingface"


def is_encoder(checkpoint: Path) -> bool:
    """Or a vision model. What is wrong with an unreadable one is told when it loads as an LLM."""
    try:
        return head_of(read_json_object(checkpoint / "config.json")) != "language model"
    except OperatorError:
        return False


def checkpoint_of(version: Path) -> Path | HubModel:
    if not (path := version / "model.json").exists():
        if (version / "config.json").exists():
            return version
        raise OperatorError(f"{version} has neither a model.json nor a checkpoint's config.json")
    match read_json_object(path):
        case {"model": str(model), **rest} if not rest:
            return locate(model, version, None)
        case {"model": str(model), "revision": str(revision), **rest} if not rest:
            return locate(model, version, revision)
    raise OperatorError(
        f'{path}: it must have "model", a hub name or a folder, and may have "revision". '
        "Options go in config.pbtxt's parameters"
    )
