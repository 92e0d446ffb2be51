"""The tensors in which TensorRT-LLM's LLM API model for Triton takes a prompt and gives text."""

import dataclasses

from headrace.core import json_body
from headrace.core.errors import InvalidRequestError, UnsupportedOptionError
from headrace.core.inference import InferRequest
from headrace.core.signature import Signature
from headrace.repository.text_tensors.dialect import (
    Progress,
    TextCall,
    asked_extras,
    input_values,
    specs,
)
from headrace.text.request_options import RequestOptions
from headrace.text.unsupported import refuse_unsupported

PREFIX = "sampling_param_"
_DEFAULT_MAX_TOKENS = 32
_EXTRAS = ("finish_reason", "stop_reason", "cumulative_logprob")
_REFUSED = (f"{PREFIX}return_perf_metrics", "stop")


class TensorRtLlmDialect:
    signature = Signature(
        [
            *specs("BYTES", -1, "text_input", optional=False),
            *specs("BOOL", 1, "streaming"),
            *specs("INT32", 1, f"{PREFIX}best_of", f"{PREFIX}top_k", f"{PREFIX}max_tokens"),
            *specs("FP32", 1, f"{PREFIX}temperature", f"{PREFIX}top_p"),
            *specs("FP32", 1, f"{PREFIX}frequency_penalty", f"{PREFIX}presence_penalty"),
            *specs("BYTES", -1, f"{PREFIX}stop"),
            *specs("UINT64", 1, f"{PREFIX}seed"),
            *specs("BOOL", 1, f"{PREFIX}exclude_input_from_output"),
            *specs("BOOL", 1, *_REFUSED, *(f"return_{name}" for name in _EXTRAS)),
        ],
        [
            *specs("BYTES", -1, "text_output", "finish_reason", "stop_reason"),
            *specs("FP32", -1, "cumulative_logprob"),
        ],
        0,
        decoupled=True,
    )

    def read(self, request: InferRequest) -> TextCall:
        given = input_values(request)
        for name in _REFUSED:
            if given.get(name, [False])[0]:
                raise UnsupportedOptionError(f"The input {name!r} is not supported.", name)
        if len(prompts := given["text_input"]) != 1:
            raise InvalidRequestError(f"Input 'text_input' must hold 1 prompt; got {len(prompts)}.")
        options = {
            name.removeprefix(PREFIX): values if name.endswith("stop") else values[0]
            for name, values in given.items()
            if name.startswith(PREFIX)
        }
        refuse_unsupported(options, adds_special_tokens=True)
        # It is greedy until one of these asks for sampling.
        samples = not options.keys().isdisjoint(("temperature", "top_k", "top_p"))
        neutral = {"top_k": 0, "top_p": 1.0, "min_p": 0.0, "repetition_penalty": 1.0}
        options = neutral | {"temperature": float(samples)} | options
        asked = json_body.convert(options, RequestOptions).request(prompts[0], _DEFAULT_MAX_TOKENS)
        extras = asked_extras(given, _EXTRAS)
        return TextCall(
            dataclasses.replace(asked, top_logprobs=0 if "cumulative_logprob" in extras else None),
            given.get("streaming", [False])[0],
            "" if options.get("exclude_input_from_output") else prompts[0],
            extras,
        )

    def value(self, name: str, call: TextCall, choice: Progress) -> str | float:
        match name:
            case "text_output":
                return call.prefix + choice.text
            case "finish_reason":
                return str(choice.finish_reason)
            case "stop_reason":
                return str(choice.stop_string)
            case _:
                return choice.cumulative_logprob
