"""The tensors in which Triton's vLLM backend takes a prompt and gives text."""

import dataclasses
import json
import math
from collections.abc import Mapping
from typing import Annotated, Any

from msgspec import Meta

from headrace.core import json_body
from headrace.core.errors import InvalidRequestError, UnsupportedOptionError
from headrace.core.generation import GenerateRequest, Prompt, TokenLogprobs
from headrace.core.images import image_from_base64
from headrace.core.inference import InferRequest
from headrace.core.signature import Signature
from headrace.repository.text_tensors.chat_json import read_chat
from headrace.repository.text_tensors.dialect import (
    Progress,
    TextCall,
    asked_extras,
    input_values,
    specs,
)
from headrace.text.request_options import RequestOptions
from headrace.text.unsupported import refuse_unsupported
from headrace_engines.contract.refusal import MAX_TOP_LOGPROBS

_EXTRAS = (
    *("finish_reason", "cumulative_logprob", "logprobs"),
    *("num_input_tokens", "num_output_tokens"),
)
_CHAT_EXTRAS = ("finish_reason", "num_input_tokens", "num_output_tokens")
# That backend goes by vLLM's SamplingParams, and never reads generation_config.json.
_DEFAULTS = {"temperature": 1.0, "top_p": 1.0, "top_k": 0, "min_p": 0.0, "repetition_penalty": 1.0}
_DEFAULT_MAX_TOKENS = 16


class _Options(RequestOptions, kw_only=True):
    logprobs: Annotated[int, Meta(ge=0, le=MAX_TOP_LOGPROBS)] | None = None
    lora_name: str | None = None


class VllmDialect:
    """`messages` and `reasoning` are our own. A chat has the defaults of one on OpenAI's API."""

    signature = Signature(
        [
            *specs("BYTES", 1, "text_input"),
            *specs("BYTES", -1, "image"),
            *specs("BOOL", 1, "stream"),
            *specs("BYTES", 1, "sampling_parameters"),
            *specs("BOOL", 1, "exclude_input_in_output", *(f"return_{e}" for e in _EXTRAS)),
            *specs("BYTES", 1, "messages"),
            *specs("BOOL", 1, "return_reasoning"),
        ],
        [
            *specs("BYTES", -1, "text_output", "finish_reason"),
            *specs("FP32", -1, "cumulative_logprob"),
            *specs("BYTES", -1, "logprobs"),
            *specs("UINT32", 1, "num_input_tokens"),
            *specs("UINT32", -1, "num_output_tokens"),
            *specs("BYTES", -1, "reasoning"),
        ],
        0,
        decoupled=True,
    )

    def read(self, request: InferRequest) -> TextCall:
        given = input_values(request)
        is_chat, streams = "messages" in given, given.get("stream", [False])[0]
        if is_chat == ("text_input" in given):
            raise InvalidRequestError(
                "One of the inputs 'text_input' and 'messages' is needed; "
                f"got {'both' if is_chat else 'neither'}.",
                "text_input",
            )
        excludes = given.get("exclude_input_in_output", [streams or is_chat])[0]
        if (streams or is_chat) and not excludes:
            when = "With 'messages'" if is_chat else "When streaming"
            raise InvalidRequestError(f"{when}, exclude_input_in_output cannot be false.")
        options = _options(request, given, adds_special_tokens=not is_chat)
        if is_chat:
            if given.get("image"):
                raise UnsupportedOptionError("The input 'image' needs 'text_input'.", "image")
            given = {f"return_{name}": [True] for name in _CHAT_EXTRAS} | given
            asked, prefix = _request(read_chat(given["messages"][0]), options, None), ""
        else:
            (prompt,) = given["text_input"]
            images = tuple(image_from_base64(each, "image") for each in given.get("image", ()))
            asked = _request(prompt, _DEFAULTS | options, _DEFAULT_MAX_TOKENS)
            asked, prefix = dataclasses.replace(asked, images=images), "" if excludes else prompt
        return TextCall(asked, streams, prefix, asked_extras(given, (*_EXTRAS, "reasoning")))

    def value(self, name: str, call: TextCall, choice: Progress) -> str | float:
        is_scored = call.request.top_logprobs is not None
        match name:
            case "text_output":
                return call.prefix + choice.new_text
            case "finish_reason":
                return str(choice.finish_reason)
            case "cumulative_logprob":
                return choice.cumulative_logprob if is_scored else math.nan
            case "logprobs":
                return json.dumps([*map(_by_token_id, choice.new_logprobs)] if is_scored else None)
            case "reasoning":
                return choice.new_reasoning
            case _:
                return choice.new_tokens


def _options(
    request: InferRequest, given: Mapping[str, Any], *, adds_special_tokens: bool
) -> dict[str, Any]:
    options: dict[str, Any] = {k: v for k, v in request.parameters.items() if k != "priority"}
    if "sampling_parameters" in given:
        # An adapter that is named beside them must not be passed over.
        options = {"lora_name": options.get("lora_name")} | json_body.parse_object(
            given["sampling_parameters"][0].encode(), "The input 'sampling_parameters'"
        )
    # Its name in older releases.
    if "structured_outputs" not in options:
        options["structured_outputs"] = options.pop("guided_decoding", None)
    if options.get("logprobs") is False:
        del options["logprobs"]
    refuse_unsupported(
        options,
        adds_special_tokens=adds_special_tokens,
        reads=_Options.names(),
        allows_others="sampling_parameters" not in given,
    )
    return {key: value for key, value in options.items() if value is not None}


def _request(prompt: Prompt, given: dict[str, Any], max_tokens: int | None) -> GenerateRequest:
    # Triton's own examples give numbers as text, as in {"temperature": "0.1"}.
    options = json_body.convert(given, _Options, strict=False)
    request = options.request(prompt, max_tokens)
    return dataclasses.replace(request, adapter=options.lora_name, top_logprobs=options.logprobs)


def _by_token_id(scores: TokenLogprobs) -> dict[int, dict[str, object]]:
    return {
        each.token_id: {
            "logprob": each.logprob,
            "rank": each.rank,
            "decoded_token": each.spelling.decode(errors="replace"),
        }
        for each in (scores.chosen, *scores.likeliest)
    }
