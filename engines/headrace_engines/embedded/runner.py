"""What the engine asks of the code that computes a forward pass.

Only the engine's thread calls a runner, but for `expand`. Calls take effect in the order made, even
if a device is still at work on an earlier one.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from ..contract.launch import Progress as Progress
from .draws import Draw, Drawn

BLOCK_SIZE = 16

JUST_DRAWN = -1
"""As a chunk's only token: the one drawn from its sequence's last row in the pass before. If none
could be drawn, any token will do."""

MAX_SCORED_ROWS = 256
"""A pass has at most this many rows of logits for prompt logprobs, beside one for each sequence."""

Logits = NDArray[np.float32]


@dataclass(slots=True)
class Chunk:
    """One sequence's part of a forward pass."""

    sequence_id: int
    token_ids: list[int]
    start: int
    """The position of the first token. Every position before it is in the cache."""

    blocks: list[int]
    """Position p lives in slot p % BLOCK_SIZE of blocks[p // BLOCK_SIZE]."""

    logit_count: int
    """How many of the last tokens need their logits."""

    adapter: str = ""
    """The digest of one that has been added, or empty for the base model."""

    media: object = None
    """What `expand` made of the sequence's media, if it has any."""


@dataclass(frozen=True)
class ModelFacts:
    """What planning needs, known before any weight is read."""

    vocab_size: int
    max_positions: int
    weight_bytes: int
    block_bytes: int
    """Of one KV block, over all layers."""

    compute_path: str
    paged: bool = True
    """False if a sequence's state lives outside its blocks, as in a recurrent model. Blocks then
    only count memory, none is shared, and a chunk at position 0 starts the state anew."""

    ragged: bool = True
    """False if chunks of different lengths cannot share a reading of the weights."""

    kv_format: str = ""
    """Set by a BlockMover: all that decides what a block's bytes mean, but for the weights."""

    adapters: bool = False
    """Set by an AdapterHolder that has been told to take adapters."""

    media: bool = False
    """Set by a MediaReader whose model takes images."""


class _Model(Protocol):
    @property
    def facts(self) -> ModelFacts: ...

    def load(
        self, blocks: int, max_batch_tokens: int, max_model_len: int, progress: Progress
    ) -> None:
        """Reads the weights and reserves the cache. Raises StartError."""

    def forget(self, sequence_id: int) -> None:
        """The sequence has ended, or has been preempted."""


class Runner(_Model, Protocol):
    """It gives logits, and the host draws from them."""

    def forward(self, chunks: Sequence[Chunk]) -> Logits:
        """Caches the chunks' keys and values, and returns [sum of logit_count, vocab_size].

        The caller may change the result, which is valid until the next call.
        """


@runtime_checkable
class DeviceRunner(_Model, Protocol):
    """It draws where it computes, and only `collect` waits for the device.

    Each pass gets the three calls once, and the next pass is launched before this one is collected:

        launch(1) draw(1) launch(2) collect(1) draw(2) launch(3) collect(2) draw(3) collect(3)

    So the device always has work, and yet a pass's draws are made up knowing every earlier token.
    Arguments are valid only during the call.
    """

    def launch(self, chunks: Sequence[Chunk]) -> None:
        """Starts a forward pass. A chunk's token may be JUST_DRAWN."""

    def draw(self, draws: Sequence[Draw]) -> None:
        """One for each row of logits of the pass launched last. There may be none."""

    def collect(self) -> Drawn:
        """Waits for the last `draw`, but not for a pass launched since."""


@runtime_checkable
class BlockMover(Protocol):
    """With several ranks, the bytes hold the shares of all."""

    def read_blocks(self, blocks: Sequence[int]) -> bytes:
        """A copy, of `block_bytes` for each, which only `write_blocks` need understand."""

    def write_blocks(self, blocks: Sequence[int], data: bytes) -> None:
        """From one `read_blocks` of as many blocks, by a runner with the same `kv_format`."""


@runtime_checkable
class AdapterHolder(Protocol):
    """The engine keeps at most max_cpu_loras added, and puts at most max_loras in a pass."""

    def add_adapter(self, digest: str, folder: Path) -> None:
        """The digest has been checked. Raises RefusedError, and then nothing has changed."""

    def remove_adapter(self, digest: str) -> None:
        """No later pass names it."""


class Expanded(NamedTuple):
    token_ids: list[int]
    media: object
    """The runner's own, for `Chunk.media`. It lives as long as the stream."""


@runtime_checkable
class MediaReader(Protocol):
    def expand(
        self, token_ids: Sequence[int], media: Sequence[bytes], between: Callable[[], None]
    ) -> Expanded:
        """Decodes the images, and gives each placeholder its true length. Raises RefusedError.

        Another thread calls it, while passes run. It calls `between` after each image, which may
        raise. The sequence's first chunk may start anywhere, within an image too, if the prefix
        cache has what comes before.
        """
