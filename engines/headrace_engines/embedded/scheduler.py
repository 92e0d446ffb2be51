"""The step scheduler: which tokens go into the next forward pass. It touches no tensor.

Prefill and decode are one thing here: a sequence whose computed tokens must catch up with its known
tokens. Sequences get the step's budget and the pool's blocks in order of arrival. When blocks run
out, the newest gives up its own and waits again. So the oldest always advances, and since any one
sequence fits in the pool, none starves.

A plan may be made while the pass before it still runs. The token that it will draw then has a
placeholder, which is gone by `complete`, so it is never hashed.
"""

from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

from .blocks import BlockPool
from .runner import MAX_SCORED_ROWS
from .sequence import Sequence


@dataclass(frozen=True)
class Limits:
    block_size: int
    max_num_seqs: int
    max_num_batched_tokens: int
    prefix_caching: bool = True
    max_scored_rows: int = MAX_SCORED_ROWS


class Work(NamedTuple):
    sequence: Sequence
    tokens: int
    """How many to compute, from `sequence.computed` on."""


@dataclass(slots=True)
class Plan:
    work: list[Work] = field(default_factory=list)
    preempted: list[Sequence] = field(default_factory=list)


class Scheduler:
    def __init__(self, pool: BlockPool, limits: Limits) -> None:
        self.pool = pool
        self._limits = limits
        # Both in order of arrival, and all of `running` arrived before any of `waiting`.
        self.running: list[Sequence] = []
        self.waiting: deque[Sequence] = deque()

    def add(self, sequence: Sequence) -> None:
        self.waiting.append(sequence)

    def remove(self, sequence: Sequence) -> None:
        """For a finished sequence and an aborted one alike."""
        if sequence.blocks:
            self.running.remove(sequence)
            self._release(sequence)
        elif sequence in self.waiting:
            self.waiting.remove(sequence)

    def schedule(self) -> Plan:
        plan = Plan()
        turn, budget, rows = 0, self._limits.max_num_batched_tokens, self._limits.max_scored_rows
        while budget:
            if turn == len(self.running) and (plan.preempted or not self._admit()):
                break
            sequence = self.running[turn]
            tokens = min(sequence.uncomputed, budget)
            if sequence.unscored and len(sequence.scored_in(tokens)) > rows:
                tokens = sequence.unscored.start + rows - sequence.computed
            missing = self._blocks_for(sequence.computed + tokens) - len(sequence.blocks)
            if missing > self.pool.available:
                plan.preempted.append(self._preempt_newest())
                continue
            for _ in range(missing):
                sequence.blocks.append(self.pool.allocate())
            if tokens:
                plan.work.append(Work(sequence, tokens))
            if sequence.unscored:
                rows -= len(sequence.scored_in(tokens))
            turn, budget = turn + 1, budget - tokens
        return plan

    def complete(self, plan: Plan) -> None:
        """The plan's pass has been launched, so later ones can share the blocks that it fills."""
        size = self._limits.block_size
        for sequence, tokens in plan.work:
            if not sequence.blocks:  # It has ended since the plan was made.
                continue
            if sequence.unscored:
                sequence.unscored = sequence.unscored[len(sequence.scored_in(tokens)) :]
            begin = sequence.computed // size
            sequence.computed += tokens
            end = sequence.computed // size
            if end > begin and self._limits.prefix_caching:
                for index, block_hash in enumerate(sequence.hashes(begin, end, size), begin):
                    self.pool.publish(sequence.blocks[index], block_hash)

    def spare_tokens(self, planned: int) -> int:
        return self._limits.max_num_batched_tokens - planned

    def reserve(self, sequence: Sequence, ahead: int) -> int:
        """Blocks for up to `ahead` tokens past the last known, at no other sequence's cost."""
        known = len(sequence.tokens)
        missing = self._blocks_for(known + ahead) - len(sequence.blocks)
        for _ in range(min(missing, self.pool.available)):
            sequence.blocks.append(self.pool.allocate())
        return min(ahead, len(sequence.blocks) * self._limits.block_size - known)

    def _admit(self) -> bool:
        if not self.waiting or len(self.running) == self._limits.max_num_seqs:
            return False
        sequence, size = self.waiting[0], self._limits.block_size
        reusable = sequence.skippable_blocks(size) if self._limits.prefix_caching else 0
        cached = self.pool.cached_prefix(sequence.hashes(0, reusable, size))
        # Room for the whole prompt, not just its first chunk: half a prefill is wasted work.
        needed = self._blocks_for(len(sequence.tokens)) - len(cached) + self.pool.count_idle(cached)
        if needed > self.pool.available:
            return False
        self.pool.hold(cached)
        sequence.blocks, sequence.computed = cached, len(cached) * size
        if sequence.cached_tokens is None:
            sequence.cached_tokens = sequence.computed
        self.running.append(self.waiting.popleft())
        return True

    def _preempt_newest(self) -> Sequence:
        sequence = self.running.pop()
        self._release(sequence)
        self.waiting.appendleft(sequence)
        return sequence

    def _release(self, sequence: Sequence) -> None:
        self.pool.release(sequence.blocks)
        sequence.blocks, sequence.computed = [], 0

    def _blocks_for(self, tokens: int) -> int:
        return -(-tokens // self._limits.block_size)
