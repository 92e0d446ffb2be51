"""The tensors in which Triton's vLLM and TensorRT-LLM backends take a prompt and give text."""

import json
import math
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from headrace.core import json_body
from headrace.core.errors import InvalidRequestError, UnsupportedOptionError, quoted
from headrace.core.generation import FinishReason, GenerateRequest, Prompt, Usage
from headrace.core.inference import InferRequest, Tensor
from headrace.core.signature import Signature, TensorSpec
from headrace.repository.chat_json import read_chat
from headrace.text.request_options import RequestOptions
from headrace.text.unsupported import refuse_unsupported
from headrace_backends.contract.datatypes import STRUCT_CODES, join_strings, split_strings


@dataclass(frozen=True)
class TextCall:
    request: GenerateRequest
    streams: bool
    prefix: str
    """What the text starts with: the prompt, or nothing."""

    extras: frozenset[str]
    """The outputs beside the text that were asked for."""


@dataclass(frozen=True)
class Progress:
    """What is new since the last response, and the whole so far."""

    new_text: str
    whole_text: str
    new_tokens: int
    usage: Usage
    finish_reason: FinishReason | None


class Dialect(Protocol):
    signature: Signature

    def read(self, request: InferRequest) -> TextCall: ...

    def write(self, call: TextCall, progress: Progress) -> list[Tensor]: ...


def _specs(datatype: str, size: int, *names: str, optional: bool = True) -> list[TensorSpec]:
    return [TensorSpec(name, datatype, (size,), optional=optional) for name in names]


class VllmDialect:
    """`messages` is our own input. With it, the defaults are those of a chat on OpenAI's API."""

    _EXTRAS = (
        *("finish_reason", "cumulative_logprob", "logprobs"),
        *("num_input_tokens", "num_output_tokens"),
    )
    _CHAT_EXTRAS = ("finish_reason", "num_input_tokens", "num_output_tokens")
    # That backend goes by vLLM's SamplingParams, and never reads generation_config.json.
    _DEFAULTS = (
        *(("temperature", 1.0), ("top_p", 1.0), ("top_k", 0)),
        *(("min_p", 0.0), ("repetition_penalty", 1.0)),
    )
    _DEFAULT_MAX_TOKENS = 16

    signature = Signature(
        [
            *_specs("BYTES", 1, "text_input"),
            *_specs("BYTES", -1, "image"),
            *_specs("BOOL", 1, "stream"),
            *_specs("BYTES", 1, "sampling_parameters"),
            *_specs("BOOL", 1, "exclude_input_in_output", *(f"return_{e}" for e in _EXTRAS)),
            *_specs("BYTES", 1, "messages"),
        ],
        [
            *_specs("BYTES", -1, "text_output", "finish_reason"),
            *_specs("FP32", -1, "cumulative_logprob"),
            *_specs("BYTES", -1, "logprobs"),
            *_specs("UINT32", 1, "num_input_tokens"),
            *_specs("UINT32", -1, "num_output_tokens"),
        ],
        0,
        decoupled=True,
    )

    def read(self, request: InferRequest) -> TextCall:
        if any(each.name == "image" and each.shape != (0,) for each in request.inputs):
            raise UnsupportedOptionError("The input 'image' is not supported.", "image")
        given = _values(request)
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
        options = self._options(request, given, adds_special_tokens=not is_chat)
        if is_chat:
            chat = _generate_request(read_chat(given["messages"][0]), options, None)
            asked = {f"return_{name}": [True] for name in self._CHAT_EXTRAS} | given
            return TextCall(chat, streams, "", _extras(asked, self._EXTRAS))
        (prompt,) = given["text_input"]
        return TextCall(
            _generate_request(prompt, dict(self._DEFAULTS) | options, self._DEFAULT_MAX_TOKENS),
            streams,
            "" if excludes else prompt,
            _extras(given, self._EXTRAS),
        )

    def _options(
        self, request: InferRequest, given: Mapping[str, Any], *, adds_special_tokens: bool
    ) -> dict[str, Any]:
        if "sampling_parameters" in given:
            options = json_body.parse_object(
                given["sampling_parameters"][0].encode(), "The input 'sampling_parameters'"
            )
        else:
            options = {key: value for key, value in request.parameters.items() if key != "priority"}
        refuse_unsupported(
            options,
            adds_special_tokens=adds_special_tokens,
            reads=RequestOptions.names(),
            allows_others="sampling_parameters" not in given,
        )
        return {key: value for key, value in options.items() if value is not None}

    def write(self, call: TextCall, progress: Progress) -> list[Tensor]:
        values = {
            "text_output": call.prefix + progress.new_text,
            "finish_reason": str(progress.finish_reason),
            # As from that backend, unless sampling_parameters has `logprobs`, which is refused.
            "cumulative_logprob": math.nan,
            "logprobs": json.dumps(None),
            "num_input_tokens": progress.usage.prompt_tokens,
            "num_output_tokens": progress.new_tokens,
        }
        return _tensors(self.signature, values, call.extras)


class TensorRtLlmDialect:
    """That of its LLM API model."""

    PREFIX = "sampling_param_"
    _DEFAULT_MAX_TOKENS = 32
    _REFUSED = ("stop", "return_stop_reason", "return_cumulative_logprob")

    signature = Signature(
        [
            *_specs("BYTES", -1, "text_input", optional=False),
            *_specs("BOOL", 1, "streaming"),
            *_specs("INT32", 1, f"{PREFIX}best_of", f"{PREFIX}top_k", f"{PREFIX}max_tokens"),
            *_specs("FP32", 1, f"{PREFIX}temperature", f"{PREFIX}top_p"),
            *_specs("FP32", 1, f"{PREFIX}frequency_penalty", f"{PREFIX}presence_penalty"),
            *_specs("BYTES", -1, f"{PREFIX}stop"),
            *_specs("UINT64", 1, f"{PREFIX}seed"),
            *_specs("BOOL", 1, f"{PREFIX}exclude_input_from_output"),
            *_specs("BOOL", 1, f"{PREFIX}return_perf_metrics", "return_finish_reason", *_REFUSED),
        ],
        _specs("BYTES", -1, "text_output", "finish_reason"),
        0,
        decoupled=True,
    )

    def read(self, request: InferRequest) -> TextCall:
        given = _values(request)
        for name in (*self._REFUSED, f"{self.PREFIX}return_perf_metrics"):
            if given.get(name, [False])[0]:
                raise UnsupportedOptionError(f"The input {name!r} is not supported.", name)
        if len(prompts := given["text_input"]) != 1:
            raise InvalidRequestError(f"Input 'text_input' must hold 1 prompt; got {len(prompts)}.")
        options = {
            name.removeprefix(self.PREFIX): values if name.endswith("stop") else values[0]
            for name, values in given.items()
            if name.startswith(self.PREFIX)
        }
        refuse_unsupported(options, adds_special_tokens=True)
        # It is greedy until one of these asks for sampling.
        samples = not options.keys().isdisjoint(("temperature", "top_k", "top_p"))
        neutral = {"top_k": 0, "top_p": 1.0, "min_p": 0.0, "repetition_penalty": 1.0}
        options = neutral | {"temperature": float(samples)} | options
        return TextCall(
            _generate_request(prompts[0], options, self._DEFAULT_MAX_TOKENS),
            given.get("streaming", [False])[0],
            "" if options.get("exclude_input_from_output") else prompts[0],
            _extras(given, ("finish_reason",)),
        )

    def write(self, call: TextCall, progress: Progress) -> list[Tensor]:
        values = {
            "text_output": call.prefix + progress.whole_text,
            "finish_reason": str(progress.finish_reason),
        }
        return _tensors(self.signature, values, call.extras)


def _values(request: InferRequest) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for tensor in request.inputs:
        if tensor.datatype != "BYTES":
            values[tensor.name] = struct.unpack(f"<{STRUCT_CODES[tensor.datatype]}", tensor.data)
            continue
        try:
            values[tensor.name] = [each.decode() for each in split_strings(tensor.data)]
        except UnicodeDecodeError:
            raise InvalidRequestError(f"Input {quoted(tensor.name)} must be UTF-8 text.") from None
    return values


def _extras(given: Mapping[str, Sequence[bool]], names: Sequence[str]) -> frozenset[str]:
    return frozenset(name for name in names if given.get(f"return_{name}", [False])[0])


def _generate_request(
    prompt: Prompt, options: dict[str, Any], max_tokens: int | None
) -> GenerateRequest:
    # Triton's own examples give numbers as text, as in {"temperature": "0.1"}.
    return json_body.convert(options, RequestOptions, strict=False).request(prompt, max_tokens)


def _tensors(signature: Signature, values: dict[str, Any], extras: frozenset[str]) -> list[Tensor]:
    tensors = []
    for name, value in values.items():
        if name == "text_output" or name in extras:
            datatype = signature.outputs[name].datatype
            if datatype == "BYTES":
                data = join_strings([value.encode()])
            else:
                data = struct.pack(f"<{STRUCT_CODES[datatype]}", value)
            tensors.append(Tensor(name, datatype, (1,), data))
    return tensors
