"""Where the log goes, and how a line of it looks."""

import logging
import time
from pathlib import Path

from headrace.cli.terminal_text import printable
from headrace.core.errors import OperatorError
from headrace.telemetry.log_settings import LOG_SETTINGS

_LOGGERS = ("headrace", "asyncio")


class _LogLine(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        level = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        line = printable(f"headrace: {level}{super().format(record)}")
        if LOG_SETTINGS.shows_time:
            return time.strftime("%Y-%m-%dT%H:%M:%SZ ", time.gmtime(record.created)) + line
        return line


def log_to_stderr() -> None:
    # A line that a full disk has no room for is lost, with no stack trace in its place.
    logging.raiseExceptions = False
    _use(logging.StreamHandler())
    logging.getLogger("headrace").setLevel(logging.INFO)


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
