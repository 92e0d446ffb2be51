"""--ready-file. A worker has no port, so a probe looks for a file."""

import logging
from collections.abc import Callable
from pathlib import Path

from headrace.core.errors import OperatorError

log = logging.getLogger(__name__)


def marker_of(file: Path | None) -> Callable[[bool], None]:
    """Makes the file or removes it. An empty one may be left from a worker that was killed."""
    if file is None:
        return lambda _: None
    try:
        if file.exists() and (file.stat().st_size or not file.is_file()):
            raise OperatorError(f"--ready-file {file} would be removed: name one that is not there")
        file.touch()
        file.unlink()
    except OSError as error:
        raise OperatorError(f"cannot make --ready-file {file}: {error.strerror}") from None

    def mark(is_ready: bool) -> None:
        try:
            if is_ready:
                file.touch()
            else:
                file.unlink(missing_ok=True)
        except OSError as error:
            log.error("cannot change --ready-file %s: %s", file, error.strerror)

    return mark
