"""The spans of a request for text, by OpenTelemetry's GenAI conventions. They hold no text."""

import contextlib
from collections.abc import Iterator, Sequence
from time import monotonic_ns

from headrace.core.generation import Chat, GenerateRequest, Generation, JsonFormat
from headrace.core.spans import Attributes, Span, kind_of
from headrace.fleet.stream import TokenStream
from headrace.telemetry.model_spans import MODEL, VERSION

_OPTIONS = (
    *("max_tokens", "temperature", "top_p", "top_k", "seed"),
    *("presence_penalty", "frequency_penalty"),
)


@contextlib.contextmanager
def generation_span(model: str, version: int, request: GenerateRequest) -> Iterator[Span | None]:
    if (parent := request.caller.span) is None:
        yield None
        return
    operation = "chat" if isinstance(request.prompt, Chat) else "text_completion"
    attributes: Attributes = {
        MODEL: model,
        VERSION: version,
        "gen_ai.operation.name": operation,
        "gen_ai.provider.name": "headrace",
        "gen_ai.request.model": model,
        "gen_ai.response.model": model,
        "gen_ai.request.choice.count": request.choices,
        "gen_ai.output.type": "json" if isinstance(request.format, JsonFormat) else "text",
    }
    for option in _OPTIONS:
        # OTLP's integers have 64 bits and a sign.
        if (value := getattr(request.sampling, option)) is not None and abs(value) < 2**63:
            attributes[f"gen_ai.request.{option}"] = value
    span = parent.begin(f"{operation} {model}", attributes)
    try:
        yield span
    except BaseException as error:
        span.end(kind_of(error))
        raise
    span.end()


def note_answer(span: Span, generation: Generation) -> None:
    usage, finish_reasons = generation.usage, [each.finish_reason for each in generation.choices]
    span.attributes |= {
        "gen_ai.usage.input_tokens": usage.prompt_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens,
        "gen_ai.usage.output_tokens": usage.completion_tokens,
        "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens,
        "gen_ai.response.finish_reasons": [each for each in finish_reasons if each],
    }


def note_streams(span: Span, adapter: str | None, streams: Sequence[TokenStream]) -> None:
    """They have ended."""
    if adapter is not None:
        span.attributes["gen_ai.request.model"] = f"{span.attributes[MODEL]}:{adapter}"
    span.add("tokenize", span.start_ns, _ns(streams[0].queued_at), {})
    if first := next(filter(None, (leg.first_token_at for leg in streams[0].legs)), None):
        span.attributes["gen_ai.response.time_to_first_chunk"] = first - span.start_ns / 1e9
    for number, stream in enumerate(streams):
        _note_stream(span, stream, {"headrace.choice": number} if len(streams) > 1 else {})


def _note_stream(span: Span, stream: TokenStream, choice: Attributes) -> None:
    waiting_since = stream.queued_at
    for leg in stream.legs:
        on = choice | {"headrace.worker": leg.worker}
        expected = on | {"headrace.expected_cached_tokens": leg.expected_cached_tokens}
        span.add("queue", _ns(waiting_since), _ns(leg.routing_at), choice)
        span.add("route", _ns(leg.routing_at), _ns(leg.bound_at), expected)
        prefilled_at, split = leg.first_token_at or leg.left_at, {"headrace.split": leg.is_split}
        last = span.add("prefill", _ns(leg.bound_at), _ns(prefilled_at), on | split)
        if leg.first_token_at:
            last = span.add("decode", _ns(leg.first_token_at), _ns(leg.left_at), on)
        if leg.was_lost:
            last.error = "worker_lost"
        waiting_since = leg.left_at
    if not stream.legs or stream.legs[-1].was_lost or stream.legs[-1].is_split:
        span.add("queue", _ns(waiting_since), monotonic_ns(), choice)


def _ns(seconds: float) -> int:
    return int(seconds * 1e9)
