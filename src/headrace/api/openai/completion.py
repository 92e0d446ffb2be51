"""A text completion's request and its answer."""

import dataclasses
from typing import Annotated, Any

from msgspec import Meta

from headrace.api.answering import Call
from headrace.api.openai import logprobs
from headrace.api.openai.chunks import (
    GAP,
    ChoicesReply,
    Fields,
    StreamOptions,
    choice_fields,
    encode,
)
from headrace.api.openai.logprobs import TopCount
from headrace.api.relay import Take
from headrace.api.route import body_as
from headrace.core.errors import InvalidRequestError
from headrace.core.generation import Delta, Generation, Prompt
from headrace.text.request_options import RequestOptions, TokenId
from headrace.text.unsupported import unsupported

_DEFAULT_MAX_TOKENS = 16
_MAX_CHOICES = 1024


class CompletionBody(RequestOptions, kw_only=True):
    model: str
    prompt: str | list[TokenId | str | list[TokenId]]
    max_tokens: Annotated[int, Meta(ge=0, le=2**31 - 1)] | None = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    echo: bool | None = None
    logprobs: TopCount | None = None
    best_of: int | None = None
    # vLLM's
    prompt_logprobs: TopCount | None = None


def parse_completion(data: bytes) -> tuple[CompletionBody, Call]:
    body = body_as(CompletionBody, data, adds_special_tokens=True)
    if body.best_of not in (None, 1, body.n):
        raise unsupported("best_of")
    if body.stream and body.prompt_logprobs is not None:
        raise InvalidRequestError("'prompt_logprobs' cannot be streamed.", "prompt_logprobs")
    if body.max_tokens == 0 and not body.echo and body.prompt_logprobs is None:
        raise InvalidRequestError(
            "Invalid 'max_tokens': 0 is only for 'echo' or 'prompt_logprobs'.", "max_tokens"
        )
    prompts = _prompts(body.prompt)
    if len(prompts) * (body.n or 1) > _MAX_CHOICES:
        raise InvalidRequestError(
            f"{len(prompts)} prompts with 'n' of {body.n or 1} are more than the {_MAX_CHOICES} "
            "choices that one request may have.",
            "prompt",
        )
    tops = (body.prompt_logprobs, body.logprobs if body.echo else None)
    for_prompt = max((each for each in tops if each is not None), default=None)
    shared = body.request(prompts[0], _DEFAULT_MAX_TOKENS)
    requests = [
        dataclasses.replace(
            shared, prompt=prompt, top_logprobs=body.logprobs, prompt_top_logprobs=for_prompt
        )
        for prompt in prompts
    ]
    is_scored = body.logprobs is not None or for_prompt is not None
    return body, Call(body.model, requests, bool(body.stream), is_heavy=is_scored)


def _prompts(given: str | list[Any]) -> list[Prompt]:
    kinds = {str} if isinstance(given, str) else set(map(type, given))
    if int in kinds and len(kinds) > 1:
        raise InvalidRequestError("'prompt' mixes token ids with whole prompts.", "prompt")
    several = [given] if isinstance(given, str) or kinds <= {int} else given
    if not all(several):
        raise InvalidRequestError("The field 'prompt' is empty, or has an empty prompt.", "prompt")
    return [each if isinstance(each, str) else tuple(each) for each in several]


class CompletionReply(ChoicesReply):
    _id_prefix = "cmpl-"
    _whole_object = _chunk_object = "text_completion"

    def __init__(self, body: CompletionBody, request_id: str) -> None:
        super().__init__(body.model, bool(body.stream), body.stream_options, request_id)
        self._body = body

    def _streamed(self, number: int, generation: Generation) -> Take:
        before, after = self._around_gap(number, text=GAP)
        to_echo, offset = generation if self._body.echo else None, 0

        def take(delta: Delta) -> bytes:
            nonlocal to_echo, offset
            if not (to_echo or delta.logprobs or delta.finish_reason):
                return before + encode(delta.text) + after if delta.text else b""
            fields, offset = self._fields(delta, to_echo, offset)
            to_echo = None
            return self._event(number, **fields)

        return take

    def _whole(self, number: int, generation: Generation, delta: Delta) -> Fields:
        fields, _ = self._fields(delta, generation if self._body.echo else None, 0)
        if (count := self._body.prompt_logprobs) is not None:
            tokens = logprobs.cut_to(count, generation.prompt_logprobs())
            fields["prompt_logprobs"] = logprobs.prompt_logprobs(tokens)
        return choice_fields(number, **fields)

    def _fields(self, delta: Delta, to_echo: Generation | None, offset: int) -> tuple[Fields, int]:
        """The offset is that of the delta's first token, and the one given back is the next's."""
        prompt = to_echo.prompt_text() if to_echo else ""
        fields: Fields = {"text": prompt + delta.text, "finish_reason": delta.finish_reason}
        if (count := self._body.logprobs) is not None:
            echoed = logprobs.cut_to(count, to_echo.prompt_logprobs()) if to_echo else []
            *offsets, offset = logprobs.offsets_from(offset + len(prompt), delta.logprobs)
            fields["logprobs"] = logprobs.completion_logprobs(
                [*echoed, *delta.logprobs], [*logprobs.offsets_in(prompt, echoed), *offsets]
            )
        return fields, offset
