"""Sorts a repository's objects into models, as plain data."""

import functools
import hashlib
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import NamedTuple

from headrace.repository.layout.reading import is_version


class Object(NamedTuple):
    key: str
    """From the repository's top."""

    size_bytes: int
    tag: str
    """Its ETag, which changes with its content."""

    @property
    def path(self) -> str:
        """From the model's folder."""
        return self.key.partition("/")[2]

    @property
    def version(self) -> str | None:
        first, slash, _ = self.path.partition("/")
        return first if slash and is_version(first) else None


@dataclass(frozen=True)
class Listing:
    """One state of a model. It is also what the cache saves."""

    name: str
    versions: tuple[str, ...]
    objects: tuple[Object, ...]

    @functools.cached_property
    def digest(self) -> str:
        return digest_of((self.versions, [*map(tuple, self.objects)]))

    def part(self, versions: Collection[str]) -> list[Object]:
        """The objects of these versions, and those that all versions share."""
        return [each for each in self.objects if each.version in (None, *versions)]


class Settling:
    """An upload has no end mark, so a change counts once listings `settle_s` apart agree on it."""

    def __init__(self, settle_s: float) -> None:
        self._settle_s = settle_s
        self._changes: dict[str, tuple[Listing | None, float]] = {}

    def models(
        self, known: dict[str, Listing], listed: dict[str, Listing], now_s: float
    ) -> dict[str, Listing]:
        earlier, self._changes, models = self._changes, {}, {}
        for name in sorted(listed.keys() | known.keys()):
            old, new = known.get(name), listed.get(name)
            since_s = earlier[name][1] if name in earlier and earlier[name][0] == new else now_s
            is_pending = new != old and now_s - since_s < self._settle_s
            if is_pending:
                self._changes[name] = new, since_s
            # The old one where they are equal, as its digest is known.
            if model := old if is_pending or new == old else new:
                models[name] = model
        return models


def digest_of(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:20]


def models_among(objects: Iterable[Object]) -> dict[str, Listing]:
    """What a local repository would pass over is left out, and so is any key that is no path."""
    by_name: dict[str, list[Object]] = {}
    for each in sorted(objects):
        steps = each.key.split("/")
        is_hidden = any(step.startswith(".") for step in steps[:2])
        if len(steps) > 1 and not is_hidden and {"", ".", "..", "__pycache__"}.isdisjoint(steps):
            by_name.setdefault(steps[0], []).append(each)
    listings = (_model(name, found) for name, found in by_name.items())
    return {
        model.name: model
        for model in listings
        if model.versions or any(each.path == "config.pbtxt" for each in model.objects)
    }


def _model(name: str, objects: list[Object]) -> Listing:
    """An empty object may stand for a folder, and is listed without the slash at its end."""
    parents = {PurePosixPath(path) for path in {each.path.rpartition("/")[0] for each in objects}}
    folders = {str(folder) for each in parents for folder in (each, *each.parents)}
    folders |= {each.path for each in objects if not each.size_bytes and is_version(each.path)}
    files = tuple(each for each in objects if each.path not in folders)
    return Listing(name, tuple(sorted(filter(is_version, folders))), files)
