"""Text to token ids, by the checkpoint's tokenizer.json."""

from pathlib import Path

import tokenizers

from headrace.core.errors import OperatorError
from headrace.core.settings_file import read_text
from headrace.text.conversion import convert_tokenizer
from headrace.text.tokenizer_config import TokenizerConfig

# Text up to this long is always counted exactly, which takes a fraction of a second.
_ALWAYS_COUNTED_CHARS = 1 << 18
# A character can be a token, and a token takes some hundred bytes while it is made.
_LONGEST_FIRST_TRIAL_CHARS = 1 << 21
# Cutting a text changes the tokens near the cut, so a part must be too long by this many.
_CUT_MARGIN_TOKENS = 64


class TooManyTokensError(Exception):
    """The text has at least this many tokens. The rest was not counted."""

    def __init__(self, at_least: int) -> None:
        self.at_least = at_least


def load_tokenizer(checkpoint: Path, config: TokenizerConfig) -> tokenizers.Tokenizer:
    path = checkpoint / "tokenizer.json"
    definition = read_text(path) if path.exists() else convert_tokenizer(checkpoint)
    try:
        tokenizer = tokenizers.Tokenizer.from_str(definition)
    except Exception as error:  # the library raises nothing narrower
        raise OperatorError(f"{path}: not a tokenizer: {error}") from None
    # Training settings that were saved with it, and that would cut or pad a prompt in silence.
    tokenizer.no_truncation()
    tokenizer.no_padding()
    # The library keeps BPE's cache of words in each thread, and never frees it: every reload would
    # leave megabytes behind. Without it, a token takes about a quarter longer.
    if isinstance(tokenizer.model, tokenizers.models.BPE):
        getattr(tokenizer.model, "_resize_cache", lambda _: None)(0)

    known = {token.content: token for token in tokenizer.get_added_tokens_decoder().values()}
    if changed := [t for t in config.added_tokens if repr(t) != repr(known.get(t.content))]:
        tokenizer.add_tokens(changed)
    declared = known.keys() | {token.content for token in changed}
    if missing := [token for token in config.special_tokens if token and token not in declared]:
        tokenizer.add_special_tokens(list(dict.fromkeys(missing)))
    return tokenizer


def encode(
    tokenizer: tokenizers.Tokenizer, text: str, *, add_special_tokens: bool, limit: int
) -> list[int]:
    """May give more than `limit` ids, but gives up early on a text that is far beyond it."""

    def ids_of(part: str) -> list[int]:
        # The batch form skips offsets, and lets go of the GIL.
        (encoding,) = tokenizer.encode_batch_fast([part], add_special_tokens=add_special_tokens)
        return list(encoding.ids)

    length = max(_ALWAYS_COUNTED_CHARS, min(8 * limit, _LONGEST_FIRST_TRIAL_CHARS))
    while length < len(text):
        at_least = len(ids_of(text[:length])) - _CUT_MARGIN_TOKENS
        if at_least > limit:
            raise TooManyTokensError(at_least)
        length *= 2
    return ids_of(text)
