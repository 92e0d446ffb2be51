"""What the tensors of Triton's LLM backends have in common: a prompt goes in, text comes out."""

import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from headrace.core.errors import InvalidRequestError, quoted
from headrace.core.generation import Delta, FinishReason, GenerateRequest, TokenLogprobs
from headrace.core.inference import InferRequest, Tensor
from headrace.core.signature import Signature, TensorSpec
from headrace_backends.contract.datatypes import STRUCT_CODES, join_strings, split_strings


@dataclass(frozen=True)
class TextCall:
    request: GenerateRequest
    streams: bool
    prefix: str
    """What the text starts with: the prompt, or nothing."""

    extras: frozenset[str]
    """The outputs beside the text that were asked for."""


@dataclass(slots=True)
class Progress:
    """Of one choice: the whole so far, and what is new since the last response."""

    text: str = ""
    tokens: int = 0
    cumulative_logprob: float = 0.0
    finish_reason: FinishReason | None = None
    stop_string: str | None = None
    new_text: str = ""
    new_reasoning: str = ""
    new_tokens: int = 0
    new_logprobs: list[TokenLogprobs] = field(default_factory=list)

    def add(self, delta: Delta, tokens: int) -> None:
        self.text += delta.text
        self.new_text += delta.text
        self.new_reasoning += delta.reasoning
        self.new_tokens += tokens - self.tokens
        self.tokens = tokens
        self.finish_reason, self.stop_string = delta.finish_reason, delta.stop_string
        for each in delta.logprobs:
            self.new_logprobs.append(each)
            self.cumulative_logprob += each.chosen.logprob

    def note_told(self) -> None:
        self.new_text, self.new_reasoning, self.new_tokens, self.new_logprobs = "", "", 0, []


class Dialect(Protocol):
    signature: Signature

    def read(self, request: InferRequest) -> TextCall: ...

    def value(self, name: str, call: TextCall, choice: Progress) -> str | float:
        """One choice's element of that output."""


def specs(datatype: str, size: int, *names: str, optional: bool = True) -> list[TensorSpec]:
    return [TensorSpec(name, datatype, (size,), optional=optional) for name in names]


def input_values(request: InferRequest) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for tensor in request.inputs:
        if tensor.datatype != "BYTES":
            values[tensor.name] = struct.unpack(f"<{STRUCT_CODES[tensor.datatype]}", tensor.data)
            continue
        try:
            values[tensor.name] = [each.decode() for each in split_strings(tensor.data)]
        except UnicodeDecodeError:
            raise InvalidRequestError(f"Input {quoted(tensor.name)} must be UTF-8 text.") from None
    return values


def asked_extras(given: Mapping[str, Sequence[bool]], names: Sequence[str]) -> frozenset[str]:
    return frozenset(name for name in names if given.get(f"return_{name}", [False])[0])


def output_tensors(
    dialect: Dialect, call: TextCall, choices: Sequence[Progress], prompt_tokens: int
) -> list[Tensor]:
    tensors = []
    for name, spec in dialect.signature.outputs.items():
        if name != "text_output" and name not in call.extras:
            continue
        values: list[Any] = [prompt_tokens]
        if name != "num_input_tokens":
            values = [dialect.value(name, call, choice) for choice in choices]
        if spec.datatype == "BYTES":
            data = join_strings([value.encode() for value in values])
        else:
            data = struct.pack(f"<{len(values)}{STRUCT_CODES[spec.datatype]}", *values)
        tensors.append(Tensor(name, spec.datatype, (len(values),), data))
    return tensors
