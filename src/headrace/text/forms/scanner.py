"""A model's text as it arrives, for a reader that is written as if it had all of it.

A reader is a coroutine, driven by `feed` and not by an event loop. Each method waits until no later
text could change its result, so the reader does the same however the text is cut.
"""

import functools
import re
import types
from collections.abc import Callable, Coroutine, Generator
from typing import Any

import msgspec

Sink = Callable[[str], None]

_NOT_SPACE = re.compile(r"\S")
# Each finds what is special where it is used, or what JSON does not allow there.
_IN_STRING = re.compile(r'["\\\x00-\x1f]')
_OUTSIDE_STRINGS = re.compile(r"[^\s\w,:.+-]")


class Scanner:
    def __init__(self) -> None:
        self.position = 0
        """A reader may set it back, though not to before what it has poured."""
        self._text = ""
        self._is_whole = False
        self._reader: Coroutine[None, None, None] | None = None

    def start(self, reader: Coroutine[None, None, None]) -> None:
        self._reader = reader
        self.feed("")

    def feed(self, piece: str, *, is_last: bool = False) -> None:
        self._text += piece
        self._is_whole = is_last
        if self._reader is not None:
            try:
                self._reader.send(None)
            except StopIteration:
                self._reader = None

    # What a form's reader uses. Before a phrase, and where it has whitespace, any may stand.

    async def take(self, *phrases: str) -> bool:
        """Passes the first of them that comes next. Without one it does not move."""
        start = self.position
        for phrase in phrases:
            for word in phrase.split():
                await self.skip_space()
                if not await self.skip(word):
                    break
            else:
                return True
            self.position = start
        return False

    async def expect(self, *phrases: str) -> None:
        if not await self.take(*phrases):
            raise ValueError(f"expected one of {phrases}")

    async def until(self, *ends: str) -> str:
        """The text before the first of them, or all that is left."""
        start = self.position
        while not self._advance_to(ends):
            await _more()
        return self.since(start)

    async def json(self) -> Any:
        """An object or an array. Raises ValueError."""
        await self.skip_space()
        pieces: list[str] = []
        await self.pour_json(pieces.append)
        return decode_json("".join(pieces))

    # These go by the exact text.

    async def sees(self, *phrases: str) -> bool:
        start = self.position
        found = await self.take(*phrases)
        self.position = start
        return found

    async def skip(self, exact: str) -> bool:
        while not self._text.startswith(exact, self.position):
            rest = self._text[self.position : self.position + len(exact)]
            if self._is_whole or not exact.startswith(rest):
                return False
            await _more()
        self.position += len(exact)
        return True

    async def skip_space(self) -> None:
        while not (found := _NOT_SPACE.search(self._text, self.position)):
            self.position = len(self._text)
            if self._is_whole:
                return
            await _more()
        self.position = found.start()

    async def is_over(self) -> bool:
        while self.position == len(self._text) and not self._is_whole:
            await _more()
        return self.position == len(self._text)

    def since(self, start: int) -> str:
        return self._text[start : self.position]

    async def pour(self, ends: tuple[str, ...], sink: Sink) -> None:
        """Like `until`, but hands the text over as it comes, and forgets it."""
        while True:
            start = self.position
            is_done = self._advance_to(ends)
            if piece := self.since(start):
                sink(piece)
            self._text, self.position = self._text[self.position :], 0
            if is_done:
                return
            await _more()

    async def pour_json(self, sink: Sink) -> None:
        """Up to the bracket that closes the next one. Raises ValueError where that cannot come."""
        start, depth, is_in_string = self.position, 0, False
        if await self.is_over() or self._text[start] not in "{[":
            raise ValueError("expected JSON")
        while True:
            pattern = _IN_STRING if is_in_string else _OUTSIDE_STRINGS
            found = pattern.search(self._text, self.position)
            self.position = found.start() if found else len(self._text)
            mark = found[0] if found else ""
            if mark == '"':
                is_in_string = not is_in_string
            elif mark and mark in "{[}]":
                depth += 1 if mark in "{[" else -1
            elif mark == "\\" and is_in_string and self.position + 1 < len(self._text):
                self.position += 1
            else:
                sink(self.since(start))
                if self._is_whole or mark not in ("", "\\" * is_in_string):
                    raise ValueError("the JSON does not end")
                start = self.position
                await _more()
                continue
            self.position += 1
            if depth == 0:
                sink(self.since(start))
                return

    def _advance_to(self, ends: tuple[str, ...]) -> bool:
        """False if it had to stop short: at the end of the text, or where an end may begin."""
        whole, begun = _patterns(ends)
        found = (whole if self._is_whole else begun).search(self._text, self.position)
        self.position = found.start() if found else len(self._text)
        return self._is_whole or (found is not None and found[0] in ends)


def decode_json(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None


@types.coroutine
def _more() -> Generator[None, None, None]:
    yield


@functools.lru_cache(256)
def _patterns(ends: tuple[str, ...]) -> tuple[re.Pattern[str], re.Pattern[str]]:
    whole = [re.escape(end) for end in ends] or ["(?!)"]
    begun = [re.escape(end[:size]) + r"\Z" for end in ends for size in range(1, len(end))]
    return re.compile("|".join(whole)), re.compile("|".join(whole + begun))
