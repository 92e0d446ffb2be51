"""Changes to a JSON document that leave it JSON, and so get past the parser."""

import json
from collections.abc import Iterable, Iterator
from random import Random
from typing import Any

_NUMBERS = (
    *(0, 1, 2, 3, 4, -1, -2, 128, 256, 65504, 65520),
    *(sign * 2**bits + off for sign in (1, -1) for bits in (31, 32, 63, 64) for off in (-1, 0)),
    *(10**40, 10**400, 0.5, -0.0, 1e-320, 3.4e38, 1e39, 1e308, float("nan"), float("inf")),
)
_TEXTS = (
    "",
    " ",
    "a",
    "0",
    "\0",
    "\r\n",
    '"',
    "\\",
    "é😀",
    "\ud800",
    "{}",
    "%s{0}",
    "..",
    "x" * 300,
)
_ODD = (None, True, False, [], {}, [[]], [None], *_NUMBERS, *_TEXTS)

Place = tuple[Any, Any]
"""A container, and a key or an index in it."""


class JsonMutator:
    """It knows no schema: what a field may hold, it learns from the documents that it is given."""

    def __init__(self, documents: Iterable[Any]) -> None:
        members = {
            (key if isinstance(key, str) else "", json.dumps(container[key]))
            for document in documents
            for container, key in _places([document])
        }
        self._members = sorted(members)
        self.has_examples = bool(members)
        self._by_key: dict[str, list[str]] = {}
        for key, text in self._members:
            self._by_key.setdefault(key, []).append(text)

    def mutated(self, text: bytes, chance: Random) -> bytes:
        """Raises ValueError if it is not JSON."""
        root = [json.loads(text)]
        for _ in range(chance.choice((1, 1, 1, 2, 4))):
            places = [*_places(root)]
            self._change(*chance.choice(places[1:] or places), chance, may_go=len(places) > 1)
        return json.dumps(root[0], separators=(",", ":")).encode()

    def _change(self, container: Any, key: Any, chance: Random, *, may_go: bool) -> None:
        value, (other_key, other) = container[key], chance.choice(self._members)
        match chance.randrange(8):
            case 0 if may_go:
                del container[key]
            case 1 | 2 if isinstance(container, dict):
                container[other_key] = json.loads(other)
            case 1 if may_go:
                container.insert(key, json.loads(json.dumps(value)))
            case 2 | 3 | 4:
                container[key] = json.loads(chance.choice(self._by_key.get(key) or [other]))
            case 5 | 6 if type(value) in (int, float):
                container[key] = chance.choice((value + 1, value - 1, chance.choice(_NUMBERS)))
            case 5 | 6 if isinstance(value, str):
                start = chance.randint(0, len(value))
                end = start + chance.choice((0, 1, len(value)))
                container[key] = value[:start] + chance.choice(_TEXTS) + value[end:]
            case 5:
                container[key] = [value]
            case _:
                container[key] = json.loads(json.dumps(chance.choice(_ODD)))


def _places(container: Any) -> Iterator[Place]:
    for key, value in container.items() if isinstance(container, dict) else enumerate(container):
        yield container, key
        if isinstance(value, dict | list):
            yield from _places(value)
