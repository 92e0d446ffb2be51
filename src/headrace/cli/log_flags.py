"""The flags that say how the log looks."""

import dataclasses
from typing import Annotated

import typer

from headrace.cli.flags import flag
from headrace.cli.log_output import log_warnings_too
from headrace.telemetry.log_settings import FORMATS, LOG_SETTINGS


def _format(text: str) -> str:
    for name in FORMATS:
        if name.lower() == text.lower():
            return name
    raise typer.BadParameter(f"{text!r} is not one of {', '.join(FORMATS)}.")


@dataclasses.dataclass(frozen=True)
class LogFlags:
    log_format: Annotated[
        str, flag("log-format", "How a line looks.", parser=_format, metavar="|".join(FORMATS))
    ] = "default"

    def start(self) -> None:
        LOG_SETTINGS.update({"log_format": self.log_format})
        if LOG_SETTINGS.is_json:
            log_warnings_too()


@dataclasses.dataclass(frozen=True)
class ServerLogFlags(LogFlags):
    log_requests: Annotated[
        bool, flag("log-requests", "Log a line for each inference request.", switch=True)
    ] = False
