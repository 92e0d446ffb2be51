"""A LoRA adapter's files, in PEFT's layout, and the name that their content gives it."""

import hashlib
from pathlib import Path

from .engine_pb2 import Adapter
from .refusal import RefusedError

CONFIG_FILE = "adapter_config.json"
WEIGHTS_FILE = "adapter_model.safetensors"


def digest_of(folder: Path) -> str:
    """Raises OSError."""
    digest = hashlib.blake2b(digest_size=16, person=b"adapter")
    for name in (CONFIG_FILE, WEIGHTS_FILE):
        with (folder / name).open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def checked_folder(adapter: Adapter) -> Path:
    """Raises RefusedError: other files under the same digest would poison the prefix cache."""
    folder = Path(adapter.folder)
    try:
        is_same = digest_of(folder) == adapter.digest
    except OSError as error:
        raise RefusedError(f"the worker cannot read the adapter: {error.strerror}") from None
    if not is_same:
        raise RefusedError("the adapter's files have changed since it was loaded: load it again")
    return folder
