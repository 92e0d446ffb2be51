"""Recent responses, each for the owner that made it: bounded in number, in bytes and in age."""

import asyncio
import sys
from dataclasses import dataclass

from headrace.api.service_headers import Owner
from headrace.core.errors import NotFoundError, quoted
from headrace.core.generation import Message

_MAX_RESPONSES = 10_000
_MAX_BYTES = 256 << 20
# What Python adds to a message, roughly.
_MESSAGE_BYTES = 200


@dataclass(frozen=True, slots=True)
class Stored:
    owner: Owner
    body: bytes
    conversation: tuple[Message, ...]
    """All that led to it and its own output, but no instructions. It needs no other response."""


class ResponseStore:
    def __init__(self, keep_s: float) -> None:
        self.keep_s = keep_s
        self._entries: dict[str, tuple[Stored, int, asyncio.TimerHandle]] = {}
        """With their sizes and their ends, the oldest first."""
        self._size = 0

    def put(self, id: str, stored: Stored) -> None:
        size = len(stored.body) + sum(map(_size_of, stored.conversation))
        if size > _MAX_BYTES:
            return
        while len(self._entries) >= _MAX_RESPONSES or self._size + size > _MAX_BYTES:
            self.remove(next(iter(self._entries)))
        end = asyncio.get_running_loop().call_later(self.keep_s, self.remove, id)
        self._entries[id] = stored, size, end
        self._size += size

    def get(self, id: str, owner: Owner, field: str | None = None) -> Stored:
        """Safe on any thread."""
        entry = self._entries.get(id)
        if entry is None or entry[0].owner != owner:
            raise NotFoundError(
                f"No response {quoted(id)} is stored for this key and tenant. One is kept for "
                f"{self.keep_s:g} s at most.",
                field,
            )
        return entry[0]

    def remove(self, id: str) -> None:
        _, size, end = self._entries.pop(id)
        self._size -= size
        end.cancel()


def _size_of(message: Message) -> int:
    content = (message.content,) if isinstance(message.content, str) else message.content
    held = [part if isinstance(part, str) else part.data for part in content]
    held += [message.reasoning or "", message.tool_call_id or ""]
    held += [text for each in message.tool_calls for text in (each.id, each.name, each.arguments)]
    return _MESSAGE_BYTES + sum(map(sys.getsizeof, held))
