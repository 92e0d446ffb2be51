"""Shrinks a trace in Mooncake's format to the size of the fitted model.

Each 512-token block of the trace becomes one 16-token KV block, and answers shrink alike. What
requests share is untouched, and prompts come near the lengths that were really timed.
"""

from dataclasses import dataclass, replace
from pathlib import Path

from headrace.bench import trace as recorded
from headrace.core.errors import OperatorError
from headrace_engines.contract.engine_pb2 import Sampling, Submit
from headrace_engines.embedded.runner import BLOCK_SIZE

SHRINK = recorded.BLOCK_TOKENS // BLOCK_SIZE
# A block's id is spelled as two tokens below this, so that a real model can run the prompt too.
VOCAB_SIZE = 32768


class SimulationError(OperatorError):
    """The input is at fault."""


@dataclass(frozen=True, slots=True)
class Request:
    arrival_s: float
    prompt_tokens: int
    output_tokens: int
    block_ids: tuple[int, ...]
    """Equal ids mean an equal prefix."""

    salt: str = ""

    def as_submit(self) -> Submit:
        tokens: list[int] = []
        for block_id in self.block_ids:
            tokens += divmod(block_id, VOCAB_SIZE) * (BLOCK_SIZE // 2)
        return Submit(
            prompt_token_ids=tokens[: self.prompt_tokens],
            sampling=Sampling(max_tokens=self.output_tokens, top_p=1, repetition_penalty=1),
            cache_salt=self.salt,
        )


def read_trace(path: Path) -> list[Request]:
    lines = recorded.read_trace(path)
    if not all(line.hash_ids and min(line.hash_ids) >= 0 for line in lines):
        raise SimulationError(f"every line of {path} needs hash_ids, and none may be negative")
    if max(max(line.hash_ids) for line in lines) >= VOCAB_SIZE**2:
        raise SimulationError(f"the hash_ids of {path} must be below {VOCAB_SIZE**2}")
    return [
        Request(
            arrival_s=(line.timestamp - lines[0].timestamp) / 1000,
            prompt_tokens=max(1, line.input_length // SHRINK),
            output_tokens=max(1, round(line.output_length / SHRINK)),
            block_ids=line.hash_ids,
        )
        for line in lines
    ]


def overlay(requests: list[Request], copies: int) -> list[Request]:
    """Copies that share no block, a second apart."""
    merged = [
        replace(request, arrival_s=request.arrival_s + copy, salt=str(copy))
        for copy in range(copies)
        for request in requests
    ]
    return sorted(merged, key=lambda request: request.arrival_s)


def stretch(requests: list[Request], duration_s: float) -> list[Request]:
    if not requests[-1].arrival_s:
        raise SimulationError("all requests arrive at once, so the trace has no pace to change")
    factor = duration_s / requests[-1].arrival_s
    return [replace(request, arrival_s=request.arrival_s * factor) for request in requests]
