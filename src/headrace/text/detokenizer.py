"""Token ids to text, one at a time, in constant time for each.

What a token adds to a text does not depend on its neighbours, but for two things: it may be only
part of a character, and some tokenizers drop a space at the very start. So each token is spelt
once, and a stream needs only a dictionary look-up and a UTF-8 decoder.
"""

import codecs
import re
from collections.abc import Container

import tokenizers

_BYTE_FALLBACK = re.compile(r"<0x([0-9A-Fa-f]{2})>")
_REPLACEMENT = "\ufffd"


def _byte_level_alphabet() -> dict[str, int]:
    """Byte-level BPE writes a visible byte as itself, and the others from U+0100 on, in order."""
    hidden = [byte for byte in range(256) if byte == 0x20 or not chr(byte).isprintable()]
    visible = {chr(byte): byte for byte in range(256) if byte not in hidden}
    return visible | {chr(0x100 + place): byte for place, byte in enumerate(hidden)}


_BYTE_OF_LETTER = _byte_level_alphabet()


class Spellings(dict[int, str | bytes]):
    """What each token adds inside a text: bytes if that is not whole characters. Filled on use.

    Special tokens add nothing unless they are `shown`, nor do a padded vocabulary's spare ids.
    """

    def __init__(self, tokenizer: tokenizers.Tokenizer, shown: Container[str] = ()) -> None:
        self._tokenizer = tokenizer
        added = tokenizer.get_added_tokens_decoder()
        for token_id, token in added.items():
            if token.special or token.content in shown:
                self[token_id] = token.content if token.content in shown else ""
        # Decoding a token between two others shows it apart from the rules for a text's ends.
        self._anchor: int = (tokenizer.encode("a", add_special_tokens=False).ids or [0])[-1]
        self._head = len(self._decode(self._anchor))
        self._tail = len(self._decode(self._anchor, self._anchor)) - self._head

    def __missing__(self, token_id: int) -> str | bytes:
        spelling = self[token_id] = self._spell(token_id)
        return spelling

    def at_start(self, token_id: int) -> str | bytes:
        """What the token adds as a text's first."""
        spelling = self[token_id]
        if isinstance(spelling, str) and spelling.startswith(" "):
            return self._decode(token_id)
        return spelling

    def _spell(self, token_id: int) -> str | bytes:
        token: str | None = self._tokenizer.id_to_token(token_id)
        if token is None:
            return ""
        framed = self._decode(self._anchor, token_id, self._anchor)
        text = framed[self._head : len(framed) - self._tail]
        if _REPLACEMENT in text:
            if fallback := _BYTE_FALLBACK.fullmatch(token):
                return bytes.fromhex(fallback[1])
            if all(letter in _BYTE_OF_LETTER for letter in token):
                return bytes(_BYTE_OF_LETTER[letter] for letter in token)
        return text

    def _decode(self, *token_ids: int) -> str:
        return str(self._tokenizer.decode(list(token_ids), skip_special_tokens=False))


class Detokenizer:
    """One stream's state. `continues` says that its text follows other text, as a prompt's."""

    __slots__ = ("_at_start", "_partial", "_spellings")

    def __init__(self, spellings: Spellings, *, continues: bool) -> None:
        self._spellings = spellings
        self._at_start = not continues
        self._partial = b""

    def step(self, token_id: int) -> str:
        spelling = self._spellings[token_id]
        if not spelling:
            return ""
        if self._at_start:
            self._at_start = False
            spelling = self._spellings.at_start(token_id)
        if isinstance(spelling, str):
            return self.flush() + spelling if self._partial else spelling
        data = self._partial + spelling
        text, used = codecs.utf_8_decode(data, "replace", False)
        self._partial = data[used:]
        return text

    def extend(self, token_ids: list[int]) -> str:
        """What `step` gives for them, joined."""
        if not (self._at_start or self._partial):
            try:
                return "".join(map(self._spellings.__getitem__, token_ids))  # type: ignore[arg-type]
            except TypeError:
                pass  # One is only part of a character.
        return "".join(map(self.step, token_ids))

    def flush(self) -> str:
        """Gives up on an unfinished character, which becomes U+FFFD."""
        partial, self._partial = self._partial, b""
        return partial.decode(errors="replace")
