"""A model's files that came with a load request, in a private folder of their own."""

import contextlib
import errno
import re
import shutil
import tempfile
from collections.abc import AsyncIterator, Mapping
from pathlib import Path, PurePosixPath

from headrace.core.errors import InvalidRequestError, UnavailableError, quoted

_PREFIX = "headrace-upload-"
_OF_BAD_NAMES = (errno.ENAMETOOLONG, errno.EEXIST, errno.EISDIR, errno.ENOTDIR)
UPLOAD_FOLDER = re.compile(rf"/\S*{_PREFIX}\w+/")


class Upload:
    def __init__(self, name: str, files: Mapping[str, bytes]) -> None:
        if "/" in name:
            raise InvalidRequestError(f"{quoted(name)} cannot be a model's name.")
        for path in (name, *files):
            parts = PurePosixPath(path).parts
            if not (parts and path.isprintable()) or path[0] == "/" or ".." in parts:
                raise InvalidRequestError(f"{quoted(path)} is not a path inside a model's folder.")
        self._users = 0
        try:
            with contextlib.ExitStack() as unless_whole:
                self.folder = Path(tempfile.mkdtemp(prefix=_PREFIX), name)
                unless_whole.callback(self._remove)
                for path, content in files.items():
                    (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
                    (self.folder / path).write_bytes(content)
                unless_whole.pop_all()
        except OSError as error:
            kind = InvalidRequestError if error.errno in _OF_BAD_NAMES else UnavailableError
            raise kind(f"The uploaded files cannot be kept: {error.strerror}.") from None

    @contextlib.asynccontextmanager
    async def used(self) -> AsyncIterator[None]:
        """The files go when the last user leaves."""
        self._users += 1
        try:
            yield
        finally:
            self._users -= 1
            if not self._users:
                self._remove()

    def _remove(self) -> None:
        shutil.rmtree(self.folder.parent, ignore_errors=True)
