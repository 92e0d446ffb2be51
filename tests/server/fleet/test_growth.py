"""A request costs the same however many others wait."""

import contextlib

from hypothesis import given
from hypothesis import strategies as st

from headrace.core.errors import QueueFullError
from headrace.fleet.queue import FairQueue
from headrace.fleet.stream import TokenStream
from headrace_engines.contract import engine_pb2 as pb
from tests.counting import growth
from tests.server.fleet.simulated import Fleet


def drain(fleet):
    for worker in fleet.workers:
        while worker.streams:
            fleet.finish(next(iter(worker.streams.values())))


def test_a_request_costs_the_same_among_ten_times_the_tenants():
    def prepare(tenants):
        fleet = Fleet(max_num_seqs=1, max_queue_size=tenants)

        def overfill_and_drain():
            for number in range(2 * tenants):
                with contextlib.suppress(QueueFullError):
                    fleet.ask(tenant=str(number), deadline_s=60)
            drain(fleet)

        return overfill_and_drain

    assert growth(prepare, 30) < 1.1


def test_resuming_a_stream_costs_the_same_when_ten_times_as_many_lost_their_worker():
    def prepare(streams):
        fleet = Fleet(max_num_seqs=streams)
        lost = [fleet.ask() for _ in range(streams)]

        def resume_one_by_one():
            fleet.lose(*fleet.workers)
            fleet.start("small", max_num_seqs=1)
            drain(fleet)
            assert {stream.ending for stream in lost} == {"length"}

        return resume_one_by_one

    assert growth(prepare, 30) < 1.1


@given(st.lists(st.tuples(st.sampled_from("aaadps"), st.sampled_from("xyz"), st.integers(0, 2))))
def test_the_queue_decides_as_a_look_at_every_stream_would(actions):
    queue, waiting = FairQueue(), []
    for number, (action, name, priority) in enumerate(actions, 1):
        if action == "a" or not waiting:
            submit = pb.Submit(stream_id=number, priority=priority)
            waiting.append(TokenStream(submit, {}, queue.join(name), 0, 0))
            queue.add(waiting[-1])
        elif action == "d":
            queue.discard(waiting.pop(number % len(waiting)))
        elif action == "s":
            waiting[number % len(waiting)].tenant.served_tokens += number
        else:
            due = min(waiting, key=lambda each: (each.rank[0], each.tenant.served_tokens, each.id))
            assert queue.pop() is due
            waiting.remove(due)

        lines = {own: [s.rank[0] for s in waiting if s.tenant.name == own] for own in "xyz"}
        turns = sum(each <= priority for each in lines[name]) + 1
        equal = sum(min(line.count(priority), turns) for line in lines.values())
        assert queue.ahead_of(name, priority) == equal + sum(s.rank[0] < priority for s in waiting)
        if loser := queue.displaced_by("another", -1):
            excess = {own: (max(line), len(line)) for own, line in lines.items() if line}
            assert excess[loser.tenant.name] == max(excess.values())
        assert (len(queue), loser is None) == (len(waiting), not waiting)
