"""Triton's trace settings, and its file of timestamps for sampled requests."""

import itertools
import json
import logging
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from headrace.core.errors import InvalidRequestError, quoted
from headrace.telemetry.inference import Timing

log = logging.getLogger(__name__)

Settings = dict[str, str | list[str]]

_DEFAULTS: Settings = {
    "trace_level": ["OFF"],
    "trace_rate": "1000",
    "trace_count": "-1",
    "log_frequency": "0",
}
_LEAST = {"trace_rate": 0, "trace_count": -1, "log_frequency": 0}


class Tracer:
    def __init__(self, file: Path | None = None) -> None:
        self.is_on = False
        """For some model. The hot path looks no further than this."""
        self._file = file
        self._all: Settings = dict(_DEFAULTS)
        self._by_model: dict[str, Settings] = {}
        self._seen: Counter[str] = Counter()
        self._ids = itertools.count(1)
        self._file_index = self._traces_in_file = 0

    def settings(self, model: str = "") -> Settings:
        own = self._by_model.get(model, {})
        return {**self._all, **own, "trace_file": str(self._file or ""), "trace_mode": "triton"}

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
        self.is_on = any(each.get("trace_level") == ["TIMESTAMPS"] for each in scopes)

    def note(self, model: str, version: int, request_id: str, arrived: int, run: Timing) -> None:
        settings = self.settings(model)
        rate, left = int(str(settings["trace_rate"])), int(str(settings["trace_count"]))
        if settings["trace_level"] == ["OFF"] or not rate or not left:
            return
        self._seen[model] += 1
        if self._seen[model] % rate:
            return
        if left > 0:
            own = self._by_model.get(model, {})
            (own if "trace_count" in own else self._all)["trace_count"] = str(left - 1)
        names = ("COMPUTE_START", "COMPUTE_INPUT_END", "COMPUTE_OUTPUT_START", "COMPUTE_END")
        times = dict(zip(names, itertools.accumulate(run), strict=True))
        times = {"REQUEST_START": arrived, "QUEUE_START": arrived, **times}
        times["REQUEST_END"] = times["COMPUTE_END"]
        number = next(self._ids)
        entries = [
            {"id": number, "model_name": model, "model_version": version, "request_id": request_id},
            {"id": number, "timestamps": [{"name": name, "ns": ns} for name, ns in times.items()]},
        ]
        self._append(json.dumps(entries).encode(), int(str(settings["log_frequency"])))

    def _append(self, array: bytes, traces_per_file: int) -> None:
        """The file is one JSON array, whole after every trace."""
        if traces_per_file and self._traces_in_file >= traces_per_file:
            self._file_index, self._traces_in_file = self._file_index + 1, 0
        path = Path(f"{self._file}.{self._file_index}" if traces_per_file else str(self._file))
        try:
            if self._traces_in_file and path.exists():
                _extend_array(path, array)
            else:
                path.write_bytes(array)
            self._traces_in_file += 1
        except OSError as error:
            log.error("tracing is off, as %s cannot be written: %s", path, error.strerror)
            self._by_model.clear()
            self.update({"trace_level": None})

    def _checked(self, key: str, values: Sequence[str]) -> str | Sequence[str]:
        if key == "trace_level":
            if list(values) not in (["OFF"], ["TIMESTAMPS"]):
                raise InvalidRequestError("trace_level must be OFF or TIMESTAMPS.", key)
            if values[0] != "OFF" and self._file is None:
                raise InvalidRequestError(
                    "Tracing needs a file: start the server with --trace-config triton,file=PATH."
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


def _extend_array(path: Path, array: bytes) -> None:
    """On a full disk, the file stays as it was."""
    end = path.stat().st_size
    try:
        with path.open("ab") as file:
            file.write(b"\n" + array[1:])
    except OSError:
        os.truncate(path, end)
        raise
    with path.open("r+b") as file:
        file.seek(max(end - 1, 0))
        file.write(b",")
