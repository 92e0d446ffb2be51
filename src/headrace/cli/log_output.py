"""Where the log goes, and how a line of it looks."""

import datetime
import json
import logging
import time
from pathlib import Path

from headrace.cli.terminal_text import printable
from headrace.core.errors import OperatorError
from headrace.telemetry.log_settings import LOG_SETTINGS

_LOGGERS = ("headrace", "asyncio", "py.warnings")


class _LogLine(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        if LOG_SETTINGS.is_json:
            return self._as_json(record)
        level = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        line = printable(f"headrace: {level}{super().format(record)}")
        if record.name == "headrace.requests":
            line += "".join(f" {k}={json.dumps(value)}" for k, value in _fields_of(record).items())
        if LOG_SETTINGS.shows_time:
            return time.strftime("%Y-%m-%dT%H:%M:%SZ ", time.gmtime(record.created)) + line
        return line

    def _as_json(self, record: logging.LogRecord) -> str:
        at = datetime.datetime.fromtimestamp(record.created, datetime.UTC)
        line = {
            "time": at.isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **_fields_of(record),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        # All but printable ASCII is escaped, so no one's text can begin a line.
        return json.dumps(line)


def _fields_of(record: logging.LogRecord) -> dict[str, object]:
    return getattr(record, "fields", {})


def log_to_stderr() -> None:
    # A line that a full disk has no room for is lost, with no stack trace in its place.
    logging.raiseExceptions = False
    _use(logging.StreamHandler())
    logging.getLogger("headrace").setLevel(logging.INFO)


def log_warnings_too() -> None:
    """Those of libraries, which would otherwise reach stderr as they are."""
    logging.captureWarnings(True)
    if logging.lastResort is not None:
        logging.lastResort.setFormatter(_LogLine())


def announce(text: str) -> None:
    """On stdout, unless every line must be JSON."""
    if LOG_SETTINGS.is_json:
        logging.getLogger("headrace").info("%s", text.strip())
    else:
        print(text, flush=True)


def log_to_file(path: Path) -> None:
    try:
        _use(logging.FileHandler(path, encoding="utf-8", errors="backslashreplace"))
    except OSError as error:
        raise OperatorError(f"cannot write --log-file {path}: {error.strerror}") from None
    LOG_SETTINGS.file = path


def log_last_words(message: str) -> None:
    """Why the command ends is on stderr, whatever the log shows and wherever it goes."""
    if LOG_SETTINGS.file is not None:
        logging.getLogger("headrace").error("%s", message)
    LOG_SETTINGS.update({"log_error": True})
    log_to_stderr()
    logging.getLogger("headrace").error("%s", message)


def _use(handler: logging.Handler) -> None:
    handler.setFormatter(_LogLine())
    handler.addFilter(LOG_SETTINGS)
    for name in _LOGGERS:
        logging.getLogger(name).handlers = [handler]
