"""Constrained decoding, on llguidance. A machine may lack that, so this is imported late."""

import functools
import json
from pathlib import Path

import numpy as np
from llguidance import LLMatcher, LLParserLimits, LLTokenizer
from numpy.typing import NDArray

from ..contract import engine_pb2 as pb
from ..contract.refusal import RefusedError
from .draws import Edits

_KEPT_GRAMMARS = 64
_LONGEST_CAUSE = 300


class Grammars:
    def __init__(self, tokenizer_file: Path, vocab_size: int) -> None:
        """Raises OSError or ValueError. It holds the GIL, so it must come before any stream."""
        self._tokenizer = _read_tokenizer(tokenizer_file, vocab_size)
        self._vocab_size = vocab_size
        self._compiled = functools.lru_cache(_KEPT_GRAMMARS)(self._compile)

    def constrain(self, submit: pb.Submit) -> "Constraint":
        """Raises RefusedError. It can take long, but lets other threads run."""
        matcher = self._compiled(submit.grammar.lark).deep_copy()
        if not matcher.consume_tokens(list(submit.generated_token_ids)):
            raise RefusedError("the tokens already generated do not follow the grammar")
        return Constraint(matcher, submit, self._tokenizer.eos_token, self._vocab_size)

    def _compile(self, lark: str) -> LLMatcher:
        grammar, limits = LLMatcher.grammar_from_lark(lark), LLParserLimits(verbose_errors=False)
        matcher = LLMatcher(self._tokenizer, grammar, log_level=0, limits=limits)
        # Much of the lexer is built for the first mask, and copies inherit it.
        matcher.compute_bitmask()
        if matcher.is_error():
            raise RefusedError(f"the grammar cannot be used: {_cause(matcher)}")
        return matcher


class Constraint:
    """One stream's place in its grammar, and the processor that keeps it there."""

    def __init__(self, matcher: LLMatcher, submit: pb.Submit, end: int, vocab_size: int) -> None:
        self._matcher = matcher
        self._end = end
        self._mask_bytes = -(-vocab_size // 8)
        self._least_length = len(submit.prompt_token_ids) + submit.sampling.min_tokens
        self._stops = _mask_of(list(submit.sampling.stop_token_ids), self._mask_bytes)

    def __call__(self, edits: Edits, tokens: list[int]) -> None:
        bits = bytearray(self._matcher.compute_bitmask())
        byte, bit = self._end // 8, 1 << self._end % 8
        may_end = bits[byte] & bit and not self._matcher.is_error()
        bits[byte] &= ~bit
        allowed = np.frombuffer(bits, np.uint8, self._mask_bytes)
        if len(tokens) < self._least_length and (onward := allowed & ~self._stops).any():
            allowed = onward
        elif may_end:
            allowed |= self._stops
        edits.allowed = allowed

    def advance(self, token: int) -> bool:
        """False if the token completes the grammar, so that no text can follow."""
        return not (self._matcher.consume_token(token) and self._matcher.is_stopped())

    @property
    def failure(self) -> str | None:
        """Once there is one, no token is allowed."""
        if self._matcher.is_error():
            return f"the grammar cannot be followed further: {_cause(self._matcher)}"
        if self._matcher.is_stopped() and not self._stops.any():
            return "the grammar allows only the empty text, and there is no stop token"
        return None


def _read_tokenizer(file: Path, vocab_size: int) -> LLTokenizer:
    """llguidance knows one set of end tokens, but each stream has its own, and a grammar may name
    them. So its end is a token added here, which only signals that the grammar may end."""
    tokenizer = json.loads(file.read_bytes())
    added, vocabulary = tokenizer.setdefault("added_tokens", []), tokenizer["model"]["vocab"]
    end = max([len(vocabulary), *(token["id"] + 1 for token in added)])
    switches = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    added.append({"id": end, "content": "<|headrace:end|>", "special": True, **switches})
    tokenizer["truncation"] = tokenizer["padding"] = None
    return LLTokenizer(json.dumps(tokenizer), n_vocab=max(vocab_size, end + 1), eos_token=end)


def _mask_of(token_ids: list[int], size: int) -> NDArray[np.uint8]:
    chosen = np.zeros(size * 8, np.bool_)
    chosen[token_ids] = True
    return np.packbits(chosen, bitorder="little")


def _cause(matcher: LLMatcher) -> str:
    return matcher.get_error().partition("\n")[0][:_LONGEST_CAUSE]
