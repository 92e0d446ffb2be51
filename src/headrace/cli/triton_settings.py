"""What Triton's flags ask of the log and gRPC."""

import ssl
from pathlib import Path

from headrace.access.tls import PemFile, Tls
from headrace.api.grpc.connection import ConnectionSettings
from headrace.cli.log_output import log_to_file
from headrace.cli.triton_flags import GRPC_TIMES, TritonFlags
from headrace.telemetry.log_settings import LOG_SETTINGS

_LOG_SETTINGS = {
    "log-info": "log_info",
    "log-warning": "log_warning",
    "log-error": "log_error",
    "log-verbose": "log_verbose_level",
}


def set_up_log(flags: TritonFlags) -> None:
    values = flags.values
    if values.get("log-file"):
        log_to_file(Path(values["log-file"]))
    LOG_SETTINGS.update(
        {key: values[name] for name, key in _LOG_SETTINGS.items() if name in values}
    )


def grpc_settings_of(flags: TritonFlags) -> ConnectionSettings:
    # To Triton, 0 is no limit, or the default.
    seconds = {
        setting: flags.values[name] / 1000
        for name, setting in GRPC_TIMES.items()
        if flags.values.get(name)
    }
    level = flags.values.get("grpc-infer-response-compression-level", "none")
    return ConnectionSettings(compresses=level != "none", tls=_grpc_tls(flags), **seconds)


def _grpc_tls(flags: TritonFlags) -> Tls | None:
    def file(name: str) -> PemFile:
        return PemFile(f"--{name}", Path(flags.values[name]))

    is_mutual = flags.values.get("grpc-use-ssl-mutual")
    if not (is_mutual or flags.values.get("grpc-use-ssl")):
        return None
    cert = file("grpc-server-cert")
    key = file("grpc-server-key") if flags.values.get("grpc-server-key") else None
    if is_mutual:
        return Tls(cert, key, file("grpc-root-cert"), ssl.CERT_REQUIRED)
    return Tls(cert, key)
