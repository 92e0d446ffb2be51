"""What a source of guesses must offer."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from ..draws import Sampler
from ..sequence import Sequence
from .pace import Pace


class Asked(NamedTuple):
    sequence: Sequence
    """All but its last token have been computed."""

    sampler: Sampler
    tokens_left: int
    most: int
    """Guesses that there is room for in the pass."""


Reserve = Callable[[Sequence, int], int]
"""Finds blocks for so many tokens past a sequence's last, and says for how many it could."""


class Guesser(Protocol):
    def guess(self, asked: list[Asked], pace: Pace, reserve: Reserve) -> list[list[int]]:
        """For each, the tokens that may come next, as far as they pay. They have blocks."""

    def forget(self, sequence_id: int) -> None:
        """The sequence has ended, or has lost its blocks."""
