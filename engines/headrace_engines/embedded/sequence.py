"""A stream as the step scheduler sees it."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from ..contract.block_hash import block_hash


@dataclass(eq=False, slots=True)
class Sequence:
    id: int
    tokens: list[int]
    """The prompt, and then all that has been generated."""

    root_hash: bytes
    computed: int = 0
    """How many of the tokens have their keys and values in `blocks`."""

    blocks: list[int] = field(default_factory=list)
    cached_tokens: int | None = None
    """What the prefix cache supplied when the sequence first ran."""

    unscored: range = range(0)
    """The positions whose logits are still wanted, for prompt logprobs."""

    _hashes: list[bytes] = field(default_factory=list)

    @property
    def uncomputed(self) -> int:
        return len(self.tokens) - self.computed

    def scored_in(self, tokens: int) -> range:
        """Those of `unscored` that computing this many more tokens would reach."""
        return range(self.unscored.start, min(self.unscored.stop, self.computed + tokens))

    def skippable_blocks(self, block_size: int) -> int:
        """How many a cache may supply: a token is computed if its logits are needed."""
        return (self.unscored.start if self.unscored else len(self.tokens) - 1) // block_size

    def hashes(self, begin: int, end: int, block_size: int) -> Iterator[bytes]:
        """Of blocks [begin, end), which must be full. Each is computed once, when first needed."""
        for index in range(begin, end):
            while (known := len(self._hashes)) <= index:
                parent = self._hashes[-1] if known else self.root_hash
                tokens = self.tokens[known * block_size : (known + 1) * block_size]
                self._hashes.append(block_hash(parent, tokens))
            yield self._hashes[index]
