"""TensorRT-LLM's cache events, applied to our mirror.

The engine keeps salts apart, but its events do not say whose a block is. So the root hash of a
chain of blocks is taken from the recent request that began with the same tokens. A wrong guess
could only misroute a request: it shows nobody another's blocks.
"""

import logging
from collections import deque
from collections.abc import Iterable, Mapping
from typing import Any

from ..contract.block_hash import block_hash
from ..outside.cache_mirror import CacheMirror

# How long after a request's end its blocks may still be announced.
_LINGER_S = 5.0

log = logging.getLogger(__name__)


class EventTranslator:
    def __init__(self, mirror: CacheMirror, block_size: int) -> None:
        self._mirror = mirror
        self._block_size = block_size
        self._next_event: int | None = None
        self._requests: dict[str, tuple[bytes, list[int]]] = {}
        self._retired: deque[tuple[float, str]] = deque()

    def expect(self, request_id: str, root: bytes, tokens: list[int]) -> None:
        """The caller goes on adding the answer to `tokens`."""
        self._requests[request_id] = root, tokens

    def retire(self, request_id: str, now_s: float) -> None:
        self._retired.append((now_s, request_id))

    def apply(self, events: Iterable[Mapping[str, Any]], now_s: float) -> None:
        for event in events:
            if self._next_event not in (None, event["event_id"]):
                log.warning("TensorRT-LLM's cache events overflowed; its cache is taken as empty")
                self._mirror.clear()
            self._next_event = event["event_id"] + 1
            # Layers with different attention windows store and evict a block for themselves.
            data, window = event["data"], event.get("window_size")
            match data["type"]:
                case "stored":
                    self._store(data, window)
                case "removed":
                    for theirs in data["block_hashes"]:
                        self._mirror.evict((window, theirs))
        while self._retired and self._retired[0][0] + _LINGER_S < now_s:
            del self._requests[self._retired.popleft()[1]]

    def _store(self, data: Mapping[str, Any], window: int | None) -> None:
        # The engine also keeps a sequence's last, part-filled block, which we have no name for.
        blocks = [
            ((window, block["block_hash"]), [token["token_id"] for token in block["tokens"]])
            for block in data["blocks"]
            if len(block["tokens"]) == self._block_size
        ]
        if not blocks:
            return
        if data["parent_hash"] is None:
            parent = self._root([token for _, tokens in blocks for token in tokens])
        else:
            parent = self._mirror.hash_of((window, data["parent_hash"]))
        for key, tokens in blocks:
            # Its blocks form a tree, so one that is announced again is not a second copy.
            if parent is not None and self._mirror.hash_of(key) is None:
                self._mirror.store(parent, [(key, tokens)])
            parent = self._mirror.hash_of(key)

    def _root(self, chain: list[int]) -> bytes | None:
        roots = [
            root
            for root, tokens in reversed(self._requests.values())
            if tokens[0] == chain[0] and tokens[: len(chain)] == chain
        ]
        first_block = chain[: self._block_size]
        # Tenants who sent the same prompt each get a chain, in whichever order.
        new = [root for root in roots if not self._mirror.holds(block_hash(root, first_block))]
        return next(iter(new or roots), None)
