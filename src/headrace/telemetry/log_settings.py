"""What the log shows, by the names of Triton's logging extension."""

import logging
from collections.abc import Mapping
from pathlib import Path

from headrace.core.errors import InvalidRequestError, quoted

FORMATS = ("default", "ISO8601", "json")

_SWITCHES = {logging.INFO: "log_info", logging.WARNING: "log_warning", logging.ERROR: "log_error"}


class LogSettings(logging.Filter):
    def __init__(self) -> None:
        super().__init__()
        self.file: Path | None = None
        self._values: dict[str, object] = dict.fromkeys(_SWITCHES.values(), True)
        self._values |= {"log_verbose_level": 0, "log_format": "default"}

    @property
    def shows_time(self) -> bool:
        return self._values["log_format"] == "ISO8601"

    @property
    def is_json(self) -> bool:
        return self._values["log_format"] == "json"

    def settings(self) -> dict[str, object]:
        return {"log_file": str(self.file or ""), **self._values}

    def update(self, changes: Mapping[str, object]) -> None:
        for key, value in changes.items():
            if key not in self._values:
                raise InvalidRequestError(
                    f"{quoted(key)} cannot be set by a request. "
                    f"The settings are {', '.join(self._values)}."
                )
            if key == "log_format":
                is_valid, wanted = value in FORMATS, "default, ISO8601 or json"
            elif key == "log_verbose_level":
                is_valid, wanted = type(value) is int and 0 <= value < 2**32, "a number from 0 up"
            else:
                is_valid, wanted = isinstance(value, bool), "true or false"
            if not is_valid:
                raise InvalidRequestError(f"{key} must be {wanted}.", key)
        self._values |= changes
        level = logging.DEBUG if self._values["log_verbose_level"] else logging.INFO
        logging.getLogger("headrace").setLevel(level)

    def filter(self, record: logging.LogRecord) -> bool:
        return bool(self._values.get(_SWITCHES.get(record.levelno, ""), True))


LOG_SETTINGS = LogSettings()
"""A process has one log."""
