"""Which requests are traced, by Triton's trace settings, and where their spans go."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from headrace.core.errors import InvalidRequestError, quoted
from headrace.core.spans import Attributes, Span, Trace
from headrace.telemetry.model_spans import MODEL
from headrace.telemetry.request_spans import REQUEST_ID, first_model, log_request, trace_for
from headrace.telemetry.trace_file import TraceFile

log = logging.getLogger(__name__)

Settings = dict[str, str | list[str]]

_DEFAULTS: Settings = {
    "trace_level": ["OFF"],
    "trace_rate": "1000",
    "trace_count": "-1",
    "log_frequency": "0",
}
_LEAST = {"trace_rate": 0, "trace_count": -1, "log_frequency": 0}


class Exporter(Protocol):
    def send(self, trace: Trace, spans: Sequence[Span]) -> None:
        """It never waits."""

    def close(self) -> None: ...


class Tracer:
    def __init__(
        self, destination: TraceFile | Exporter | None = None, *, logs_requests: bool = False
    ) -> None:
        self.is_on = logs_requests
        """Some requests are watched. The hot path looks no further than this."""
        self._destination = destination
        self._logs_requests = logs_requests
        self._all: Settings = dict(_DEFAULTS)
        self._by_model: dict[str, Settings] = {}
        self._seen: Counter[str] = Counter()
        """Requests since the last traced. Models with no settings of their own share one count."""

    def settings(self, model: str = "") -> Settings:
        to = self._destination
        file = str(to.path) if isinstance(to, TraceFile) else ""
        mode = "triton" if file or to is None else "opentelemetry"
        own = self._by_model.get(model, {})
        return {**self._all, **own, "trace_file": file, "trace_mode": mode}

    def update(self, changes: Mapping[str, Sequence[str] | None], model: str = "") -> None:
        """None gives a model the general setting again, and that its default."""
        values = {key: value and self._checked(key, value) for key, value in changes.items()}
        target = self._by_model.setdefault(model, {}) if model else self._all
        for key, value in values.items():
            if value:
                target[key] = value if isinstance(value, str) else list(value)
            elif model:
                target.pop(key, None)
            elif key in _DEFAULTS:
                target[key] = _DEFAULTS[key]
        scopes = (self._all, *self._by_model.values())
        traces = any(each.get("trace_level") == ["TIMESTAMPS"] for each in scopes)
        self.is_on = traces or self._logs_requests

    def watches(self, header: Callable[[bytes], bytes | None]) -> bool:
        """Whether a request needs spans. If not, it has now been counted towards the rate."""
        if self._logs_requests or any(self._by_model.values()) or header(b"traceparent"):
            return True
        rate = _rate_in(self._all)
        if rate and self._seen[""] + 1 >= rate:
            return True
        self._seen[""] += bool(rate)
        return False

    def count_again(self) -> None:
        """A request that was not watched starts anew, and `watches` will be asked once more."""
        if self.is_on and _rate_in(self._all):
            self._seen[""] -= 1

    def begin(
        self,
        name: str,
        attributes: Attributes,
        header: Callable[[bytes], bytes | None],
        request_id: str,
    ) -> Span:
        """A request's root. Whether it is traced is settled at its end, when its model is known."""
        trace = trace_for(header, request_id, self._on_whole)
        return Span(trace, None, name, attributes | {REQUEST_ID: request_id})

    def close(self) -> None:
        if not isinstance(self._destination, TraceFile | None):
            self._destination.close()

    def _on_whole(self, trace: Trace, spans: list[Span]) -> None:
        if self._logs_requests:
            log_request(trace, spans)
        first, to = first_model(spans), self._destination
        model = "" if first is None else str(first.attributes[MODEL])
        settings = self._all | self._by_model.get(model, {})
        if to is None or settings["trace_level"] == ["OFF"]:
            return
        if not isinstance(to, TraceFile):
            # As in Triton, one that is part of a client's trace is outside the rate and the count.
            if trace.parent_id or self._takes_turn(model, settings):
                to.send(trace, spans)
        elif model and self._takes_turn(model, settings):
            try:
                to.write(spans, int(str(settings["log_frequency"])))
            except OSError as error:
                log.error("tracing is off, as %s cannot be written: %s", to.path, error.strerror)
                self._by_model.clear()
                self.update({"trace_level": None})

    def _takes_turn(self, model: str, settings: Settings) -> bool:
        if not (rate := _rate_in(settings)):
            return False
        own = self._by_model.get(model, {})
        scope = model if own else ""
        self._seen[scope] += 1
        if self._seen[scope] < rate:
            return False
        self._seen[scope] = 0
        if (left := int(str(settings["trace_count"]))) > 0:
            (own if "trace_count" in own else self._all)["trace_count"] = str(left - 1)
        return True

    def _checked(self, key: str, values: Sequence[str]) -> str | Sequence[str]:
        if key == "trace_level":
            if list(values) not in (["OFF"], ["TIMESTAMPS"]):
                raise InvalidRequestError("trace_level must be OFF or TIMESTAMPS.", key)
            if values[0] != "OFF" and self._destination is None:
                raise InvalidRequestError(
                    "Tracing needs a file or a collector: start the server with "
                    "--trace-config triton,file=PATH or --trace-config mode=opentelemetry."
                )
            return values
        if key not in _LEAST:
            raise InvalidRequestError(
                f"{quoted(key)} cannot be set by a request. "
                f"The settings are {', '.join(_DEFAULTS)}."
            )
        digits = values[0].removeprefix("-")
        is_number = len(values) == 1 and digits.isdecimal() and len(digits) <= 10
        if not is_number or int(values[0]) < _LEAST[key]:
            raise InvalidRequestError(f"{key} must be a whole number from {_LEAST[key]} up.", key)
        return str(int(values[0]))


def _rate_in(settings: Settings) -> int:
    """0 is none."""
    return 0 if settings["trace_count"] == "0" else int(str(settings["trace_rate"]))
