"""How far a draft model has read each sequence.

Its KV cache has the same block numbers as the model's own, but it reads only sequences that it is
asked about, and may have guessed wrong. So it keeps its own account.
"""

from ..runner import BLOCK_SIZE, Chunk
from ..sequence import Sequence


class DraftCache:
    def __init__(self, vocab_size: int) -> None:
        self._last_token = vocab_size - 1
        self._read: dict[int, int] = {}
        self._held: dict[int, bytes] = {}
        """By block: the hash of what the draft last wrote there, if that filled it."""

    def unread(self, sequence: Sequence) -> int:
        """At least the last token, whose logits are needed."""
        if (read := self._read.get(sequence.id)) is None:
            hashes = sequence.hashes(0, sequence.skippable_blocks(BLOCK_SIZE), BLOCK_SIZE)
            read = 0
            for block, block_hash in zip(sequence.blocks, hashes, strict=False):
                if self._held.get(block) != block_hash:
                    break
                read += BLOCK_SIZE
            self._read[sequence.id] = read
        return len(sequence.tokens) - read

    def read_on(self, sequence: Sequence, most: int) -> Chunk:
        """Of known tokens. It has logits if it reaches the last."""
        start = len(sequence.tokens) - self.unread(sequence)
        end = self._read[sequence.id] = min(start + most, len(sequence.tokens))
        chunk = self.chunk(sequence, sequence.tokens[start:end], start)
        chunk.logit_count = end == len(sequence.tokens)
        first, last = start // BLOCK_SIZE, end // BLOCK_SIZE
        for index, block_hash in enumerate(sequence.hashes(first, last, BLOCK_SIZE), first):
            self._held[sequence.blocks[index]] = block_hash
        return chunk

    def chunk(self, sequence: Sequence, tokens: list[int], start: int) -> Chunk:
        for block in sequence.blocks[start // BLOCK_SIZE : -(-(start + len(tokens)) // BLOCK_SIZE)]:
            self._held.pop(block, None)
        # Vocabularies of one family may be padded to other sizes.
        known = [min(token, self._last_token) for token in tokens]
        return Chunk(sequence.id, known, start, sequence.blocks, 1)

    def forget(self, sequence_id: int) -> None:
        self._read.pop(sequence_id, None)
