"""Settles a request's sampling options, from the checkpoint's defaults and the model's limits."""

import hashlib
import secrets
import struct
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta

from headrace.core.errors import ContextLengthError, InvalidRequestError, OperatorError
from headrace.core.generation import SamplingOptions
from headrace.core.settings_file import read_optional_json_object
from headrace_engines.contract.engine_pb2 import Sampling

# Below this, dividing logits by the temperature risks overflow, and the draw is greedy anyway.
_LOWEST_TEMPERATURE = 1e-5

_T = TypeVar("_T")


class _TextConfig(msgspec.Struct):
    eos_token_id: int | list[int] | None = None


class _ModelConfig(_TextConfig):
    text_config: _TextConfig | None = None


class _GenerationConfig(_TextConfig):
    do_sample: bool | None = None
    temperature: Annotated[float, Meta(ge=0, le=100)] | None = None
    top_p: Annotated[float, Meta(ge=0, le=1)] | None = None
    top_k: int | None = None
    min_p: Annotated[float, Meta(ge=0, le=1)] | None = None
    repetition_penalty: Annotated[float, Meta(ge=0.01, le=100)] | None = None
    max_new_tokens: Annotated[int, Meta(ge=1)] | None = None


class SamplingDefaults:
    def __init__(self, checkpoint: Path, tokenizer_eos_id: int | None) -> None:
        self._config = _read(checkpoint / "generation_config.json", _GenerationConfig)
        model = _read(checkpoint / "config.json", _ModelConfig)
        # Checkpoints often name the end of a chat turn in only one of these places.
        self._eos_ids: set[int] = set()
        for eos in (
            self._config.eos_token_id,
            model.eos_token_id,
            model.text_config.eos_token_id if model.text_config else None,
            tokenizer_eos_id,
        ):
            self._eos_ids.update([eos] if isinstance(eos, int) else eos or [])

    def resolve(
        self,
        options: SamplingOptions,
        *,
        prompt_tokens: int,
        context_tokens: int,
        vocab_size: int,
        end_token_ids: Iterable[int] = (),
    ) -> Sampling:
        check_token_ids("logit_bias", options.logit_bias, vocab_size)
        config = self._config
        default_temperature = 0.0 if config.do_sample is False else config.temperature
        temperature = _first(options.temperature, default_temperature, 1.0)
        top_p = _first(options.top_p, config.top_p, 1.0)
        top_k = _first(options.top_k, config.top_k, 0)
        # The smallest nucleus is the likeliest token alone.
        is_greedy = temperature < _LOWEST_TEMPERATURE or top_p == 0
        return Sampling(
            # No engine reads a prompt without going on, so a token may be made and thrown away.
            max_tokens=self._max_tokens(options, prompt_tokens, context_tokens) or 1,
            min_tokens=options.min_tokens,
            stop_token_ids=self._stop_token_ids(options, end_token_ids, vocab_size),
            temperature=0.0 if is_greedy else temperature,
            top_p=top_p or 1.0,
            top_k=top_k if 0 < top_k < vocab_size else 0,
            min_p=_first(options.min_p, config.min_p, 0.0),
            presence_penalty=options.presence_penalty,
            frequency_penalty=options.frequency_penalty,
            repetition_penalty=_first(options.repetition_penalty, config.repetition_penalty, 1.0),
            seed=secrets.randbits(64) if options.seed is None else options.seed % 2**64,
            logit_bias=options.logit_bias,
        )

    def _max_tokens(self, options: SamplingOptions, prompt_tokens: int, context_tokens: int) -> int:
        room = context_tokens - prompt_tokens
        for field, asked in (
            ("max_tokens", None if options.may_shorten else options.max_tokens),
            ("min_tokens", options.min_tokens),
        ):
            if asked is not None and asked > room:
                raise ContextLengthError(
                    f"The prompt's {prompt_tokens} tokens and the {asked} asked for make "
                    f"{prompt_tokens + asked}, but the model's context holds {context_tokens}.",
                    field,
                )
        if options.max_tokens is not None:
            return min(options.max_tokens, room)
        defaults = (room, options.default_max_tokens, self._config.max_new_tokens)
        return max(min(limit for limit in defaults if limit is not None), options.min_tokens)

    def _stop_token_ids(
        self, options: SamplingOptions, end_ids: Iterable[int], vocab_size: int
    ) -> list[int]:
        stops = set(options.stop_token_ids)
        check_token_ids("stop_token_ids", stops, vocab_size)
        if not options.ignore_eos:
            stops.update(eos for eos in (*self._eos_ids, *end_ids) if 0 <= eos < vocab_size)
        if options.min_tokens and len(stops) == vocab_size:
            raise InvalidRequestError(
                "stop_token_ids leaves no token with which to reach min_tokens.", "stop_token_ids"
            )
        return sorted(stops)


def seed_of_choice(seed: int, number: int) -> int:
    """Of a choice after the first. With `seed + number`, near seeds would share their choices."""
    digest = hashlib.blake2b(struct.pack("<QQ", seed, number), digest_size=8).digest()
    return int.from_bytes(digest)


def check_token_ids(field: str, token_ids: Iterable[int], vocab_size: int) -> None:
    if (highest := max(token_ids, default=0)) >= vocab_size:
        raise InvalidRequestError(
            f"{field} has {highest}, but the model's ids end at {vocab_size - 1}.", field
        )


def _read(path: Path, shape: type[_T]) -> _T:
    try:
        return msgspec.convert(read_optional_json_object(path), shape, strict=False)
    except msgspec.ValidationError as error:
        raise OperatorError(f"{path}: {error}") from None


def _first(asked: _T | None, checkpoint_default: _T | None, neutral: _T) -> _T:
    if asked is not None:
        return asked
    return neutral if checkpoint_default is None else checkpoint_default
