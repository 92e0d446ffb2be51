"""The spans of a request with tensors, with the names that Triton gives them."""

import itertools
from collections.abc import Callable

from msgspec.structs import replace

from headrace.core.callee import Callee
from headrace.core.inference import Call, InferRequest, Outcome, Receiver
from headrace.core.spans import Span, kind_of
from headrace.telemetry.inference import Timing

MODEL = "triton.model_name"
VERSION = "triton.model_version"
CLIENTS_ID = "triton.request_id"

# A client's own id may be as long as its body, and would fill a collector's queue or a trace file.
_MAX_ID_CHARS = 256
_COMPUTE_EVENTS = ("COMPUTE_START", "COMPUTE_INPUT_END", "COMPUTE_OUTPUT_START", "COMPUTE_END")


def submit_in_span(
    model: Callee,
    submit: Callable[[InferRequest, Receiver], Call],
    request: InferRequest,
    receiver: Receiver,
    *,
    awaits_run: bool = False,
) -> Call:
    """For a caller that has a span. With `awaits_run`, the model's lasts until `note_run` too."""
    assert request.caller.span is not None
    span = request.caller.span.begin(model.name, {MODEL: model.name, VERSION: model.version})
    span.awaited_ends += awaits_run
    if request.id:
        span.attributes[CLIENTS_ID] = request.id[:_MAX_ID_CHARS]
    error = ""

    def receive(outcome: Outcome, last: bool) -> None:
        nonlocal error
        error = kind_of(outcome) or error
        if last:
            span.end(error)
        receiver(outcome, last)

    try:
        return submit(replace(request, caller=replace(request.caller, span=span)), receive)
    except Exception as refusal:
        span.end(kind_of(refusal))
        raise


def note_run(span: Span, timing: Timing, requests: int) -> None:
    """The model's span has been through a batch of so many requests."""
    span.add("queue", span.start_ns, timing.began, {})
    compute = span.add("compute", timing.began, sum(timing), {"headrace.batch.requests": requests})
    compute.events = dict(zip(_COMPUTE_EVENTS, itertools.accumulate(timing), strict=True))
    span.end()
