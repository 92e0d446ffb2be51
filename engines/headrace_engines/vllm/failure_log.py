"""Brings back the reason why one of vLLM's processes failed to start.

All that the worker is told is "see root cause above". The cause is logged where it happened, so
every process gets a logging configuration that also writes it to a file.
"""

import json
import logging
import os
from pathlib import Path

from ..outside.reasons import reason_of

_FAILURES = "failures"


class FailureHandler(logging.Handler):
    def __init__(self, path: str) -> None:
        super().__init__(logging.ERROR)
        self._path = Path(path)

    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info[1] if record.exc_info else None
        if error is not None and "failed to start" in record.getMessage():
            with self._path.open("a", encoding="utf-8") as failures:
                print(reason_of(error), file=failures)


class OwnSchedulerFilter(logging.Filter):
    """Drops the warning against a scheduler of another make, for ours only makes vLLM's."""

    def filter(self, record: logging.LogRecord) -> bool:
        return f"{__package__}.grammars.make_scheduler." not in record.getMessage()


def keep_failures(scratch: Path) -> None:
    """Call before vLLM is imported. An operator's own logging configuration stands."""
    if "VLLM_LOGGING_CONFIG_PATH" in os.environ or os.environ.get("VLLM_CONFIGURE_LOGGING") == "0":
        return
    level = os.environ.setdefault("VLLM_LOGGING_LEVEL", "WARNING").upper()
    configuration = {
        "version": 1,
        "disable_existing_loggers": False,
        "formatters": {"line": {"format": "%(asctime)s vllm %(levelname)s %(message)s"}},
        "filters": {"own": {"()": f"{__name__}.OwnSchedulerFilter"}},
        "handlers": {
            "vllm": {"class": "logging.StreamHandler", "formatter": "line", "filters": ["own"]},
            "failures": {"()": f"{__name__}.FailureHandler", "path": str(scratch / _FAILURES)},
        },
        "loggers": {"vllm": {"handlers": ["vllm", "failures"], "level": level, "propagate": False}},
    }
    file = scratch / "logging.json"
    file.write_text(json.dumps(configuration))
    os.environ["VLLM_LOGGING_CONFIG_PATH"] = str(file)


def first_failure(scratch: Path) -> str | None:
    """The first is the root: each process that follows only says that the last one failed."""
    file = scratch / _FAILURES
    return file.read_text(encoding="utf-8").partition("\n")[0] if file.exists() else None
