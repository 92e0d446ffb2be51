"""Sends traces to an OpenTelemetry collector, through the SDK. Only this file imports it."""

import logging
import threading
import time
from collections.abc import Mapping, Sequence
from typing import Any

from opentelemetry import trace as api
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator

from headrace import __version__
from headrace.core.errors import quoted
from headrace.core.spans import Span, Trace
from headrace.telemetry.request_spans import HTTP_STATUS

log = logging.getLogger(__name__)

_FLUSH_S = 2.0
_QUIET_S = 300.0


class Collector:
    """The SDK's thread sends, from a bounded queue that drops its oldest spans when full."""

    def __init__(
        self, url: str | None, resource: Mapping[str, str], batching: Mapping[str, Any]
    ) -> None:
        """The OTEL_* variables give all that these do not. Raises ValueError."""
        _quieten_the_sdk()
        described = Resource.create(dict(resource))
        if str(described.attributes["service.name"]).startswith("unknown_service"):
            described = described.merge(Resource({"service.name": "headrace"}))
        self._ids = _Ids()
        self._provider = TracerProvider(
            resource=described, id_generator=self._ids, shutdown_on_exit=False
        )
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(url), **batching))
        self._tracer = self._provider.get_tracer("headrace", __version__)

    def send(self, trace: Trace, spans: Sequence[Span]) -> None:
        epoch_ns = time.time_ns() - time.monotonic_ns()
        self._ids.trace_id = int(trace.id, 16)
        contexts: dict[Span | None, Context] = {None: _context_of_client(trace)}
        for span in spans:
            kind = api.SpanKind.INTERNAL if span.parent else api.SpanKind.SERVER
            made = self._tracer.start_span(
                span.name,
                contexts[span.parent],
                kind,
                span.attributes,
                start_time=epoch_ns + span.start_ns,
            )
            if not made.is_recording():
                return  # OTEL_TRACES_SAMPLER has passed it over
            for name, at_ns in span.events.items():
                made.add_event(name, timestamp=epoch_ns + at_ns)
            # By the conventions, a client's mistake is no error of an HTTP server's span.
            if span.error and span.attributes.get(HTTP_STATUS) not in range(400, 500):
                made.set_attribute("error.type", span.error)
                made.set_status(api.StatusCode.ERROR)
            made.end(epoch_ns + span.end_ns)
            contexts[span] = api.set_span_in_context(made)

    def close(self) -> None:
        """The SDK alone would wait 30 s for a collector that hangs."""
        flush = threading.Thread(target=self._provider.shutdown, daemon=True)
        flush.start()
        flush.join(_FLUSH_S)


class _Ids(RandomIdGenerator):
    """A trace has had its id since it began, for the log."""

    trace_id = 0

    def generate_trace_id(self) -> int:
        return self.trace_id


def _context_of_client(trace: Trace) -> Context:
    if not trace.parent_id:
        return Context()
    parent = api.SpanContext(
        int(trace.id, 16),
        int(trace.parent_id, 16),
        is_remote=True,
        trace_flags=api.TraceFlags(trace.is_parent_sampled),
        trace_state=api.TraceState.from_header([trace.state]) if trace.state else None,
    )
    return api.set_span_in_context(api.NonRecordingSpan(parent), Context())


class _Seldom(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._quiet_until = 0.0

    def emit(self, record: logging.LogRecord) -> None:
        if (now := time.monotonic()) >= self._quiet_until:
            self._quiet_until = now + _QUIET_S
            log.warning("traces may be lost: %s", quoted(record.getMessage(), 500))


def _quieten_the_sdk() -> None:
    """It logs each retry, and each tracestate that a client gets wrong."""
    logging.getLogger("opentelemetry").handlers = [logging.NullHandler()]
    for name in ("opentelemetry.exporter", "opentelemetry.sdk"):
        logging.getLogger(name).handlers = [_Seldom()]
