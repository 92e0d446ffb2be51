"""JSON within limits, and a large document a piece at a time.

A parser holds the GIL until it returns, so even on a thread it would stall every stream. A
document is therefore cut before commas. Each piece is made a document of its own, by opening again
what was open at its start and closing what is open at its end, and the results are grafted.
"""

import math
import secrets
from collections.abc import Callable, Iterator
from typing import Any

from headrace.core.errors import BodyTooLargeError, InvalidRequestError

MAX_DEPTH = 128
# An empty list takes 3 bytes of a body, and twenty times that of memory.
MAX_CONTAINERS = 1 << 22
PIECE_BYTES = 1 << 17

_ALL_BUT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_ARRAY, _OBJECT = b"[{"
# No client can guess them. One is the key of what goes on from the last piece, and the other is
# the last member of what goes on in the next.
_GOES_ON, _IS_OPEN = secrets.token_hex(16), secrets.token_hex(16)
_OPENERS = {_ARRAY: b"[", _OBJECT: b'{"%b":' % _GOES_ON.encode()}
_CLOSERS = {_ARRAY: b',"%b"]' % _IS_OPEN.encode(), _OBJECT: b',"%b":0}' % _IS_OPEN.encode()}


def check_depth(text: bytes, what: str) -> None:
    """For a text that is small enough to be parsed whole."""
    # Several times as fast as `count`, which looks at one byte at a time.
    if len(text) - len(text.replace(b"[", b"").replace(b"{", b"")) > MAX_DEPTH:
        for _ in _cuts(text, what, math.inf):
            pass


def parse(
    text: bytes, parse_whole: Callable[[bytes], Any], what: str, max_values: float = math.inf
) -> Any:
    """`parse_whole` raises InvalidRequestError."""
    if len(text) <= PIECE_BYTES:
        check_depth(text, what)
        return parse_whole(text)
    document, start = None, 0
    opening, still_open = b"", list[Any]()
    for end, kinds in [*_cuts(text, what, max_values), (len(text), b"")]:
        closing = b"".join(_CLOSERS[kind] for kind in reversed(kinds))
        try:
            piece = parse_whole(b"".join([opening, text[start:end], closing]))
        except InvalidRequestError as error:
            where = f" Positions count from byte {start - len(opening)}." if start else ""
            raise InvalidRequestError(f"{error}{where}", error.field) from None
        document = document if start else piece
        still_open = _graft(still_open, piece, len(kinds))
        start, opening = end, b"".join(_OPENERS[kind] for kind in kinds) + b"0"
    return document


def _cuts(text: bytes, what: str, max_values: float) -> Iterator[tuple[int, bytes]]:
    """The place of a comma, and the brackets that are open there. Raises beyond the limits."""
    kinds, containers = bytearray(), 0
    at = in_string = commas = 0
    while at < len(text):
        window = text[at : at + PIECE_BYTES].replace(b"\\\\", b"__").replace(b'\\"', b"__")
        is_last = at + len(window) == len(text)
        if not is_last:
            window = window.removesuffix(b"\\")
        parts = window.split(b'"')
        cut = None if is_last else _last_comma(parts, in_string, len(window))
        if cut:
            parts = (window := window[:cut]).split(b'"')
        outside = b"".join(parts[in_string::2])
        if (commas := commas + outside.count(b",")) >= max_values:
            raise BodyTooLargeError(f"{what} has more than {max_values} values.")
        for bracket in outside.translate(None, _ALL_BUT_BRACKETS):
            if bracket in (_ARRAY, _OBJECT):
                kinds.append(bracket)
                containers += 1
                if len(kinds) > MAX_DEPTH:
                    raise InvalidRequestError(
                        f"{what} is nested too deeply: the limit is {MAX_DEPTH} levels."
                    )
            elif kinds:
                kinds.pop()
        if containers > MAX_CONTAINERS:
            raise BodyTooLargeError(f"{what} has more than {MAX_CONTAINERS} arrays and objects.")
        at, in_string = at + len(window), (in_string + len(parts) - 1) % 2
        if cut and kinds:
            yield at, bytes(kinds)


def _last_comma(parts: list[bytes], in_string: int, end: int) -> int | None:
    """`parts` lie between quotes, so they are strings and not by turns."""
    for place in reversed(range(len(parts))):
        end -= len(parts[place])
        if place % 2 == in_string and (comma := parts[place].rfind(b",")) >= 0:
            return end + comma
        end -= 1
    return None


def _graft(earlier: list[Any], piece: Any, depth: int) -> list[Any]:
    """Adds the piece to the containers that were open before it, and gives those now open."""
    marked = [piece] if depth else []
    while len(marked) < depth:
        members = marked[-1].values() if isinstance(marked[-1], dict) else marked[-1]
        marked.append(next(filter(_is_open, reversed(members))))
    for container in marked:
        container.pop(_IS_OPEN if isinstance(container, dict) else -1)
    for level, container in enumerate(earlier):
        if level < depth and marked[level] is piece:
            marked[level] = container
        if isinstance(container, dict):
            inner = piece.pop(_GOES_ON)
            container.update(piece)
        else:
            inner = piece.pop(0)
            container += piece
        piece = inner
    return marked


def _is_open(value: Any) -> bool:
    if isinstance(value, dict):
        return _IS_OPEN in value
    return isinstance(value, list) and value[-1:] == [_IS_OPEN]
