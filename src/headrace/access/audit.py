"""The audit log: a line of JSON for each attempt to change the server."""

import datetime
import json
import logging
import os
from dataclasses import dataclass
from pathlib import Path
from types import TracebackType
from typing import Self

from headrace.core import errors

log = logging.getLogger(__name__)

_MAX_TEXT = 512
_REFUSALS = (errors.UnauthenticatedError, errors.ForbiddenError)


class AuditLog:
    def __init__(self) -> None:
        self._path: Path | None = None

    def start(self, path: Path) -> None:
        self._path = path.absolute()
        try:
            _append(self._path, b"")
        except OSError as error:
            raise errors.OperatorError(f"cannot write to {path}: {error.strerror}") from None

    def write(self, fields: dict[str, str]) -> None:
        if self._path is None:
            return
        now = datetime.datetime.now(datetime.UTC).isoformat(timespec="milliseconds")
        # All but printable ASCII is escaped, so no client's text can begin a line.
        line = json.dumps({"time": now} | {k: text[:_MAX_TEXT] for k, text in fields.items()})
        try:
            _append(self._path, f"{line}\n".encode())
        except OSError as error:
            log.error("the audit log cannot be written (%s): %s", error.strerror, line)


AUDIT_LOG = AuditLog()


@dataclass(slots=True)
class Deed:
    """A block that is written to the audit log as it ends."""

    action: str
    target: str
    key: str
    tenant: str
    peer: str
    request_id: str
    reason: str = ""
    """For one that the server did by itself."""

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.end(error)

    def end(self, error: BaseException | None) -> None:
        outcome = "ok" if error is None else "refused" if isinstance(error, _REFUSALS) else "failed"
        fields = {name: getattr(self, name) for name in ("key", "tenant", "peer", "action")}
        fields |= {"target": self.target, "outcome": outcome, "request_id": self.request_id}
        if self.reason:
            fields["reason"] = self.reason
        if error is not None:
            is_told = isinstance(error, errors.RequestError)
            fields["error"] = str(error) if is_told else type(error).__name__
        AUDIT_LOG.write(fields)


def _append(path: Path, data: bytes) -> None:
    """It is opened each time, so it can be rotated by renaming it."""
    with open(path, "ab", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(data)
