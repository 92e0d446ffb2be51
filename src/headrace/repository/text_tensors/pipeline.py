"""A Python model or an ensemble that has an LLM's tensors, and so can be asked for text."""

import codecs
import contextlib
import dataclasses
import struct
from collections.abc import AsyncIterator, Sequence
from functools import partial

import msgspec

from headrace.core import errors
from headrace.core.callee import Callee
from headrace.core.generation import (
    Chat,
    Delta,
    FinishReason,
    GenerateRequest,
    Generation,
    Prompt,
    SamplingOptions,
    TokenLogprobs,
    Usage,
)
from headrace.core.inference import InferRequest, InferResponse, Tensor
from headrace.core.responses import Inbox
from headrace.core.signature import Signature, TensorSpec
from headrace.repository.language.spans import generation_span, note_answer
from headrace.repository.text_tensors.chat_json import beyond_json, write_chat
from headrace.text.format_options import as_structured_outputs
from headrace_backends.contract.datatypes import STRUCT_CODES, join_strings, split_strings

# All are sent as true. So a model gives the same answer whether or not its client streams.
_SWITCHES = (
    *("stream", "exclude_input_in_output", "return_finish_reason"),
    *("return_num_input_tokens", "return_num_output_tokens", "return_reasoning"),
)
_PROMPTS = ("messages", "text_input")
_INPUTS = dict.fromkeys((*_PROMPTS, "sampling_parameters"), "BYTES") | dict.fromkeys(
    _SWITCHES, "BOOL"
)
_OUTPUTS = ("text_output", "reasoning", "finish_reason", "num_input_tokens", "num_output_tokens")
_COUNT_TYPES = ("INT32", "UINT32", "INT64", "UINT64")
_NO_OPTIONS = SamplingOptions()


def why_not_text(signature: Signature) -> str | None:
    """None if a model with these tensors can be a TextPipeline."""
    output = signature.outputs.get("text_output")
    if output is None or output.datatype != "BYTES":
        return "it has no BYTES output 'text_output'"
    if signature.inputs.keys().isdisjoint(_PROMPTS):
        return "it has neither the input 'messages' nor 'text_input'"
    for name, spec in signature.inputs.items():
        if name not in _INPUTS and not spec.optional:
            return f"its input {name!r} is not optional"
        if name in _INPUTS and not _takes_one(spec, _INPUTS[name]):
            return f"its input {name!r} does not take one {_INPUTS[name]} value"
    if all(name in signature.inputs and not signature.inputs[name].optional for name in _PROMPTS):
        return "its inputs 'messages' and 'text_input' are not optional"
    return None


class TextPipeline:
    def __init__(self, model: Callee) -> None:
        self._model = model

    @contextlib.asynccontextmanager
    async def generate(self, request: GenerateRequest) -> AsyncIterator[Generation]:
        if (name := _beyond_tensors(request)) is not None:
            raise errors.UnsupportedOptionError(
                f"{name!r} is not supported by the model {self._model.name!r}, which is a "
                "pipeline. Leave it out.",
                name,
            )
        signature = self._model.signature
        values = self._prompt(request) | self._options(request) | dict.fromkeys(_SWITCHES, b"\1")
        inputs = [
            Tensor(name, spec.datatype, (1,) * len(spec.shape), values[name])
            for name, spec in signature.inputs.items()
            if name in values
        ]
        outputs = tuple(name for name in _OUTPUTS if name in signature.outputs)
        inbox: Inbox[None] = Inbox()
        with generation_span(self._model.name, self._model.version, request) as span:
            caller = msgspec.structs.replace(request.caller, span=span)
            asked = InferRequest(inputs, outputs, caller=caller)
            call = self._model.submit(asked, partial(inbox.put, None))
            generation = _Generation(self._model.name, request.prompt, inbox)
            try:
                yield generation
            finally:
                call.cancel()
                if span is not None:
                    note_answer(span, generation)

    def _prompt(self, request: GenerateRequest) -> dict[str, bytes]:
        model, prompt = self._model, request.prompt
        if isinstance(prompt, tuple):
            raise errors.UnsupportedOptionError(
                f"The model {model.name!r} takes text, not token ids.", "prompt"
            )
        if isinstance(prompt, Chat):
            name, field, text, other_route = "messages", "messages", write_chat(prompt), ""
        else:
            name, field, text, other_route = "text_input", "prompt", prompt.encode(), "chat/"
        if name not in model.signature.inputs:
            raise errors.InvalidRequestError(
                f"The model {model.name!r} has no input {name!r}: "
                f"use /v1/{other_route}completions.",
                field,
            )
        return {name: join_strings([text])}

    def _options(self, request: GenerateRequest) -> dict[str, bytes]:
        options = {
            field.name: value
            for field in dataclasses.fields(SamplingOptions)
            if field.name not in ("default_max_tokens", "may_shorten")
            and (value := getattr(request.sampling, field.name)) != getattr(_NO_OPTIONS, field.name)
        }
        others = {
            "stop": request.stop_strings,
            "cache_salt": request.cache_salt,
            "priority": request.service.priority,
            "structured_outputs": request.format and as_structured_outputs(request.format),
            "lora_name": request.adapter,
        }
        options |= {name: value for name, value in others.items() if value}
        if options and "sampling_parameters" not in self._model.signature.inputs:
            name = next(iter(options))
            raise errors.UnsupportedOptionError(
                f"{name!r} would be ignored, as the model {self._model.name!r} has no input "
                "'sampling_parameters'. Leave it out.",
                name,
            )
        return {"sampling_parameters": join_strings([msgspec.json.encode(options)])}


class _Generation:
    def __init__(self, worker: str, prompt: Prompt, inbox: Inbox[None]) -> None:
        self.worker = worker
        self.choices = (self,)
        self.finish_reason: FinishReason | None = None
        self._prompt = prompt
        self._inbox = inbox
        # A model may cut its text in the middle of a character.
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._reasoning = ""
        self._finish_reason: FinishReason = "stop"
        self._prompt_tokens = self._completion_tokens = 0
        self._failure: errors.RequestError | None = None

    @property
    def usage(self) -> Usage:
        return Usage(self._prompt_tokens, 0, self._completion_tokens)

    def prompt_text(self) -> str:
        return str(self._prompt)

    def prompt_logprobs(self) -> Sequence[TokenLogprobs]:
        return ()

    async def read(self) -> Delta:
        pieces: list[str] = []
        self._reasoning = ""
        while self._failure is None and (not (pieces or self._reasoning) or self._inbox):
            _, outcome, last = await self._inbox.get()
            if isinstance(outcome, errors.RequestError):
                self._failure = outcome
                break
            if text := self._decoder.decode(self._take(outcome) if outcome else b"", final=last):
                pieces.append(text)
            if last:
                self.finish_reason = self._finish_reason
                return Delta("".join(pieces), self._finish_reason, self._reasoning)
        # The text that came before a failure is given first.
        if self._failure is not None and not (pieces or self._reasoning):
            raise self._failure
        return Delta("".join(pieces), None, self._reasoning)

    def _take(self, response: InferResponse) -> bytes:
        text = b""
        for tensor in response.outputs:
            if tensor.name == "text_output":
                text = b"".join(_strings(tensor))
            elif tensor.name == "reasoning":
                self._reasoning += b"".join(_strings(tensor)).decode(errors="replace")
            elif tensor.name == "finish_reason":
                self._finish_reason = "length" if b"length" in _strings(tensor) else "stop"
            elif tensor.name == "num_input_tokens":
                self._prompt_tokens = _count(tensor)
            elif tensor.name == "num_output_tokens":
                self._completion_tokens += _count(tensor)
        return text


def _beyond_tensors(request: GenerateRequest) -> str | None:
    """The name of an option that a pipeline has no input for, or no output."""
    used = {
        "n": request.choices > 1,
        "logprobs": request.top_logprobs is not None,
        "prompt_logprobs": request.prompt_top_logprobs is not None,
        "max_tokens": request.sampling.max_tokens == 0,
        "image": request.images,
    }
    of_chat = beyond_json(request.prompt) if isinstance(request.prompt, Chat) else None
    return next((name for name, is_used in used.items() if is_used), of_chat)


def _takes_one(spec: TensorSpec, datatype: str) -> bool:
    return spec.datatype == datatype and set(spec.shape) <= {1, -1}


def _strings(tensor: Tensor) -> list[bytes]:
    if tensor.datatype != "BYTES":
        raise _mistyped(tensor, "BYTES")
    return split_strings(tensor.data)


def _count(tensor: Tensor) -> int:
    if tensor.datatype not in _COUNT_TYPES:
        raise _mistyped(tensor, "an integer of 32 or 64 bits")
    counts = struct.iter_unpack(f"<{STRUCT_CODES[tensor.datatype]}", tensor.data)
    return sum(count for (count,) in counts)


def _mistyped(tensor: Tensor, wanted: str) -> errors.ModelFailedError:
    return errors.ModelFailedError(
        f"The model gave output {tensor.name!r} as {tensor.datatype}, but it must be {wanted}."
    )
