"""What to do with each row of a pass's logits, as plain data that the host or a device can apply.

A draw is a function of the seed and the position, not of a generator's state. So a stream is the
same in any batch, after preemption, and on another worker.
"""

import struct
from dataclasses import dataclass, field
from hashlib import blake2b

import numpy as np
from numpy.typing import NDArray

from ..contract import engine_pb2 as pb

GREEDY_BELOW = 1e-5
LARGEST_LOGIT = 1e30

TokenIds = NDArray[np.int64]


@dataclass(frozen=True, slots=True)
class Sampler:
    temperature: float = 0
    top_k: int = 0
    top_p: float = 1
    min_p: float = 0
    seed: int = 0


@dataclass(slots=True)
class Edits:
    """Changes to one row, made in this order. No id is twice in one array."""

    scaled: tuple[TokenIds, float] | None = None
    """Positive logits are divided by it and others multiplied, then held to ±LARGEST_LOGIT."""

    added: tuple[TokenIds, NDArray[np.float32]] | None = None
    """Minus infinity bans a token."""

    allowed: NDArray[np.uint8] | None = None
    """Token t is banned unless bit t % 8 of byte t // 8 is set. It may reach past the row."""


@dataclass(slots=True)
class Draw:
    sampler: Sampler = field(default_factory=Sampler)
    position: int = 0
    edits: Edits | None = None
    top_logprobs: int | None = None
    """If set, the token's logprob and rank are wanted, with this many of the likeliest tokens.
    All are of the row as the model gave it."""

    given: int | None = None
    """A token of the prompt: nothing is drawn, and this is the row's token."""


@dataclass(slots=True)
class Drawn:
    tokens: list[int | None]
    """For each row. None where the edited row has no finite best logit."""

    logprobs: dict[int, pb.TokenLogprobs]
    """By row, for those that want them and have a token."""


def uniform(seed: int, position: int) -> float:
    """How far through the kept tokens' weight, in the order of their ids, the drawn token lies.

    In (0, 1), and never so near 0 that a banned token's weight could be drawn.
    """
    digest = blake2b(struct.pack("<QQ", seed, position), digest_size=6).digest()
    return (int.from_bytes(digest) + 0.5) / 2**48
