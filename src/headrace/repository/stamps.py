"""Tells whether a model's files have changed, without reading them."""

import contextlib
import os
from dataclasses import dataclass
from pathlib import Path

from headrace.repository.layout.reading import is_version


@dataclass(frozen=True)
class Stamp:
    shared: int
    """Of the files outside the version folders."""

    versions: dict[int, tuple[int, int]]
    """The mark of each, and its size in bytes."""

    serving_file: int = 0
    """Apart, since not every change in it is a reason to start a version again."""

    def of(self, version: int) -> tuple[int, int]:
        return self.shared, self.versions.get(version, (0, 0))[0]

    def size_of(self, version: int) -> int:
        return self.versions.get(version, (0, 0))[1]


def stamp_of(folder: Path, *, is_copy: bool = False) -> Stamp:
    """A copy of a bucket's model has the same stamp for the files that it shares with the last."""

    def mark(path: str, facts: os.stat_result) -> tuple[str, int, int]:
        if is_copy:
            return path.removeprefix(str(folder)), facts.st_size, facts.st_mtime_ns
        # `cp` can keep the time of modification, but not that of change.
        return path, facts.st_size, facts.st_ctime_ns

    shared, serving_file, versions = [], [], {}
    with contextlib.suppress(OSError):
        for entry in sorted(folder.iterdir()):
            files = [mark(*each) for each in _files(str(entry), set())]
            if is_version(entry.name):
                versions[int(entry.name)] = hash(tuple(files)), sum(file[1] for file in files)
            elif entry.name.startswith("serving.toml"):  # with an editor's backups
                serving_file += files
            else:
                shared += files
    return Stamp(hash(tuple(shared)), versions, hash(tuple(serving_file)))


def _files(path: str, seen: set[tuple[int, int]]) -> list[tuple[str, os.stat_result]]:
    name = path.rpartition("/")[2]
    if name.startswith(".") or name == "__pycache__":
        return []
    try:
        facts = os.stat(path)  # noqa: PTH116 (an environment has many thousands of files)
        if not os.path.isdir(path):  # noqa: PTH112
            return [(path, facts)]
        if (facts.st_dev, facts.st_ino) in seen:
            return []
        seen.add((facts.st_dev, facts.st_ino))
        names = sorted(os.listdir(path))  # noqa: PTH208
    except OSError:
        return []
    return [file for each in names for file in _files(f"{path}/{each}", seen)]
