"""An OTLP/HTTP receiver on loopback, which decodes the protobufs as a collector would."""

import http.server
import secrets
import threading
from dataclasses import dataclass, field

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.server.running_server import PATIENCE_S

CLIENT_SPAN = "b7ad6b7169203331"


def traceparent(flags="01"):
    """A new trace's id, and the headers that carry it."""
    id = secrets.token_hex(16)
    return id, {"traceparent": f"00-{id}-{CLIENT_SPAN}-{flags}"}


@dataclass
class Span:
    message: object
    attributes: dict
    children: list = field(default_factory=list)

    @property
    def outline(self):
        """Its name, or that and its children's outlines."""
        name = self.message.name
        return {name: [each.outline for each in self.children]} if self.children else name

    def all(self):
        return [self, *(each for child in self.children for each in child.all())]

    def named(self, name):
        return [each for each in self.all() if each.message.name == name]


def _plain(value):
    inner = getattr(value, value.WhichOneof("value"))
    return [*map(_plain, inner.values)] if value.HasField("array_value") else inner


def _attributes(message):
    return {each.key: _plain(each.value) for each in message.attributes}


class Collector(http.server.ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.spans, self.resource, self.headers, self.received = [], {}, {}, b""
        self.news = threading.Condition()
        self.is_answering = threading.Event()
        self.is_answering.set()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.is_answering.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """A server that has stopped takes no answer."""

    def roots(self):
        return [each for each in self.spans if each.message.kind == each.message.SPAN_KIND_SERVER]

    def wait_for(self, condition):
        with self.news:
            result = self.news.wait_for(condition, PATIENCE_S)
        assert result, self.roots()
        return result

    def trace(self, server, id):
        """The root whose trace or request has this id, once all its spans have come."""

        def found(id):
            ids = (
                (r, r.message.trace_id.hex(), r.attributes["headrace.request_id"])
                for r in self.roots()
            )
            return [root for root, *own in ids if id in own]

        root, *_ = self.wait_for(lambda: found(id))
        # Spans are sent in order, so those of a later request come after all of these.
        later, headers = traceparent()
        server.http.post("/v2/models/none/infer", headers=headers)
        self.wait_for(lambda: found(later))
        return root


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        collector, body = self.server, self.rfile.read(int(self.headers["content-length"]))
        assert self.path == "/v1/traces"
        with collector.news:
            collector.headers, collector.received = self.headers, collector.received + body
            for group in ExportTraceServiceRequest.FromString(body).resource_spans:
                collector.resource = _attributes(group.resource)
                for message in (each for scope in group.scope_spans for each in scope.spans):
                    collector.spans.append(span := Span(message, _attributes(message)))
                    for other in collector.spans:
                        if other.message.span_id == message.parent_span_id:
                            other.children.append(span)
            collector.news.notify_all()
        collector.is_answering.wait()
        self.send_response(200)
        self.send_header("content-length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass
