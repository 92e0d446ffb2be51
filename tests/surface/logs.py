"""The fields of the JSON log and of the audit log, from lines that have every one."""

import io
import json
import logging
import tempfile
from pathlib import Path
from unittest.mock import patch

from headrace.access import audit
from headrace.cli import log_output
from headrace.core.errors import ForbiddenError
from headrace.core.spans import Span, Trace
from headrace.telemetry import request_spans, worker_lines
from headrace.telemetry.log_settings import LogSettings
from headrace.telemetry.model_spans import MODEL, VERSION


def log_fields():
    """Each with the kind of line that has it."""
    plain = _fields_of(lambda log: log.error("", exc_info=ValueError()))
    yield from (("line", name) for name in plain)
    for kind, write in (("request", _log_a_request), ("worker", _log_a_workers_line)):
        yield from ((kind, name) for name in _fields_of(write) - plain)


def audit_lines():
    """One of each outcome."""
    with (
        tempfile.TemporaryDirectory() as folder,
        patch.object(audit, "AUDIT_LOG", audit.AuditLog()),
    ):
        audit.AUDIT_LOG.start(path := Path(folder, "audit.jsonl"))
        for error in (None, ForbiddenError("no"), OSError()):
            audit.Deed("", "", "", "", "", "", reason="why").end(error)
        return [json.loads(line) for line in path.read_text().splitlines()]


def _fields_of(write):
    settings = LogSettings()
    settings._values["log_format"] = "json"
    log, handler = logging.Logger("apart"), logging.StreamHandler(text := io.StringIO())
    handler.setFormatter(log_output._LogLine())
    log.addHandler(handler)
    with patch.object(log_output, "LOG_SETTINGS", settings):
        write(log)
    return json.loads(text.getvalue()).keys()


def _log_a_request(log):
    trace = Trace("", "", None)
    root = Span(trace, None, "", dict.fromkeys(request_spans._OF_THE_ROOT, ""))
    root.error = "queue_full"
    answer = root.begin("", dict.fromkeys((MODEL, VERSION, *request_spans._COUNTS), 1))
    with patch.object(request_spans, "log", log):
        request_spans.log_request(trace, [root, answer])


def _log_a_workers_line(log):
    with patch.object(worker_lines, "log", log):
        worker_lines._log_lines(1, io.BytesIO(b"text\n"))
