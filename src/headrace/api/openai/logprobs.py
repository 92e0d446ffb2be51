"""Log probabilities in the shapes of chat, of text completions, and of vLLM's prompt_logprobs."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Annotated

from msgspec import Meta

from headrace.core.generation import Logprob, TokenLogprobs

TopCount = Annotated[int, Meta(ge=0, le=20)]

_Fields = dict[str, object]

# JSON has no infinity, and this is what OpenAI gives for it.
_IMPOSSIBLE = -9999.0


def token_text(spelling: bytes) -> str:
    """Part of a character is written as OpenAI writes it."""
    try:
        return spelling.decode()
    except UnicodeDecodeError:
        return "bytes:" + "".join(f"\\x{byte:02x}" for byte in spelling)


def cut_to(count: int, tokens: Sequence[TokenLogprobs]) -> list[TokenLogprobs]:
    return [TokenLogprobs(chosen, likeliest[:count]) for chosen, likeliest in tokens]


def chat_logprobs(tokens: Sequence[TokenLogprobs]) -> list[_Fields]:
    return [
        _with_bytes(chosen) | {"top_logprobs": [*map(_with_bytes, likeliest)]}
        for chosen, likeliest in tokens
    ]


def completion_logprobs(tokens: Sequence[TokenLogprobs], offsets: Sequence[int]) -> _Fields:
    # The prompt's first token has nothing before it, and so no probability.
    pairs = [(each, not math.isnan(each.chosen.logprob)) for each in tokens]
    return {
        "tokens": [_token(each.chosen) for each in tokens],
        "token_logprobs": [_value(each.chosen) if is_known else None for each, is_known in pairs],
        "top_logprobs": [_by_token(each) if is_known else None for each, is_known in pairs],
        "text_offset": offsets,
    }


def prompt_logprobs(tokens: Sequence[TokenLogprobs]) -> list[_Fields | None]:
    return [
        {
            str(each.token_id): {
                "logprob": _value(each),
                "rank": each.rank,
                "decoded_token": _token(each),
            }
            for each in (chosen, *likeliest)
        }
        if place
        else None
        for place, (chosen, likeliest) in enumerate(tokens)
    ]


def offsets_from(start: int, tokens: Sequence[TokenLogprobs]) -> list[int]:
    """In characters: where each token begins, and then where the last one ends."""
    lengths = (_characters(each.chosen.spelling) for each in tokens)
    return list(itertools.accumulate(lengths, initial=start))


def offsets_in(text: str, tokens: Sequence[TokenLogprobs]) -> Iterator[int]:
    """Where each token of a prompt begins. A tokenizer adds some, and a space to the first word."""
    data, at_byte, at_character = text.encode(), 0, 0
    for each in tokens:
        yield at_character
        for spelling in (each.chosen.spelling, each.chosen.spelling.removeprefix(b" ")):
            if data.startswith(spelling, at_byte):
                at_byte += len(spelling)
                at_character += _characters(spelling)
                break


def _characters(spelling: bytes) -> int:
    """That begin in it."""
    return len(spelling) if spelling.isascii() else sum(b & 0xC0 != 0x80 for b in spelling)


def _by_token(token: TokenLogprobs) -> dict[str, float]:
    """The chosen one is always among them. Of two that are spelt alike, the likelier stands."""
    values: dict[str, float] = {}
    for each in (*token.likeliest, token.chosen):
        values.setdefault(_token(each), _value(each))
    return values


def _with_bytes(entry: Logprob) -> _Fields:
    return {"token": _token(entry), "logprob": _value(entry), "bytes": list(entry.spelling)}


def _token(entry: Logprob) -> str:
    return token_text(entry.spelling)


def _value(entry: Logprob) -> float:
    return max(_IMPOSSIBLE, entry.logprob)
