"""Writes a grammar. Each method gives an expression, and the empty one matches the empty text."""

import json
import re
from collections.abc import Mapping, Sequence

from headrace.core.generation import JsonObject

_ANY = "/(?s:.*)/"
# No more whitespace than json.dumps writes: given more, a small model may write nothing else.
_JSON_STYLE = {"whitespace_flexible": False, "item_separator": ", ?", "key_separator": ": ?"}

NO_FORCING = '%llguidance {"no_forcing": true}'
"""Else each mask first spells out all the text that must come next, which for /(a{999}){999}/ holds
up an engine's every stream. It stands last, where it overrules any other."""


class Lark:
    def __init__(self, token_ids: Mapping[str, int]) -> None:
        """With the markers that are tokens, which no string in a grammar would match."""
        self._token_ids = token_ids
        self._markers = re.compile(f"({'|'.join(map(re.escape, token_ids)) or '(?!)'})")
        self._names: dict[tuple[str, str, str], str] = {}

    def grammar(self, start: str) -> str:
        lines = (f"{name}{option}: {body}" for (_, option, body), name in self._names.items())
        return "\n".join([f"start: {start or _string('')}", *lines, NO_FORCING])

    def sequence(self, *parts: str) -> str:
        return " ".join(filter(None, parts))

    def either(self, *parts: str) -> str:
        return self._define("r", " | ".join(part or _string("") for part in parts))

    def optional(self, part: str) -> str:
        return part and f"({part})?"

    def repeated(self, part: str) -> str:
        return f"({part})*"

    def literal(self, text: str) -> str:
        parts = filter(None, self._markers.split(text))
        return " ".join(
            f"<[{self._token_ids[part]}]>" if part in self._token_ids else _string(part)
            for part in parts
        )

    def choice(self, texts: Sequence[str]) -> str:
        return self._define("T", " | ".join(map(_string, texts)))

    def regex(self, escaped: str) -> str:
        return self._define("T", f"/{escaped or '(?:)'}/")

    def json(self, schema: JsonObject) -> str:
        styled = {**schema, "x-guidance": _JSON_STYLE}
        return self._define("r", f"%json {json.dumps(styled, separators=(',', ':'))}")

    def nested(self, grammar: str) -> str:
        return self._define("r", f"%lark {{\n{grammar}\n}}")

    def text(self, *, without: Sequence[str] = (), not_first: Sequence[str] = ()) -> str:
        """Any text. With `not_first`, it begins neither with one of those nor with whitespace."""
        barred = [f"{_ANY} {_string(each)} {_ANY}" for each in without]
        if not_first:
            barred += [f"{first} {_ANY}" for first in (r"/\s/", *map(_string, not_first))]
        return self._define("T", " & ".join([_ANY, *(f"~({each})" for each in barred)]))

    def through(self, end: str, *, not_first: Sequence[str] = ()) -> str:
        """Any text up to the first `end`, and that."""
        first = next(filter(None, self._markers.split(end)))
        text = self.text(without=[first], not_first=not_first)
        if first in self._token_ids:
            return self.sequence(text, self.literal(end))
        # The lexer never goes back, so the text and its end must be one lexeme.
        lazy = self._define("r", f"{text} {_string(first)}", "[lazy]")
        return self.sequence(lazy, self.literal(end.removeprefix(first)))

    def _define(self, kind: str, body: str, option: str = "") -> str:
        """A name in capitals is a terminal's."""
        return self._names.setdefault((kind, option, body), f"{kind}{len(self._names)}")


def _string(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")
