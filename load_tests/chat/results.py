"""The raw results, as they are kept in the JSON file."""

from collections.abc import Iterable, Sequence
from functools import reduce
from pathlib import Path
from typing import Literal, Self

import msgspec

from headrace.bench import run as bench

Width = Literal["bf16", "int8", "int4"]
KvWidth = Literal["bf16", "int8"]
Dtype = Literal["bfloat16", "float32"]

DISTURBING_CORES = 0.1
PROMPT_WORDS = 100
# With the chat template, about 4,000 tokens.
LONG_PROMPT_WORDS = 3970


class BenchmarkError(Exception):
    """Something that makes the measurement worthless. It is never turned into a figure."""


class Machine(msgspec.Struct, frozen=True):
    cpu: str
    cores: int
    read_bytes_s: float
    fp32_ops_s: float
    int8_ops_s: float
    bf16_ops_s: float | None = None
    int16_ops_s: float | None = None

    def best_with(self, other: "Machine") -> "Machine":
        """A disturbed measurement is only ever too low."""
        return Machine(
            self.cpu,
            self.cores,
            max(self.read_bytes_s, other.read_bytes_s),
            max(self.fp32_ops_s, other.fp32_ops_s),
            max(self.int8_ops_s, other.int8_ops_s),
            max(self.bf16_ops_s or 0, other.bf16_ops_s or 0) or None,
            max(self.int16_ops_s or 0, other.int16_ops_s or 0) or None,
        )


class Shape(msgspec.Struct, frozen=True):
    """The sizes of a Llama-like model, under their names in config.json."""

    vocab_size: int
    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: int
    num_key_value_heads: int
    head_dim: int | None = None
    tie_word_embeddings: bool = False


class Run(bench.Run):
    foreign_cpu_s: float = 0
    """Time that the cores gave to neither the server nor the client."""

    @property
    def disturbed(self) -> bool:
        return self.foreign_cpu_s > DISTURBING_CORES * self.wall_s

    @property
    def output_tokens_s(self) -> float:
        return sum(reply.output_tokens for reply in self.replies) / self.wall_s

    @property
    def decoded_tokens_s(self) -> float:
        """From the first token of any reply to the end of the last."""
        began_at = min(reply.sent_at + reply.first_token_s for reply in self.replies)
        ended_at = max(reply.sent_at + reply.total_s for reply in self.replies)
        return sum(reply.output_tokens - 1 for reply in self.replies) / (ended_at - began_at)

    def checked(self, output_tokens: int | None = None) -> Self:
        """Servers can be compared only if each has done all the work."""
        for failure in self.failures:
            raise BenchmarkError(f"a request failed with {failure.cause}: {failure.message}")
        for reply in self.replies if output_tokens else ():
            if not reply.is_counted:
                raise BenchmarkError("a reply came without usage")
            if reply.output_tokens != output_tokens:
                raise BenchmarkError(f"asked for {output_tokens} tokens, got {reply.output_tokens}")
        return self


class Leg(msgspec.Struct):
    """All that was measured on one server process."""

    server: str
    model: str
    width: Width
    shape: Shape
    command: list[str]
    kv_cache_bytes: int
    ready_s: float
    peak_memory_bytes: int = 0
    new_prompts: dict[int, list[Run]] = {}
    """By number of streams."""

    later_turns: list[Run] = []
    long_prompts: list[Run] = []
    """Each read one new prompt."""

    long_contexts: dict[int, list[Run]] = {}
    """By number of streams. Their prompts were in the cache."""

    kv_width: KvWidth = "bf16"
    build: str = ""
    """A peer's version, or Headrace's kernels."""


class Results(msgspec.Struct):
    machine: Machine
    legs: list[Leg] = []

    @property
    def short_legs(self) -> list[Leg]:
        """Of a server that was measured twice, only the later."""
        return _latest(leg for leg in self.legs if leg.new_prompts or leg.later_turns)

    @property
    def long_legs(self) -> list[Leg]:
        return _latest(leg for leg in self.legs if leg.long_prompts)

    def save(self, path: Path) -> None:
        path.write_bytes(msgspec.json.encode(self))


def _latest(legs: Iterable[Leg]) -> list[Leg]:
    return list({(leg.server, leg.model, leg.width, leg.kv_width): leg for leg in legs}.values())


def load_results(paths: Sequence[Path]) -> Results:
    """Joins files from one machine, oldest first."""
    files = []
    for path in paths:
        try:
            files.append(msgspec.json.decode(path.read_bytes(), type=Results))
        except (OSError, msgspec.DecodeError) as error:
            raise BenchmarkError(f"cannot read {path}: {error}") from error
    if len({(file.machine.cpu, file.machine.cores) for file in files}) > 1:
        raise BenchmarkError("these results are from different machines")
    legs = [leg for file in files for leg in file.legs]
    return Results(reduce(Machine.best_with, (file.machine for file in files)), legs)
