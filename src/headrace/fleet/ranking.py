"""The least of many items, found without a look at each, though their keys rise unannounced."""

import itertools
from collections.abc import Callable
from heapq import heappop, heappush
from typing import Generic, TypeVar

Key = tuple[int, ...]

_Item = TypeVar("_Item")


class Ranking(Generic[_Item]):
    """A heap of the keys as they were last seen. One is seen again when it comes to the top."""

    def __init__(self, key_of: Callable[[_Item], Key]) -> None:
        self._key_of = key_of
        self._entries: dict[_Item, tuple[Key, int, _Item]] = {}
        self._heap: list[tuple[Key, int, _Item]] = []
        """With entries that are no longer in force, too."""
        self._tie_breaks = itertools.count()

    def note(self, item: _Item) -> None:
        """It is new, or its key may have fallen."""
        self._entries[item] = entry = self._key_of(item), next(self._tie_breaks), item
        heappush(self._heap, entry)
        if len(self._heap) > 2 * len(self._entries):
            self._heap = sorted(self._entries.values())

    def remove(self, item: _Item) -> None:
        del self._entries[item]

    def first(self) -> _Item:
        """There must be one."""
        while True:
            key, _, item = entry = self._heap[0]
            is_in_force = self._entries.get(item) is entry
            if is_in_force and key == self._key_of(item):
                return item
            heappop(self._heap)
            if is_in_force:
                self.note(item)
