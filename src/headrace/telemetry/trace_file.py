"""Triton's file of timestamps."""

import itertools
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from headrace.core.spans import Span
from headrace.telemetry.model_spans import CLIENTS_ID, MODEL, VERSION


class TraceFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._ids = itertools.count(1)
        self._index = self._traces = 0

    def write(self, spans: Sequence[Span], traces_per_file: int) -> None:
        """The file is one JSON array, whole after every trace. Raises OSError."""
        if traces_per_file and self._traces >= traces_per_file:
            self._index, self._traces = self._index + 1, 0
        path = Path(f"{self.path}.{self._index}") if traces_per_file else self.path
        array = json.dumps(self._entries(spans)).encode()
        if self._traces and path.exists():
            _extend_array(path, array)
        else:
            path.write_bytes(array)
        self._traces += 1

    def _entries(self, spans: Sequence[Span]) -> list[dict[str, Any]]:
        """Two for each model that the request has been to."""
        entries: list[dict[str, Any]] = []
        heads: dict[Span | None, dict[str, Any]] = {}
        for span in spans:
            model, above = span.attributes.get(MODEL), heads.get(span.parent)
            if model is None:
                continue
            if above is not None and above["model_name"] == model:
                heads[span] = above
                continue
            heads[span] = head = {
                "id": next(self._ids),
                "model_name": model,
                "model_version": span.attributes[VERSION],
                "request_id": span.attributes.get(CLIENTS_ID, ""),
                **({} if above is None else {"parent_id": above["id"]}),
            }
            times = {"REQUEST_START": span.start_ns, "QUEUE_START": span.start_ns}
            for child in spans:
                if child.parent is span:
                    times |= child.events
            times["REQUEST_END"] = span.end_ns
            stamps = [{"name": name, "ns": ns} for name, ns in times.items()]
            entries += head, {"id": head["id"], "timestamps": stamps}
        return entries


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
