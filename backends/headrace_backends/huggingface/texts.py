"""From a request's texts or token ids to the sequences that the model runs."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import transformers

from ..contract import encoders
from ..contract.encoders import TEXT, TEXT_PAIR, TOKEN_IDS, TRUNCATE, TRUNCATION_SIDE
from ..declared import Declared
from ..interface import Array, ModelError, ModelSpec
from ..texts import texts_of
from .checkpoint import Checkpoint

_NO_LIMIT = 1 << 20
# More is not read: to tokenise megabytes would hold up the whole batch.
_CHARACTERS_PER_TOKEN = 100


class Tokens(NamedTuple):
    ids: list[int]
    types: list[int] | None = None
    prompt_length: int = 0


class Texts:
    def __init__(self, checkpoint: Checkpoint, spec: ModelSpec) -> None:
        text = Declared(TEXT, "BYTES", [-1, 1], optional=not checkpoint.classifies)
        self.inputs = [text, Declared(TOKEN_IDS, "INT32", [-1, -1], optional=True)]
        if checkpoint.classifies:
            self.inputs = [text, Declared(TEXT_PAIR, "BYTES", [-1, 1], optional=True)]
        if spec.kind != "GPU":
            # Its threads would only wait for the cores on which torch's are spinning.
            os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
        load: Any = transformers.AutoTokenizer.from_pretrained
        self._tokenizer = tokenizer = load(checkpoint.folder, **checkpoint.options)
        # With no files, transformers makes one that knows no word.
        if len(tokenizer) <= len(tokenizer.all_special_tokens):
            raise ModelError(f"{checkpoint.folder} has no tokenizer: add its tokenizer.json")
        self._usual_side = tokenizer.truncation_side
        self._vocab_size = getattr(checkpoint.config, "vocab_size", None) or len(tokenizer)
        sentences = checkpoint.settings("sentence_bert_config.json")
        self._lowers = sentences.get("do_lower_case", False)
        limit = checkpoint.positions or _NO_LIMIT
        usual = min(sentences.get("max_seq_length") or tokenizer.model_max_length, limit)
        self._max_length = spec.number("max_length", 0, _NO_LIMIT) or usual
        if self._max_length > limit:
            raise ModelError(
                f"max_length is {self._max_length}, but the model takes {limit} tokens"
            )
        prompts = checkpoint.sentence_settings.get("prompts") or {}
        self._prompt = prompts.get(checkpoint.sentence_settings.get("default_prompt_name")) or ""
        ids = tokenizer(self._prompt)["input_ids"] if self._prompt else []
        self._prompt_length = len(ids) - (bool(ids) and ids[-1] in tokenizer.all_special_ids)

    def read(self, inputs: Mapping[str, Array], parameters: Mapping[str, Any]) -> list[Tokens]:
        if (TEXT in inputs) == (TOKEN_IDS in inputs):
            raise ModelError(f"give either the input {TEXT!r} or {TOKEN_IDS!r}", "invalid")
        if len({len(each) for each in inputs.values()}) > 1 or not all(
            each.size for each in inputs.values()
        ):
            raise ModelError("the inputs must be equally long, and not empty", "invalid")
        kept, side = self._truncation(parameters)
        if TOKEN_IDS in inputs:
            return [self._checked(row, kept, side) for row in inputs[TOKEN_IDS]]
        columns = [texts_of(name, inputs[name]) for name in (TEXT, TEXT_PAIR) if name in inputs]
        return self._tokenized(columns, kept, side)

    def _tokenized(self, columns: list[list[str]], kept: int | None, side: str) -> list[Tokens]:
        """With `kept` None, what is too long is refused."""
        most, originals = self._max_length * _CHARACTERS_PER_TOKEN, columns[-1]
        if kept is None and len(longest := max(map(_longest, columns), key=len)) > most:
            raise self._too_long(f"{len(longest)} characters", longest)
        if kept is not None and kept <= self._tokenizer.num_special_tokens_to_add(len(columns) > 1):
            raise ModelError(f"{TRUNCATE} is {kept}, which leaves no room for text", "invalid")
        part = slice(-most, None) if side == "left" else slice(most)
        columns = [[text[part] for text in each] for each in columns]
        columns[0] = [self._prompt + text for text in columns[0]]
        self._tokenizer.truncation_side = side
        encoded = self._tokenizer(
            *([text.lower() for text in each] if self._lowers else each for each in columns),
            truncation=kept is not None,
            max_length=kept,
            return_attention_mask=False,
        )
        types = encoded.get("token_type_ids") or [None] * len(originals)
        for ids, text in zip(encoded["input_ids"], originals):
            if len(ids) > self._max_length:
                raise self._too_long(f"{len(ids)} tokens", text)
            if not ids:
                raise ModelError("an input has no tokens", "invalid")
        return [Tokens(*each, self._prompt_length) for each in zip(encoded["input_ids"], types)]

    def _truncation(self, parameters: Mapping[str, Any]) -> tuple[int | None, str]:
        kept = parameters.get(TRUNCATE, encoders.TO_THE_LIMIT)
        if type(kept) is not int or not encoders.TO_THE_LIMIT <= kept <= self._max_length:
            raise ModelError(
                f"{TRUNCATE} must be -1 or at most the model's {self._max_length} tokens", "invalid"
            )
        if (side := parameters.get(TRUNCATION_SIDE, self._usual_side)) not in ("left", "right"):
            raise ModelError(f"{TRUNCATION_SIDE} must be left or right", "invalid")
        limits = {encoders.NEVER: None, encoders.TO_THE_LIMIT: self._max_length}
        return limits.get(kept, kept), side

    def _checked(self, row: Array, kept: int | None, side: str) -> Tokens:
        ids = row[row != encoders.PADDING_ID]
        if not ids.size:
            raise ModelError("an input has no tokens", "invalid")
        if (strays := ids[(ids < 0) | (ids >= self._vocab_size)]).size:
            raise ModelError(
                f"the token id {strays[0]} is not among the model's {self._vocab_size}: "
                "send text, or the ids of this model's own tokenizer",
                "invalid",
            )
        if kept is None and len(ids) > self._max_length:
            raise self._too_long(f"{len(ids)} tokens")
        return Tokens((ids[-kept:] if kept and side == "left" else ids[:kept]).tolist())

    def _too_long(self, size: str, text: str = "") -> ModelError:
        which = f"the input that begins {text[:40]!r}" if text else "an input"
        return ModelError(
            f"{which} has {size}, but the model takes {self._max_length} tokens: "
            f"shorten it, or set {TRUNCATE} to -1",
            "invalid",
        )


def _longest(texts: list[str]) -> str:
    return max(texts, key=len)
