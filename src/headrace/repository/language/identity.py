"""Fingerprints by which a server and a worker see that they have the same model."""

import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path

from headrace.core.errors import OperatorError
from headrace.core.settings_file import read_json_object, read_text
from headrace.repository.hub.cache import INDEX_SUFFIX, SAFETENSORS, TORCH_WEIGHTS, shard_names
from headrace.workers.join.messages import Identity

FINGERPRINT_FILE = "weights.fingerprint"
"""Stands in for the weights, in a server's folder that has none."""

# Weights are sampled: training moves nearly every value of each tensor that it touches.
_WINDOW_BYTES = 4096
_WINDOWS = 8192
_MOST_WINDOWS_A_TENSOR = 16
_MAX_HEADER_BYTES = 100 << 20

_UNIMPORTANT_KEYS = ("_name_or_path", "transformers_version")
_OLDER_VOCABULARIES = ("tokenizer.model", "vocab.json", "merges.txt", "vocab.txt")


def identity_of(checkpoint: Path, text_folder: Path) -> Identity:
    """Raises OperatorError."""
    config = read_json_object(checkpoint / "config.json")
    try:
        return Identity(
            config=_of_json({k: v for k, v in config.items() if k not in _UNIMPORTANT_KEYS}),
            tokenizer=_of_tokenizer(text_folder),
            weights=_of_weights(checkpoint),
            revision=checkpoint.name if checkpoint.parent.name == "snapshots" else None,
        )
    except OSError as error:
        raise OperatorError(f"cannot read {error.filename}: {error.strerror}") from None


def _of_tokenizer(folder: Path) -> str:
    if (path := folder / "tokenizer.json").exists():
        return _of_json(read_json_object(path))
    paths = [folder / name for name in _OLDER_VOCABULARIES]
    return _digest(path.read_bytes() for path in paths if path.exists())


def _of_weights(checkpoint: Path) -> str | None:
    if files := _files_of(checkpoint, SAFETENSORS, "*.safetensors"):
        return _digest(_samples_of_tensors(files))
    others = _files_of(checkpoint, TORCH_WEIGHTS, "*.engine", "*.gguf", "*.pt")
    if others:
        return _digest(_samples_of_files(others))
    stated = checkpoint / FINGERPRINT_FILE
    return read_text(stated).strip() if stated.exists() else None


def _files_of(checkpoint: Path, form: str, *other_names: str) -> list[Path]:
    """None of them, unless all are there."""
    if (index := checkpoint / (form + INDEX_SUFFIX)).exists():
        shards = [checkpoint / name for name in shard_names(index)]
        return shards if all(shard.exists() for shard in shards) else []
    found = (sorted(checkpoint.glob(name)) for name in (form, *other_names))
    return next(filter(None, found), [])


def _samples_of_tensors(files: list[Path]) -> Iterator[bytes]:
    """The same however the tensors are shared out among the files."""
    layouts = {path: _tensors_in(path) for path in files}
    count = sum(map(len, layouts.values()))
    windows = min(max(_WINDOWS // max(count, 1), 1), _MOST_WINDOWS_A_TENSOR)
    samples = {}
    for path, tensors in layouts.items():
        with path.open("rb") as file:
            for label, begin, end in tensors:
                samples[label] = _digest(_windows(file.fileno(), begin, end, windows))
    return (f"{label} {sample}".encode() for label, sample in sorted(samples.items()))


def _tensors_in(path: Path) -> list[tuple[str, int, int]]:
    """Each one's name, type and shape, and where its bytes begin and end."""
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        header = file.read(min(length, _MAX_HEADER_BYTES))
    try:
        return [
            (f"{name} {facts['dtype']} {facts['shape']}", 8 + length + begin, 8 + length + end)
            for name, facts in json.loads(header).items()
            if name != "__metadata__"
            for begin, end in [facts["data_offsets"]]
        ]
    except (ValueError, KeyError, TypeError, AttributeError):
        raise OperatorError(f"{path} is not a safetensors file") from None


def _samples_of_files(files: list[Path]) -> Iterator[bytes]:
    for path in files:
        with path.open("rb") as file:
            size = path.stat().st_size
            yield size.to_bytes(8)
            yield from _windows(file.fileno(), 0, size, max(_WINDOWS // len(files), 1))


def _windows(descriptor: int, begin: int, end: int, count: int) -> Iterator[bytes]:
    """Evenly spread. The last is at the very end, where an embedding has its added tokens."""
    for window in range(1, count + 1):
        low, high = (begin + (end - begin) * edge // count for edge in (window - 1, window))
        start = max(low, high - _WINDOW_BYTES)
        yield os.pread(descriptor, max(high - start, 0), start)


def _of_json(document: object) -> str:
    return _digest(iter([json.dumps(document, sort_keys=True).encode()]))


def _digest(pieces: Iterator[bytes]) -> str:
    digest = hashlib.blake2b(digest_size=16)
    for piece in pieces:
        digest.update(piece)
    return digest.hexdigest()
