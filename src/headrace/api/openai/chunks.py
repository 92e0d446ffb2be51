"""What chat and text completions share: choices in an envelope, whole or as server-sent events."""

import itertools
import time
from abc import ABC, abstractmethod
from typing import ClassVar

import msgspec

from headrace.api.relay import Take
from headrace.core.generation import Delta, Generation, ToolCallDelta, Usage

Fields = dict[str, object]

encode = msgspec.json.Encoder().encode

GAP = msgspec.Raw(b"\0")
"""Stands for the text while an event is encoded. JSON has no other use for this byte."""


class StreamOptions(msgspec.Struct):
    include_usage: bool | None = None


class ChoicesReply(ABC):
    _id_prefix: ClassVar[str]
    _whole_object: ClassVar[str]
    _chunk_object: ClassVar[str]

    def __init__(
        self, model: str, stream: bool, options: StreamOptions | None, request_id: str
    ) -> None:
        self._stream = stream
        self._include_usage = options is not None and options.include_usage
        self._envelope: Fields = {
            "id": self._id_prefix + request_id,
            "object": self._chunk_object if stream else self._whole_object,
            "created": int(time.time()),
            "model": model,
        }
        self._gathered: list[tuple[Generation, list[Delta]]] = []

    def choice(self, number: int, generation: Generation) -> Take:
        if self._stream:
            return self._streamed(number, generation)
        deltas: list[Delta] = []
        self._gathered.append((generation, deltas))

        def gather(delta: Delta) -> bytes:
            deltas.append(delta)
            return b""

        return gather

    def end(self, usage: Usage) -> bytes:
        if self._stream:
            counts = self._chunk([], _usage(usage)) if self._include_usage else b""
            return counts + b"data: [DONE]\n\n"
        choices = [
            self._whole(number, generation, _joined(deltas))
            for number, (generation, deltas) in enumerate(self._gathered)
        ]
        return encode(self._envelope | {"choices": choices, "usage": _usage(usage)})

    def _event(self, number: int, **fields: object) -> bytes:
        return self._chunk([choice_fields(number, **fields)])

    def _around_gap(self, number: int, **fields: object) -> list[bytes]:
        """Most events differ only in their text, so the JSON on either side is encoded once."""
        return self._event(number, **fields).split(bytes(GAP))

    def _chunk(self, choices: list[Fields], usage: Fields | None = None) -> bytes:
        chunk = self._envelope | {"choices": choices}
        return b"data: %s\n\n" % encode(chunk | {"usage": usage} if self._include_usage else chunk)

    @abstractmethod
    def _streamed(self, number: int, generation: Generation) -> Take: ...

    @abstractmethod
    def _whole(self, number: int, generation: Generation, delta: Delta) -> Fields:
        """The delta is all of the choice, with one entry for each call."""


def choice_fields(number: int, **fields: object) -> Fields:
    return {"index": number, "logprobs": None, "finish_reason": None, **fields}


def _joined(deltas: list[Delta]) -> Delta:
    calls: list[ToolCallDelta] = []
    pieces = (piece for each in deltas for piece in each.tool_calls)
    for _, (first, *rest) in itertools.groupby(pieces, lambda piece: piece.number):
        calls.append(first._replace(arguments="".join(each.arguments for each in (first, *rest))))
    return Delta(
        "".join([each.text for each in deltas]),
        deltas[-1].finish_reason,
        "".join([each.reasoning for each in deltas]),
        calls,
        [token for each in deltas for token in each.logprobs],
    )


def _usage(usage: Usage) -> Fields:
    return {
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.completion_tokens,
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }
