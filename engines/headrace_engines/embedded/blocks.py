"""The pool of KV blocks, which is also the prefix cache."""

from collections import OrderedDict
from collections.abc import Iterable
from typing import NamedTuple


class CacheChange(NamedTuple):
    block_hash: bytes
    stored: bool


class BlockPool:
    """A block is held by one or more sequences, or idle but still cached, or empty."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._holders = [0] * size
        # A stack: reusing the last block freed leaves the untouched memory untouched.
        self._empty = list(reversed(range(size)))
        self._idle: OrderedDict[int, None] = OrderedDict()  # longest idle first
        self._by_hash: dict[bytes, int] = {}
        self._hash_of: dict[int, bytes] = {}
        self._changes: list[CacheChange] = []

    @property
    def available(self) -> int:
        return len(self._empty) + len(self._idle)

    @property
    def used(self) -> int:
        return self.size - self.available

    def cached_prefix(self, hashes: Iterable[bytes]) -> list[int]:
        """The blocks of the longest cached prefix. Does not hold them."""
        blocks = []
        for block_hash in hashes:
            if (block := self._by_hash.get(block_hash)) is None:
                break
            blocks.append(block)
        return blocks

    def count_idle(self, blocks: Iterable[int]) -> int:
        return sum(block in self._idle for block in blocks)

    def hold(self, cached: Iterable[int]) -> None:
        for block in cached:
            self._idle.pop(block, None)
            self._holders[block] += 1

    def allocate(self) -> int:
        """Holds a block to write in, evicting one if need be. One must be available."""
        if self._empty:
            block = self._empty.pop()
        else:
            block, _ = self._idle.popitem(last=False)
            block_hash = self._hash_of.pop(block)
            del self._by_hash[block_hash]
            self._changes.append(CacheChange(block_hash, stored=False))
        self._holders[block] = 1
        return block

    def publish(self, block: int, block_hash: bytes) -> None:
        """Offers a full block to later sequences. Of two with one content, the first stays."""
        if block_hash not in self._by_hash:
            self._by_hash[block_hash] = block
            self._hash_of[block] = block_hash
            self._changes.append(CacheChange(block_hash, stored=True))

    def release(self, blocks: list[int]) -> None:
        # Last first, so that a prefix is evicted from its end and what remains can still be hit.
        for block in reversed(blocks):
            if self._holders[block] == 0:
                raise RuntimeError(f"block {block} was released twice")
            self._holders[block] -= 1
            if self._holders[block]:
                continue
            if block in self._hash_of:
                self._idle[block] = None
            else:
                self._empty.append(block)

    def take_changes(self) -> list[CacheChange]:
        changes, self._changes = self._changes, []
        return changes

    def snapshot(self) -> list[CacheChange]:
        """The changes that would make this cache of an empty one."""
        return [CacheChange(block_hash, stored=True) for block_hash in self._by_hash]
