"""vLLM's cache events, in the form in which it publishes them, applied to our mirror."""

import logging
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

from ..outside.cache_mirror import CacheMirror
from ..outside.terms import root_of

Event = Mapping[str, Any]

log = logging.getLogger(__name__)


class EventTranslator:
    def __init__(self, mirror: CacheMirror, block_size: int) -> None:
        self._mirror = mirror
        self._block_size = block_size
        self._next_batch = 0

    def apply(self, batch_number: int, events: Iterable[Event]) -> None:
        if batch_number != self._next_batch:
            log.warning("some of vLLM's cache events were lost, so its cache is taken as empty")
            self._mirror.clear()
        self._next_batch = batch_number + 1
        for event in events:
            match event["type"]:
                case "BlockStored":
                    self._store(event)
                case "BlockRemoved":
                    for theirs in event["block_hashes"]:
                        self._mirror.evict(_key(event, theirs))
                case "AllBlocksCleared":
                    self._mirror.clear()

    def _store(self, event: Event) -> None:
        size, hashes, tokens = self._block_size, event["block_hashes"], event["token_ids"]
        # Sliding-window and recurrent layers keep only some blocks, and do not say which.
        if event["block_size"] != size or len(tokens) != len(hashes) * size:
            return
        if (parent := self._parent(event)) is not None:
            blocks = (
                (_key(event, theirs), tokens[index * size : (index + 1) * size])
                for index, theirs in enumerate(hashes)
            )
            self._mirror.store(parent, blocks)

    def _parent(self, event: Event) -> bytes | None:
        if (theirs := event["parent_block_hash"]) is not None:
            return self._mirror.hash_of(_key(event, theirs))
        # The salt is the last of a first block's extra keys, and comes with any of the others.
        first_keys = (event.get("extra_keys") or [None])[0]
        return root_of(first_keys[-1] if first_keys else None)


def _key(event: Event, theirs: Hashable) -> Hashable:
    """Each group of layers, and each tier of memory, stores and evicts a block for itself."""
    return event.get("group_idx"), event.get("medium"), theirs
