"""A request's root span: its place in the client's trace, and its line in the log."""

import logging
import random
import re
from collections.abc import Callable, Sequence

from headrace.core.spans import Span, Trace
from headrace.telemetry.model_spans import MODEL, VERSION

log = logging.getLogger("headrace.requests")

HTTP_STATUS = "http.response.status_code"
GRPC_STATUS = "rpc.response.status_code"
REQUEST_ID = "headrace.request_id"
KEY = "headrace.key"
PEER = "client.address"

# W3C Trace Context. Only a version after 00 may have more fields, and no id is all zeros.
_TRACEPARENT = re.compile(
    rb"(?!ff|00.{53}-)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})"
    rb"(?:-.*)?"
)
_MAX_STATE_BYTES = 512

_OF_THE_ROOT = {HTTP_STATUS: "status", GRPC_STATUS: "status", PEER: "peer", KEY: "key"}
_COUNTS = {
    "gen_ai.usage.input_tokens": "prompt_tokens",
    "gen_ai.usage.cache_read.input_tokens": "cached_tokens",
    "gen_ai.usage.output_tokens": "completion_tokens",
}


def trace_for(
    header: Callable[[bytes], bytes | None],
    request_id: str,
    on_whole: Callable[[Trace, list[Span]], None],
) -> Trace:
    """A malformed traceparent begins a new trace, and its tracestate goes with it."""
    sent = _TRACEPARENT.fullmatch((header(b"traceparent") or b"").strip(b" \t"))
    if sent is None:
        return Trace(f"{random.getrandbits(128):032x}", request_id, on_whole)
    state = header(b"tracestate") or b""
    state = state if len(state) <= _MAX_STATE_BYTES else b""
    id, parent_id, is_sampled = sent[1].decode(), sent[2].decode(), bool(int(sent[3], 16) & 1)
    return Trace(id, request_id, on_whole, parent_id, is_sampled, state.decode("latin-1"))


def first_model(spans: Sequence[Span]) -> Span | None:
    return next((span for span in spans if MODEL in span.attributes), None)


def log_request(trace: Trace, spans: Sequence[Span]) -> None:
    root = spans[0]
    fields: dict[str, object] = {"route": root.name}
    fields |= {name: root.attributes[k] for k, name in _OF_THE_ROOT.items() if k in root.attributes}
    fields["duration_ms"] = round((root.end_ns - root.start_ns) / 1e6, 3)
    if model := first_model(spans):
        fields |= {"model": model.attributes[MODEL], "version": model.attributes[VERSION]}
    if answers := [each.attributes for each in spans if _is_outermost_answer(each)]:
        fields |= {name: sum(int(str(each[k])) for each in answers) for k, name in _COUNTS.items()}
    if error := root.error or (model and model.error):
        fields["error"] = error
    log.info("request", extra={"fields": {**trace.log_fields, **fields}})


def _is_outermost_answer(span: Span) -> bool:
    """A text pipeline's usage already counts that of the LLM under it."""
    above = span.parent
    while above is not None and _COUNTS.keys().isdisjoint(above.attributes):
        above = above.parent
    return above is None and not _COUNTS.keys().isdisjoint(span.attributes)
