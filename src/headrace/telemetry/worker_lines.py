"""What workers print. It is theirs to write to stderr, unless every line must be JSON."""

import logging
import re
import subprocess
import threading
from typing import IO

from headrace.telemetry.log_settings import LOG_SETTINGS

log = logging.getLogger("headrace.workers")

_MAX_LINE_BYTES = 16 << 10
_LEVEL = re.compile(r".{0,60}?\b(WARNING|ERROR|CRITICAL)\b")


def worker_output() -> int | None:
    """For Popen, whose pipes then go to `relay`."""
    return subprocess.PIPE if LOG_SETTINGS.is_json else None


def relay(pid: int, *pipes: IO[bytes] | None) -> None:
    """On threads, so that a worker that prints never waits for the loop, nor the loop for it."""
    for pipe in filter(None, pipes):
        threading.Thread(target=_log_lines, args=(pid, pipe), daemon=True).start()


def _log_lines(pid: int, pipe: IO[bytes]) -> None:
    with pipe:
        while line := pipe.readline(_MAX_LINE_BYTES):
            if text := line.decode(errors="replace").rstrip():
                named = _LEVEL.match(text)
                level = logging.INFO
                if named:
                    level = logging.WARNING if named[1] == "WARNING" else logging.ERROR
                log.log(level, "%s", text, extra={"fields": {"worker_pid": pid}})
