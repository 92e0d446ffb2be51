"""Where traces go, by Triton's flags and OpenTelemetry's variables."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from headrace.cli.triton_flags import BATCHING, TritonFlags
from headrace.core.errors import InvalidRequestError, OperatorError
from headrace.telemetry.trace_file import TraceFile
from headrace.telemetry.tracing import Exporter, Tracer

log = logging.getLogger(__name__)

_SETTINGS = {
    "trace-rate": "trace_rate",
    "trace-count": "trace_count",
    "trace-log-frequency": "log_frequency",
}


def tracer_of(
    flags: TritonFlags, environment: Mapping[str, str], *, logs_requests: bool = False
) -> Tracer:
    """Whoever asks for one must `close` it."""
    values = flags.values
    destination: TraceFile | Exporter | None = None
    if values.get("trace-mode") == "opentelemetry":
        destination = _collector(values)
        if "trace-level" not in values:
            log.warning("nothing is traced without --trace-config level=TIMESTAMPS")
    elif values.get("trace-file"):
        destination = TraceFile(Path(values["trace-file"]))
    elif "trace-mode" not in values and _names_a_collector(environment):
        # A cluster may set these for every program, which must not stop this one.
        try:
            _check_protocol(environment)
            destination = _collector(values)
            values = {"trace-level": "TIMESTAMPS", "trace-rate": 1} | values
        except OperatorError as error:
            log.warning("nothing is traced: %s", error)
    tracer = Tracer(destination, logs_requests=logs_requests)
    changes = {key: [str(values[name])] for name, key in _SETTINGS.items() if name in values}
    # MIN and MAX are older names of TIMESTAMPS.
    changes["trace_level"] = ["OFF" if values.get("trace-level", "OFF") == "OFF" else "TIMESTAMPS"]
    try:
        tracer.update(changes)
    except InvalidRequestError as error:
        raise OperatorError(str(error)) from None
    return tracer


def _otlp_variable(environment: Mapping[str, str], name: str) -> str | None:
    prefix = "OTEL_EXPORTER_OTLP_"
    return environment.get(f"{prefix}TRACES_{name}") or environment.get(prefix + name)


def _names_a_collector(environment: Mapping[str, str]) -> bool:
    return (
        bool(_otlp_variable(environment, "ENDPOINT"))
        and "otlp" in (environment.get("OTEL_TRACES_EXPORTER") or "otlp").lower()
        and environment.get("OTEL_SDK_DISABLED", "").strip().lower() != "true"
    )


def _check_protocol(environment: Mapping[str, str]) -> None:
    if _otlp_variable(environment, "PROTOCOL") == "grpc":
        raise OperatorError("OTLP is sent as http/protobuf, usually to port 4318, and not as grpc")


def _collector(values: Mapping[str, Any]) -> Exporter:
    try:
        from headrace.telemetry.otlp import Collector
    except ImportError:
        raise OperatorError(
            "OpenTelemetry's SDK is missing: in Headrace's folder, run pip install '.[otel]'"
        ) from None
    batching = {option: values[name] for name, option in BATCHING.items() if name in values}
    try:
        return Collector(values.get("trace-url"), values.get("trace-resource", {}), batching)
    except ValueError as error:
        raise OperatorError(f"OpenTelemetry's settings are wrong: {error}") from None
