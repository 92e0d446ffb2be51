"""A model under test, on this machine's disk."""

import re
from dataclasses import dataclass
from pathlib import Path

import msgspec
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

from headrace.bench.prompts import Prompts
from load_tests.chat.results import BenchmarkError, Shape

SHORT_NAMES = {size: f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M")}


@dataclass(frozen=True)
class Model:
    name: str
    folder: Path
    shape: Shape
    prompts: Prompts


def fetch_model(source: str) -> Model:
    """`source` is a short name, a hub name or a folder."""
    source = SHORT_NAMES.get(source, source)
    folder = Path(source).resolve()
    try:
        if not folder.is_dir():
            files = ["*.json", "*.txt", "*.jinja", "model*.safetensors"]
            folder = Path(snapshot_download(source, allow_patterns=files))
        shape = msgspec.json.decode((folder / "config.json").read_bytes(), type=Shape)
        tokenizer = Tokenizer.from_str((folder / "tokenizer.json").read_text())
    except (OSError, ValueError) as error:
        raise BenchmarkError(f"cannot use the model {source}: {error}") from error
    return Model(Path(source).name, folder, shape, Prompts(whole_words(tokenizer)))


def whole_words(tokenizer: Tokenizer) -> list[str]:
    """Of one token each, so that all prompts cost about the same."""
    pieces = tokenizer.decode_batch([[token] for token in range(tokenizer.get_vocab_size())])
    return [piece[1:] for piece in pieces if re.fullmatch(" [a-z]{4,10}", piece)]
