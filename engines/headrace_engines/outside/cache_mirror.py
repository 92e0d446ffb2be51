"""An outside engine's prefix cache, as its events tell it, under our block hashes."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence

from ..contract import engine_pb2 as pb
from ..contract.block_hash import block_hash


class CacheMirror:
    """Engines name blocks by keys of their own, and may hold several copies of one block.

    A block is reported stored with its first copy, and evicted with its last.
    """

    def __init__(self) -> None:
        self._hashes: dict[Hashable, bytes] = {}
        self._copies_by_key: Counter[Hashable] = Counter()
        self._copies_by_hash: Counter[bytes] = Counter()
        self._events: list[pb.CacheEvent] = []

    def hash_of(self, key: Hashable) -> bytes | None:
        return self._hashes.get(key)

    def holds(self, ours: bytes) -> bool:
        return ours in self._copies_by_hash

    def store(self, parent: bytes, blocks: Iterable[tuple[Hashable, Sequence[int]]]) -> None:
        """One more copy of each block, given by key and tokens. Each follows the one before."""
        for key, token_ids in blocks:
            parent = self._hashes.setdefault(key, block_hash(parent, token_ids))
            self._copies_by_key[key] += 1
            self._copies_by_hash[parent] += 1
            if self._copies_by_hash[parent] == 1:
                self._events.append(pb.CacheEvent(stored=parent))

    def evict(self, key: Hashable) -> None:
        """One copy fewer. A key that was never stored is ignored."""
        if (ours := self._hashes.get(key)) is None:
            return
        self._copies_by_key[key] -= 1
        if not self._copies_by_key[key]:
            del self._copies_by_key[key], self._hashes[key]
        self._copies_by_hash[ours] -= 1
        if not self._copies_by_hash[ours]:
            del self._copies_by_hash[ours]
            self._events.append(pb.CacheEvent(evicted=ours))

    def clear(self) -> None:
        """Also for when events were lost: to claim too little costs less than a stale claim."""
        self._events += [pb.CacheEvent(evicted=ours) for ours in self._copies_by_hash]
        self._hashes.clear()
        self._copies_by_key.clear()
        self._copies_by_hash.clear()

    def snapshot(self) -> list[pb.CacheEvent]:
        return [pb.CacheEvent(stored=ours) for ours in self._copies_by_hash]

    @property
    def has_events(self) -> bool:
        return bool(self._events)

    def take_events(self) -> list[pb.CacheEvent]:
        events, self._events = self._events, []
        return events
