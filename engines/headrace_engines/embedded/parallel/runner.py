"""A group of ranks as one runner. The worker is the first, and the others repeat its calls."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...contract.refusal import RefusedError
from ..draws import Draw, Drawn
from ..runner import Chunk, DeviceRunner, Logits, ModelFacts, Progress, Runner
from .followers import Followers

if TYPE_CHECKING:
    from .collective import Collective


class _Group:
    def __init__(
        self, first: Runner | DeviceRunner, followers: Followers, collective: Collective
    ) -> None:
        self._first: Any = first
        self._followers = followers
        self._collective = collective
        self.close = weakref.finalize(self, followers.close)
        own, ranks = first.facts, collective.shard.size
        self.facts: ModelFacts = replace(
            own,
            weight_bytes=ranks * own.weight_bytes,
            block_bytes=ranks * own.block_bytes,
            compute_path=f"{own.compute_path} on each of {ranks} ranks",
            kv_format=own.kv_format and f"{own.kv_format}, {ranks} ranks",
        )

    def load(
        self, blocks: int, max_batch_tokens: int, max_model_len: int, progress: Progress
    ) -> None:
        with self._followers.doing("load", blocks, max_batch_tokens, max_model_len):
            self._collective.connect(self._followers.store)
            self._first.load(blocks, max_batch_tokens, max_model_len, progress)
            self._followers.answers()

    def forget(self, sequence_id: int) -> None:
        self._on_all("forget", sequence_id)

    def read_blocks(self, blocks: Sequence[int]) -> bytes:
        with self._followers.doing("read_blocks", list(blocks)):
            return b"".join([self._first.read_blocks(blocks), *self._followers.answers()])

    def write_blocks(self, blocks: Sequence[int], data: bytes) -> None:
        ranks = self._collective.shard.size
        size = len(data) // ranks
        own, *others = (bytes(data[rank * size : (rank + 1) * size]) for rank in range(ranks))
        self._followers.tell_each("write_blocks", [(list(blocks), share) for share in others])
        self._first.write_blocks(blocks, own)

    def add_adapter(self, digest: str, folder: Path) -> None:
        self._first.add_adapter(digest, folder)
        with self._followers.doing("add_adapter", digest, folder):
            refusals = self._followers.answers()
        # They judge alike, unless the files went away in between.
        if refusal := next(filter(None, refusals), None):
            self._first.remove_adapter(digest)
            undo = [None if refused else (digest,) for refused in refusals]
            self._followers.tell_each("remove_adapter", undo)
            raise RefusedError(refusal)

    def remove_adapter(self, digest: str) -> None:
        self._on_all("remove_adapter", digest)

    def _on_all(self, method: str, *arguments: object) -> Any:
        with self._followers.doing(method, *arguments):
            return getattr(self._first, method)(*arguments)


class ParallelRunner(_Group):
    def forward(self, chunks: Sequence[Chunk]) -> Logits:
        logits: Logits = self._on_all("forward", chunks)
        return logits


class ParallelDeviceRunner(_Group):
    """Every rank draws the same tokens, so none waits to be told them."""

    def launch(self, chunks: Sequence[Chunk]) -> None:
        self._on_all("launch", chunks)

    def draw(self, draws: Sequence[Draw]) -> None:
        self._on_all("draw", draws)

    def collect(self) -> Drawn:
        drawn: Drawn = self._on_all("collect")
        return drawn
