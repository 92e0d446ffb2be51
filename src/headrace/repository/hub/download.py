"""Fetches from the Hugging Face Hub the files that serving needs, and no others."""

import contextlib
import fnmatch
from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path

from huggingface_hub import HfApi, hf_hub_download
from huggingface_hub.errors import (
    EntryNotFoundError,
    GatedRepoError,
    HfHubHTTPError,
    RevisionNotFoundError,
)

from headrace.core.errors import OperatorError
from headrace.repository.hub.cache import (
    INDEX_SUFFIX,
    MODULES,
    TORCH_WEIGHTS,
    Needs,
    cached_snapshot,
    shard_names,
)
from headrace.repository.source import HubModel
from headrace.text.conversion import VOCABULARY_PATTERNS
from headrace_engines.contract.launch import Progress

_LISTING_TIMEOUT_S = 30.0
_SETTINGS = (
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    *("chat_template.json", "preprocessor_config.json", "processor_config.json"),
)
# MODULES comes last, so that a snapshot that has it has the others.
_ENCODER_SETTINGS = (
    *("sentence_bert_config.json", "config_sentence_transformers.json"),
    *("*_Pooling/config.json", "*_Dense/config.json", "*_Dense/model.safetensors", MODULES),
)


def download_checkpoint(model: HubModel, progress: Progress, needs: Needs) -> Path:
    with _explained(model):
        return _download(model, progress, needs)


def download_config(model: HubModel) -> Path | None:
    """The folder of its config.json, if it has one."""
    with _explained(model):
        return _fetch(model, "config.json").parent if "config.json" in _listing(model) else None


def download_files(model: HubModel, *names: str) -> Path:
    """The folder that then has them."""
    if (snapshot := cached_snapshot(model)) and all((snapshot / name).exists() for name in names):
        return snapshot
    with _explained(model):
        if missing := set(names).difference(_listing(model)):
            raise OperatorError(f"{model.name} on the hub has no {min(missing)}")
        return [_fetch(model, name) for name in names][-1].parent


def small_files(listed: Collection[str], *, with_code: bool) -> list[str]:
    """All that is needed but the weights."""
    patterns = [*_SETTINGS, *(["*.py"] if with_code else [])]
    if "tokenizer.json" not in listed:
        patterns += [*VOCABULARY_PATTERNS, "merges.txt"]
    top_level = sorted(name for name in listed if "/" not in name)
    return [name for name in top_level if any(fnmatch.fnmatch(name, each) for each in patterns)]


def _download(model: HubModel, progress: Progress, needs: Needs) -> Path:
    listed = _listing(model)
    forms = [form for form in needs.weights if {form, form + INDEX_SUFFIX} & listed]
    if needs.weights and not (forms and "config.json" in listed):
        wanted = " or ".join(needs.weights)
        if not forms and {TORCH_WEIGHTS, TORCH_WEIGHTS + INDEX_SUFFIX} & listed:
            wanted += (
                ", only pickled weights: those need --allow-pickle, and for an LLM another --engine"
            )
        raise OperatorError(f"{model.name} on the hub has no config.json with {wanted}")
    if not (small := small_files(listed, with_code=needs.with_code)):
        raise OperatorError(f"{model.name} on the hub has no tokenizer")
    fetch = partial(_fetch, model)

    # Weights come last, so that a snapshot that has them has everything.
    progress("downloading the configuration and the tokenizer", None)
    (snapshot, *others) = {fetch(name).parent for name in small}
    for name in fnmatch.filter(listed, "additional_chat_templates/*.jinja"):
        fetch(name)
    if needs.is_encoder:
        for pattern in _ENCODER_SETTINGS:
            for name in fnmatch.filter(listed, pattern):
                fetch(name)
        if MODULES not in listed:
            with contextlib.suppress(EntryNotFoundError):
                fetch(MODULES)  # for the cache to note that there is none
    if not forms:
        return snapshot
    index = forms[0] + INDEX_SUFFIX
    shards = shard_names(fetch(index)) if index in listed else forms[:1]
    for number, name in enumerate(shards, 1):
        if name not in listed or "/" in name:
            raise OperatorError(f"{index} names {name!r}, which is not beside it")
        progress(f"downloading {name} ({number} of {len(shards)})", None)
        if fetch(name).parent != snapshot or others:
            raise OperatorError(f"{model.name} changed on the hub during the download: try again")
    return snapshot


def _listing(model: HubModel) -> set[str]:
    info = HfApi().model_info(model.name, revision=model.revision, timeout=_LISTING_TIMEOUT_S)
    return {file.rfilename for file in info.siblings or []}


def _fetch(model: HubModel, name: str) -> Path:
    return Path(hf_hub_download(model.name, name, revision=model.revision))


@contextlib.contextmanager
def _explained(model: HubModel) -> Iterator[None]:
    try:
        yield
    except OperatorError:
        raise
    except Exception as error:  # the client lets through those of its HTTP and transfer libraries
        raise OperatorError(_explain(model, error)) from None


def _explain(model: HubModel, error: Exception) -> str:
    if isinstance(error, GatedRepoError):
        return f"{model.name} is gated: accept its terms on the hub, then set HF_TOKEN"
    if isinstance(error, RevisionNotFoundError):
        return f"{model.name} has no revision {model.revision!r} on the hub"
    if isinstance(error, HfHubHTTPError) and error.response.status_code in (401, 403, 404):
        return (
            "there is no such folder, and no such model that the hub will give "
            f"(HTTP {error.response.status_code}): check the name, or set HF_TOKEN if it is private"
        )
    return f"there is no such folder or cached model, and the download failed: {error}"
