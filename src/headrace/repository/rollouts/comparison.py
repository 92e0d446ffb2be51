"""How two versions' answers to one request differ. What is said of it quotes no text."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from headrace.core.generation import Delta, GenerateRequest
from headrace.core.inference import InferResponse, Tensor
from headrace.core.tap import Watch
from headrace_backends.contract.datatypes import LAYOUTS, split_strings

# What a piece costs beside its data, roughly.
_PIECE_BYTES = 128


class Answer(Watch):
    """All that came of a request. How it was cut into pieces does not count."""

    def __init__(self) -> None:
        self.size_bytes = 0
        self.tensors: dict[str, list[Tensor]] = defaultdict(list)
        self.texts: dict[str, list[str]] = defaultdict(list)

    def on_response(self, response: InferResponse) -> None:
        for tensor in response.outputs:
            self.tensors[tensor.name].append(copy_of(tensor))
            self.size_bytes += _PIECE_BYTES + len(tensor.data)

    def on_delta(self, choice: int, delta: Delta) -> None:
        calls = "".join((each.name or "") + each.arguments for each in delta.tool_calls)
        for part, text in ("reasoning", delta.reasoning), ("text", delta.text), ("calls", calls):
            if text:
                self.texts[f"the {part} of choice {choice}"].append(text)
                self.size_bytes += _PIECE_BYTES + len(text)


def copy_of(tensor: Tensor) -> Tensor:
    """Its own data may lie in a buffer that is used again."""
    return Tensor(tensor.name, tensor.datatype, tensor.shape, bytes(tensor.data))


def is_repeatable(request: GenerateRequest) -> bool:
    sampling = request.sampling
    return sampling.temperature == 0 or sampling.top_k == 1 or sampling.seed is not None


def difference(stable: Answer, candidate: Answer, tolerance: float, *, streams: bool) -> str:
    """Empty if they match. It may take long, and is safe on any thread."""
    for part in sorted(stable.texts.keys() | candidate.texts.keys()):
        ours, theirs = "".join(stable.texts[part]), "".join(candidate.texts[part])
        if ours != theirs:
            same = (
                at for at, pair in enumerate(zip(ours, theirs, strict=False)) if len({*pair}) > 1
            )
            return f"{part} differs after {next(same, min(len(ours), len(theirs)))} characters"
    for name in sorted(stable.tensors.keys() | candidate.tensors.keys()):
        if how := _how(stable.tensors[name], candidate.tensors[name], tolerance, streams):
            return f"output {name!r} {how}"
    return ""


def _how(ours: Sequence[Tensor], theirs: Sequence[Tensor], tolerance: float, streams: bool) -> str:
    if not (ours and theirs):
        return "is given by only one version"
    if (datatype := ours[0].datatype) != theirs[0].datatype:
        return f"is {theirs[0].datatype}, not {datatype}"
    if not streams and ours[0].shape != theirs[0].shape:
        return f"has shape {list(theirs[0].shape)}, not {list(ours[0].shape)}"
    wanted, got = (b"".join(each.data for each in side) for side in (ours, theirs))
    if streams and datatype == "BYTES":
        wanted, got = b"".join(split_strings(wanted)), b"".join(split_strings(got))
    if wanted == got:
        return ""
    if "F" not in datatype or len(wanted) != len(got):
        return "has other values"
    return _how_far(wanted, got, datatype, tolerance)


def _how_far(wanted: bytes, got: bytes, datatype: str, tolerance: float) -> str:
    import numpy as np  # slow to import, and few servers come here

    def values(data: bytes) -> Any:
        if datatype == "BF16":
            return (np.frombuffer(data, "<u2").astype("<u4") << 16).view("<f4").astype(float)
        return np.frombuffer(data, LAYOUTS[datatype]).astype(float)

    with np.errstate(all="ignore"):
        ours, theirs = values(wanted), values(got)
        far = ~np.isclose(theirs, ours, rtol=tolerance, atol=tolerance, equal_nan=True)
        if not far.any():
            return ""
        most = abs(theirs - ours)[far].max()
        return f"differs in {far.sum()} of {far.size} values, by up to {most:.3g}"
