"""The flags of `tritonserver` that `serve --help` does not list, and what becomes of each."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import typer

from headrace.cli.flags import parse_switch, variable_of


def _number(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (
            text.isascii() and text.isdigit() and len(text) < 11 and least <= int(text) < 2**31
        ):
            raise ValueError(f"{text!r} is not a whole number from {least} up.")
        return int(text)

    return parse


def _one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        for choice in choices:
            if choice.lower() == text.lower():
                return choice
        raise ValueError(f"{text!r} is not one of {', '.join(choices)}.")

    return parse


def _verbosity(text: str) -> int:
    return _number(0)(text) if text[:1].isdigit() else int(parse_switch(text))


def _name(text: str) -> str:
    if not text or not text.isprintable() or "/" in text:
        raise ValueError(f"{text!r} is not the NAME of a configs/NAME.pbtxt.")
    return text


def _cache_size(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 19):
        raise ValueError(f"{text!r} is not a number of bytes.")
    return int(text)


def _resource(text: str) -> dict[tuple[str, int | None], int]:
    if not (match := re.fullmatch(r"([^:]+):(\d{1,9})(?::(\d{1,9}))?", text, re.ASCII)):
        raise ValueError(f"{text!r} is not NAME:COUNT or NAME:COUNT:GPU.")
    return {(match[1], None if match[3] is None else int(match[3])): int(match[2])}


def _url(text: str) -> str:
    """Triton takes one with no scheme. The message leaves it out, as it may hold a password."""
    url = text if "://" in text else f"http://{text}"
    if not re.fullmatch(r"https?://[^/\s]+(/\S*)?", url):
        raise ValueError("the url is not like http://HOST:4318/v1/traces.")
    return url


def _attribute(text: str) -> dict[str, str]:
    key, _, value = text.partition("=")
    if not (key and value):
        raise ValueError(f"{text!r} is not KEY=VALUE.")
    return {key: value}


BATCHING = {
    "trace-bsp_max_queue_size": "max_queue_size",
    "trace-bsp_schedule_delay": "schedule_delay_millis",
    "trace-bsp_max_export_batch_size": "max_export_batch_size",
}
"""Each with the name that OpenTelemetry's SDK has for it."""
_OF_OTEL = ("trace-url", "trace-resource", *BATCHING)

GRPC_TIMES = {
    "grpc-keepalive-time": "keepalive_s",
    "grpc-keepalive-timeout": "keepalive_timeout_s",
    "grpc-max-connection-age": "max_age_s",
    "grpc-max-connection-age-grace": "max_age_grace_s",
}
"""They are given in milliseconds."""

_TLS_SWITCHES = ("grpc-use-ssl", "grpc-use-ssl-mutual")

HONOURED: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(("allow-http", "allow-grpc", "allow-metrics"), parse_switch),
    **dict.fromkeys(("allow-cpu-metrics", "allow-gpu-metrics"), parse_switch),
    **dict.fromkeys(("http-address", "grpc-address", "metrics-address"), str),
    "strict-readiness": parse_switch,
    "exit-timeout-secs": _number(0),
    **dict.fromkeys(("disable-auto-complete-config", "strict-model-config"), parse_switch),
    "model-config-name": _name,
    "model-load-thread-count": _number(1),
    "model-load-retry-count": _number(0),
    "default-max-batch-size": _number(0),
    **dict.fromkeys(("log-info", "log-warning", "log-error"), parse_switch),
    "log-verbose": _verbosity,
    "log-file": str,
    "trace-file": str,
    "trace-level": _one_of("OFF", "TIMESTAMPS", "TENSORS", "MIN", "MAX"),
    "trace-mode": _one_of("triton", "opentelemetry"),
    "trace-count": lambda text: -1 if text == "-1" else _number(0)(text),
    **dict.fromkeys(("trace-rate", "trace-log-frequency"), _number(0)),
    "trace-url": _url,
    "trace-resource": _attribute,
    **dict.fromkeys(BATCHING, _number(0)),
    **dict.fromkeys(GRPC_TIMES, _number(0)),
    "grpc-infer-response-compression-level": _one_of("none", "low", "medium", "high"),
    **dict.fromkeys(_TLS_SWITCHES, parse_switch),
    **dict.fromkeys(("grpc-server-cert", "grpc-server-key", "grpc-root-cert"), str),
    "response-cache-byte-size": _cache_size,
    "rate-limit": _one_of("off", "execution_count"),
    "rate-limit-resource": _resource,
}
"""Each with the parser of its value."""

# Flags whose value is SETTING=VALUE. Each setting that we have stands for an entry above.
_SETTINGS = {
    "backend-config": {
        "default-max-batch-size": "default-max-batch-size",
        "onnxruntime,default-max-batch-size": "default-max-batch-size",
    },
    "cache-config": {"local,size": "response-cache-byte-size"},
    "trace-config": {
        **{key: f"trace-{key}" for key in ("level", "rate", "count", "mode")},
        **{f"triton,{key}": f"trace-{key}" for key in ("file", "log-frequency")},
        **{name.replace("trace-", "opentelemetry,"): name for name in _OF_OTEL},
    },
}
_ONLY_AS_SETTINGS = ("default-max-batch-size", "trace-mode", *_OF_OTEL)

WITHOUT_EFFECT = (
    *("id", "model-namespacing", "enable-peer-access", "min-supported-compute-capability"),
    *("reuse-http-port", "http-header-forward-pattern", "http-thread-count"),
    *("reuse-grpc-port", "grpc-header-forward-pattern", "grpc-infer-thread-count"),
    *("grpc-infer-allocation-pool-size", "grpc-max-response-pool-size"),
    *("grpc-keepalive-permit-without-calls", "grpc-http2-max-pings-without-data"),
    *("grpc-http2-min-recv-ping-interval-without-data", "grpc-http2-max-ping-strikes"),
    *("allow-sagemaker", "sagemaker-port", "sagemaker-safe-port-range"),
    *("sagemaker-thread-count", "allow-vertex-ai", "vertex-ai-port"),
    *("vertex-ai-thread-count", "vertex-ai-default-model"),
    *("metrics-interval-ms", "metrics-config"),
    *("cache-directory", "host-policy", "model-load-gpu-limit"),
    *("pinned-memory-pool-byte-size", "cuda-memory-pool-byte-size", "cuda-virtual-address-size"),
    *("buffer-manager-thread-count", "backend-directory", "repoagent-directory"),
)

REFUSED = {
    **dict.fromkeys(
        ("http-restricted-api", "grpc-restricted-protocol"),
        "guard inference with --api-key, and administration with --admin-key",
    ),
}
"""Each with what to do in its place. To pass over one would leave the server open."""

NAMES = tuple(
    name
    for name in (*HONOURED, *_SETTINGS, *WITHOUT_EFFECT, *REFUSED)
    if name not in _ONLY_AS_SETTINGS
)


@dataclass
class TritonFlags:
    values: dict[str, Any] = field(default_factory=dict)
    """Of those that are honoured. The last one given counts."""

    honoured: list[str] = field(default_factory=list)
    """As they were given."""

    without_effect: list[str] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)
    """No message holds a value, which may be a key."""

    others: list[str] = field(default_factory=list)
    """The entries that are not Triton's."""

    @property
    def completes_configs(self) -> bool:
        given = self.values.get
        return not (given("disable-auto-complete-config") or given("strict-model-config"))

    @property
    def cache_bytes(self) -> int:
        return int(self.values.get("response-cache-byte-size", 0))

    @property
    def rate_limits(self) -> dict[tuple[str, int | None], int] | None:
        is_on = self.values.get("rate-limit", "off") != "off"
        return self.values.get("rate-limit-resource", {}) if is_on else None


def read_triton_flags(entries: Sequence[str], environment: Mapping[str, str]) -> TritonFlags:
    """An entry is NAME or NAME=VALUE. It overrides HEADRACE_<NAME>."""
    given = {entry.partition("=")[0] for entry in entries}
    inherited = [
        f"{name}={value}"
        for name in NAMES
        if name not in given and (value := environment.get(variable_of(name)))
    ]
    flags = TritonFlags()
    for entry in (*inherited, *entries):
        try:
            _take(entry, flags)
        except ValueError as error:
            hint = repr("--" + entry.partition("=")[0])
            raise typer.BadParameter(str(error), param_hint=hint) from None
    flags.without_effect = list(dict.fromkeys(flags.without_effect))
    flags.refusals = list(dict.fromkeys([*flags.refusals, *_incomplete_tls(flags.values)]))
    return flags


def _incomplete_tls(values: Mapping[str, Any]) -> Iterator[str]:
    needs = (
        *(("grpc-use-ssl", "grpc-server-cert"), ("grpc-use-ssl-mutual", "grpc-server-cert")),
        ("grpc-use-ssl-mutual", "grpc-root-cert"),
    )
    for switch, file in needs:
        if values.get(switch) and not values.get(file):
            yield f"--{switch} needs --{file}"
    if not any(switch in values for switch in _TLS_SWITCHES):
        for file in ("grpc-server-cert", "grpc-server-key", "grpc-root-cert"):
            if values.get(file):
                yield f"--{file} would protect nothing without --grpc-use-ssl"


def _take(entry: str, flags: TritonFlags) -> None:
    name, has_value, text = entry.partition("=")
    if name not in NAMES:
        flags.others.append(entry)
    elif name in WITHOUT_EFFECT:
        flags.without_effect.append(f"--{name}")
    elif name in REFUSED:
        flags.refusals.append(
            f"--{name} is not supported, and would protect nothing: remove it, and {REFUSED[name]}"
        )
    elif not has_value and HONOURED.get(name) not in (parse_switch, _verbosity):
        raise ValueError("it needs a value.")
    elif name in _SETTINGS:
        setting, has_value, text = text.partition("=")
        if not has_value:
            raise ValueError(f"{setting!r} is not SETTING=VALUE.")
        if setting in _SETTINGS[name]:
            _honour(entry, _SETTINGS[name][setting], text, flags)
        else:
            flags.without_effect.append(f"--{name} {setting}")
    else:
        _honour(entry, name, text if has_value else "true", flags)


def _honour(entry: str, name: str, text: str, flags: TritonFlags) -> None:
    value = HONOURED[name](text)
    if (name, value) == ("trace-level", "TENSORS"):
        # It adds to a level, and must not take its place.
        flags.without_effect.append(f"--{entry}")
        return
    flags.honoured.append(f"--{entry}")
    flags.values[name] = flags.values.get(name, {}) | value if isinstance(value, dict) else value
