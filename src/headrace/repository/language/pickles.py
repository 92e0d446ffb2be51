"""Reading a pickle can run code, so weights in that form need the model's `allow_pickle`."""

from pathlib import Path

from headrace.core.errors import OperatorError
from headrace.repository.source import EMBEDDED, WorkerGroup
from headrace_backends.contract.checkpoints import ALLOW_PICKLE, NEEDS_ALLOW_PICKLE

_PICKLES = ("*.bin", "*.pt", "*.pth", "*.ckpt")
# vLLM's, for which it passes over any safetensors.
_PICKLE_FORMATS = ("pt", "npcache")


def may_unpickle(group: WorkerGroup) -> bool:
    return group.engine != EMBEDDED and group.options.get(ALLOW_PICKLE) is True


def check_weights(group: WorkerGroup, checkpoint: Path) -> None:
    """Raises OperatorError. The embedded engine reads nothing but safetensors."""
    form = str(group.options.get("load_format")).lower()
    if group.engine == EMBEDDED or may_unpickle(group) or form == "dummy":
        return
    safe = ("*.safetensors", "*.engine") if group.engine == "tensorrtllm" else ("*.safetensors",)
    if form in _PICKLE_FORMATS or (_has(checkpoint, _PICKLES) and not _has(checkpoint, safe)):
        raise OperatorError(f"{checkpoint}: {NEEDS_ALLOW_PICKLE}")


def _has(folder: Path, patterns: tuple[str, ...]) -> bool:
    return any(any(folder.glob(each)) for each in patterns)
