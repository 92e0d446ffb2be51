"""An answer as a row of blocks, which is how Anthropic's messages and OpenAI's responses see it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Literal

import msgspec

from headrace.api.pulse import Pulse
from headrace.api.relay import Take
from headrace.core.generation import Delta, Generation

Kind = Literal["reasoning", "text", "call"]

encode = msgspec.json.Encoder().encode


@dataclass(slots=True)
class Block:
    index: int
    kind: Kind
    call_id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)

    @property
    def text(self) -> str:
        """Of a call, its arguments."""
        return "".join(self.pieces)


class BlockReply(ABC):
    """Each block is closed before the next is opened. The hooks give the events of a stream."""

    def __init__(self, stream: bool) -> None:
        self._stream = stream
        self._blocks: list[Block] = []
        self._last = Delta()
        self._pulse = Pulse()
        self._unopened: Generation | None = None

    def choice(self, number: int, generation: Generation) -> Take:
        self._unopened = generation
        return self._take

    def _take(self, delta: Delta) -> bytes:
        self._last, events = delta, b""
        if self._unopened is not None and self._stream:
            events, self._unopened = self._began(self._unopened), None
        if delta.reasoning:
            events += self._add("reasoning", delta.reasoning)
        if delta.text:
            events += self._add("text", delta.text)
        for call in delta.tool_calls:
            if call.name is not None:
                events += self._open(Block(len(self._blocks), "call", call.id or "", call.name))
            if call.arguments:
                events += self._add("call", call.arguments)
        if self._stream and not events and self._pulse.is_due():
            return self._sign_of_life()
        return events

    def _add(self, kind: Kind, piece: str) -> bytes:
        is_open = self._blocks and self._blocks[-1].kind == kind
        events = b"" if is_open else self._open(Block(len(self._blocks), kind))
        block = self._blocks[-1]
        block.pieces.append(piece)
        return events + self._grew(block, piece) if self._stream else b""

    def _open(self, block: Block) -> bytes:
        events = self._close_last() + self._opened(block) if self._stream else b""
        self._blocks.append(block)
        return events

    def _close_last(self) -> bytes:
        return self._closed(self._blocks[-1]) if self._blocks else b""

    @abstractmethod
    def _began(self, generation: Generation) -> bytes: ...

    @abstractmethod
    def _sign_of_life(self) -> bytes: ...

    @abstractmethod
    def _opened(self, block: Block) -> bytes: ...

    @abstractmethod
    def _grew(self, block: Block, piece: str) -> bytes: ...

    @abstractmethod
    def _closed(self, block: Block) -> bytes: ...


def named_event(name: str, /, **fields: object) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (name.encode(), encode({"type": name, **fields}))
