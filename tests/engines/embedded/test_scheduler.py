"""The step scheduler against a simulated cache, whose slots hold the prefix that wrote them."""

import itertools
import random
from collections import Counter

import pytest

from headrace_engines.contract.block_hash import root_hash
from headrace_engines.embedded.blocks import BlockPool
from headrace_engines.embedded.scheduler import Limits, Scheduler
from headrace_engines.embedded.sequence import Sequence


class Simulation:
    def __init__(self, blocks, limits):
        self.limits = limits
        self.pool = BlockPool(blocks)
        self.scheduler = Scheduler(self.pool, limits)
        self.final_length = {}  # of live sequences, oldest first
        self.slots = {}
        self.announced = set()
        self.ids = itertools.count()
        self.preemptions = 0

    def add(self, prompt, generate, salt=""):
        sequence = Sequence(next(self.ids), list(prompt), root_hash(salt))
        self.final_length[sequence] = len(prompt) + generate
        self.scheduler.add(sequence)
        return sequence

    def remove(self, sequence):
        del self.final_length[sequence]
        self.scheduler.remove(sequence)

    def step(self):
        plan = self.scheduler.schedule()
        self.preemptions += len(plan.preempted)
        assert 0 < sum(work.tokens for work in plan.work) <= self.limits.max_num_batched_tokens
        assert len(plan.work) <= self.limits.max_num_seqs
        assert plan.work[0].sequence is next(iter(self.final_length)), "the oldest must advance"
        for sequence, tokens in plan.work:
            for position in range(sequence.computed, sequence.computed + tokens):
                self.slots[self.slot(sequence, position)] = self.prefix(sequence, position)
        self.scheduler.complete(plan)
        for sequence, _ in plan.work:
            for position in range(sequence.computed):
                assert self.slots[self.slot(sequence, position)] == self.prefix(sequence, position)
            if not sequence.uncomputed:
                sequence.tokens.append(sum(sequence.tokens) % 3)
                if len(sequence.tokens) == self.final_length[sequence]:
                    self.remove(sequence)
        self.check_blocks()
        return plan

    def drain(self):
        while self.final_length:
            self.step()

    def slot(self, sequence, position):
        index, offset = divmod(position, self.limits.block_size)
        return sequence.blocks[index], offset

    def prefix(self, sequence, position):
        return sequence.root_hash, sequence.tokens[: position + 1]

    def check_blocks(self):
        held = Counter(block for sequence in self.final_length for block in sequence.blocks)
        assert self.pool.used == len(held)
        assert not any(sequence.blocks for sequence in self.scheduler.waiting)
        for block_hash, stored in self.pool.take_changes():
            assert (block_hash in self.announced) != stored
            self.announced ^= {block_hash}
        assert all(self.pool.cached_prefix([block_hash]) for block_hash in self.announced)


def random_run(seed):
    rng = random.Random(seed)
    size, blocks = rng.choice([1, 2, 4, 16]), rng.randint(3, 14)
    limits = Limits(size, rng.randint(1, 8), rng.choice([1, 3, 8, 64]), rng.random() < 0.8)
    simulation = Simulation(blocks, limits)
    room = size * blocks
    stems = [rng.choices(range(3), k=room) for _ in range(3)]
    hits = 0
    for _ in range(120):
        if rng.random() < 0.35 or not simulation.final_length:
            length = rng.randint(1, room - 1)
            prompt = rng.choice(stems)[:length]
            simulation.add(prompt, rng.randint(1, room - length), rng.choice(["", "", "other"]))
        hits += sum(bool(work.sequence.cached_tokens) for work in simulation.step().work)
        if simulation.final_length and rng.random() < 0.15:
            simulation.remove(rng.choice(list(simulation.final_length)))
    for sequence in list(simulation.final_length)[5:]:
        simulation.remove(sequence)
    simulation.drain()
    assert sorted(simulation.pool.allocate() for _ in range(blocks)) == list(range(blocks))
    assert simulation.pool.available == 0
    return hits, simulation.preemptions


@pytest.mark.parametrize("first_seed", range(0, 400, 50))
def test_no_block_is_leaked_freed_twice_or_misread_and_no_sequence_starves(first_seed):
    runs = [random_run(seed) for seed in range(first_seed, first_seed + 50)]
    hits, preemptions = map(sum, zip(*runs, strict=True))
    assert hits > 100, "the runs must exercise the prefix cache"
    assert preemptions > 20, "the runs must exercise preemption"


def test_a_long_prompt_is_chunked_around_running_decodes():
    simulation = Simulation(100, Limits(4, 8, 10))
    simulation.add([1, 2], 20)
    simulation.step()
    simulation.add(range(25), 2)
    steps = [[work.tokens for work in simulation.step().work] for _ in range(4)]
    assert steps == [[1, 9], [1, 9], [1, 7], [1, 1]]


def test_a_large_prompt_is_not_overtaken_by_a_flow_of_small_ones():
    simulation = Simulation(8, Limits(4, 8, 64))
    simulation.add([1], 8)
    large = simulation.add(range(31), 1)
    for _ in range(9):
        simulation.add([2], 8)
        simulation.step()
    assert large not in simulation.final_length


def test_eviction_takes_the_end_of_the_longest_idle_prefix():
    simulation = Simulation(6, Limits(4, 8, 64))
    old, recent = [0] * 12, [1] * 8
    for prompt in (old, recent, [2] * 8):
        simulation.add(prompt, 1)
        simulation.drain()
    cached = [
        len(simulation.pool.cached_prefix(Sequence(0, p, root_hash()).hashes(0, len(p) // 4, 4)))
        for p in (old, recent)
    ]
    assert cached == [2, 2]


@pytest.mark.parametrize(("salt", "cached"), [("a", 8), ("b", 0)])
def test_only_the_same_salt_hits_and_never_on_the_last_token(salt, cached):
    simulation = Simulation(20, Limits(4, 8, 64))
    simulation.add(range(12), 1, "a")
    simulation.drain()
    again = simulation.add(range(12), 1, salt)
    simulation.drain()
    assert again.cached_tokens == cached


def test_scored_prompts_share_a_bound_on_rows_that_holds_up_no_other_sequence():
    simulation = Simulation(100, Limits(4, 8, 64, max_scored_rows=10))
    for first in (1, 2):
        simulation.add([first] * 16, 1).unscored = range(15)
    simulation.add([3] * 20, 9)
    steps = [[(w.sequence.id, w.tokens) for w in simulation.step().work] for _ in range(3)]
    assert steps == [[(0, 10), (2, 20)], [(0, 6), (1, 5), (2, 1)], [(1, 11), (2, 1)]]


def test_releasing_a_block_twice_is_caught():
    pool = BlockPool(2)
    block = pool.allocate()
    pool.release([block])
    with pytest.raises(RuntimeError, match="twice"):
        pool.release([block])
