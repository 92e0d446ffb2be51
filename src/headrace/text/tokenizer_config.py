"""What a checkpoint says about its tokenizer, outside tokenizer.json."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tokenizers import AddedToken

from headrace.core.errors import OperatorError
from headrace.core.settings_file import read_optional_json_object, read_text

_TOKEN_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")


@dataclass(frozen=True)
class TokenizerConfig:
    named_tokens: dict[str, str]
    """bos_token and its like, which are a chat template's variables."""

    added_tokens: list[AddedToken]
    """In the order of their ids. Fine-tuning tools often add tokens here alone."""

    special_tokens: list[str]
    chat_templates: dict[str, str]
    """By name: "default", and perhaps "tool_use"."""


def read_tokenizer_config(checkpoint: Path) -> TokenizerConfig:
    path = checkpoint / "tokenizer_config.json"
    config = read_optional_json_object(path)
    if "added_tokens_decoder" not in config:
        # The older form, in which transformers lets this file overrule the other.
        config |= read_optional_json_object(checkpoint / "special_tokens_map.json")
    try:
        return _interpret(config, checkpoint)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise OperatorError(f"{path}: cannot read its tokens or template: {error!r}") from None


def _interpret(config: dict[str, Any], checkpoint: Path) -> TokenizerConfig:
    candidates = {name: value for name, value in config.items() if name.endswith("_token")}
    extra = config.get("extra_special_tokens") or config.get("additional_special_tokens") or []
    if isinstance(extra, dict):
        candidates |= extra
        extra = config.get("additional_special_tokens") or []
    named = {
        name: _content(value) for name, value in candidates.items() if isinstance(value, str | dict)
    }
    by_id = sorted((config.get("added_tokens_decoder") or {}).items(), key=lambda e: int(e[0]))
    added = [
        AddedToken(
            entry["content"], **{flag: entry[flag] for flag in _TOKEN_FLAGS if flag in entry}
        )
        for _, entry in by_id
    ]
    special = [*named.values(), *map(_content, extra)]
    return TokenizerConfig(named, added, special, _chat_templates(config, checkpoint))


def _content(token: str | dict[str, str]) -> str:
    return token if isinstance(token, str) else token["content"]


def _chat_templates(config: dict[str, Any], checkpoint: Path) -> dict[str, str]:
    if (path := checkpoint / "chat_template.jinja").exists():
        others = (checkpoint / "additional_chat_templates").glob("*.jinja")
        return {other.stem: read_text(other) for other in others} | {"default": read_text(path)}
    # A processor's template knows of images, where the tokenizer's may not.
    of_processor = read_optional_json_object(checkpoint / "chat_template.json")
    templates = of_processor.get("chat_template") or config.get("chat_template") or {}
    if isinstance(templates, list):
        templates = {entry["name"]: entry["template"] for entry in templates}
    if not isinstance(templates, dict):
        templates = {"default": templates}
    if not all(isinstance(each, str) for each in templates.values()):
        raise TypeError("chat_template must be text")
    return templates
