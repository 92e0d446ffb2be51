"""Finds a model in Hugging Face's cache, with no network and without loading the hub's client."""

from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import constants

from headrace.core.errors import OperatorError
from headrace.core.settings_file import read_json_object
from headrace.repository.source import HubModel
from headrace.text.conversion import has_older_vocabulary
from headrace_backends.contract.checkpoints import head_of

SAFETENSORS = "model.safetensors"
TORCH_WEIGHTS = "pytorch_model.bin"
INDEX_SUFFIX = ".index.json"
MODULES = "modules.json"
"""Where sentence-transformers says how to pool."""


@dataclass(frozen=True)
class Needs:
    weights: tuple[str, ...]
    """The forms that will do, best first. With none, only the tokenizer is wanted."""

    with_code: bool = False
    is_encoder: bool = False


def cached_snapshot(model: HubModel) -> Path | None:
    """Its folder, which may hold any part of the model."""
    entry = Path(constants.HF_HUB_CACHE, "--".join(["models", *model.name.split("/")]))
    revision = model.revision or "main"
    try:
        ref = entry / "refs" / revision
        snapshot = entry / "snapshots" / (ref.read_text().strip() if ref.is_file() else revision)
        return snapshot if snapshot.is_dir() else None
    except (OSError, ValueError):
        return None


def cached_checkpoint(model: HubModel, needs: Needs) -> Path | None:
    """The snapshot's folder, if it has all that serving needs."""
    snapshot = cached_snapshot(model)
    try:
        return snapshot if snapshot and _is_complete(snapshot, needs) else None
    except (OSError, ValueError, OperatorError):
        return None


def shard_names(index: Path) -> list[str]:
    weight_map = read_json_object(index).get("weight_map")
    if not isinstance(weight_map, dict) or not weight_map:
        raise OperatorError(f"{index} has no weight_map")
    return sorted({str(name) for name in weight_map.values()})


def _has_weights(snapshot: Path, form: str) -> bool:
    index = snapshot / (form + INDEX_SUFFIX)
    needed = ["config.json", *(shard_names(index) if index.exists() else [form])]
    return all((snapshot / name).exists() for name in needed)


def _is_complete(snapshot: Path, needs: Needs) -> bool:
    # Another program, or an interrupted download, may have left any part of a model here.
    if needs.weights and not any(_has_weights(snapshot, form) for form in needs.weights):
        return False
    if not (needs.weights or (snapshot / "tokenizer_config.json").exists()):
        return False
    has_own_code = needs.with_code and "auto_map" in read_json_object(snapshot / "config.json")
    if has_own_code and not any(snapshot.glob("*.py")):
        return False
    if needs.is_encoder and not _is_pooling_known(snapshot):
        return False
    if needs.is_encoder and (snapshot / "preprocessor_config.json").exists():
        return True
    return (snapshot / "tokenizer.json").exists() or has_older_vocabulary(snapshot)


def _is_pooling_known(snapshot: Path) -> bool:
    """transformers leaves MODULES behind. The hub's client notes the files that a model lacks."""
    is_lacking = (snapshot.parents[1] / ".no_exist" / snapshot.name / MODULES).exists()
    embeds = head_of(read_json_object(snapshot / "config.json")) == "none"
    return not embeds or is_lacking or (snapshot / MODULES).exists()
