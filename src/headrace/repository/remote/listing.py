"""Sorts a repository's objects into models, as plain data."""

import functools
import hashlib
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from headrace.repository.layout import is_version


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
    folders = {each.path[:at] for each in objects for at, c in enumerate(each.path) if c == "/"}
    folders |= {each.path for each in objects if not each.size_bytes and is_version(each.path)}
    files = tuple(each for each in objects if each.path not in folders)
    return Listing(name, tuple(sorted(filter(is_version, folders))), files)
