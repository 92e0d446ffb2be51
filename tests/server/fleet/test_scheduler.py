import asyncio
import itertools
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace.core.errors import DeadlineError, InternalError, InvalidRequestError, QueueFullError
from headrace_engines.contract import engine_pb2 as pb
from tests.server.fleet.simulated import Fleet, text


def read(stream):
    return asyncio.run(stream.read())


def test_streams_are_bound_by_priority_and_then_by_arrival():
    fleet = Fleet(max_num_seqs=1)
    streams = [fleet.ask(priority=priority) for priority in (9, 5, 0, -1, 0)]
    for _ in streams:
        worker = fleet.finish(*fleet.running())
    assert worker.link.submitted == [streams[place].id for place in (0, 3, 2, 4, 1)]


def test_tenants_get_equal_tokens_however_much_and_however_long_they_ask():
    fleet = Fleet(max_num_seqs=1)
    sizes = {"greedy": 400, "modest": 100}
    for tenant, size in sizes.items():
        for _ in range(100):
            fleet.ask([1] * size, tenant=tenant)
    served = Counter()
    for _ in range(100):
        (stream,) = fleet.running()
        served[stream.tenant.name] += stream.prompt_tokens
        fleet.finish(stream)
    assert abs(served["greedy"] - served["modest"]) <= 500


def test_a_tenant_earns_no_credit_by_staying_away():
    fleet = Fleet(max_num_seqs=1)
    for _ in range(60):
        fleet.ask(tenant="early")
    for _ in range(40):
        fleet.finish(*fleet.running())
    for _ in range(20):
        fleet.ask(tenant="late")
    turns = Counter()
    for _ in range(20):
        (stream,) = fleet.running()
        turns[stream.tenant.name] += 1
        fleet.finish(stream)
    assert min(turns["early"], turns["late"]) >= 9


def test_tenants_that_come_and_go_do_not_starve_one_that_waits():
    fleet = Fleet(max_num_seqs=1)
    patient = [fleet.ask([1] * 10, tenant="patient") for _ in range(3)]
    for visitor in range(20):
        fleet.ask([1] * 1000, tenant=str(visitor))
        if visitor > 2:
            fleet.finish(*fleet.running())
    assert [stream.ending for stream in patient] == ["length"] * 3


@pytest.mark.parametrize("size", [0, 2])
def test_a_full_queue_refuses_until_a_place_is_freed(size):
    fleet = Fleet(max_num_seqs=1, max_queue_size=size)
    streams = [fleet.ask() for _ in range(size + 1)]
    with pytest.raises(QueueFullError):
        fleet.ask()
    fleet.release(streams[-1])
    assert fleet.ask().ending is None


@pytest.mark.parametrize("newcomer", [{"tenant": "other"}, {"priority": -1}])
def test_one_tenant_cannot_lock_others_out_of_a_full_queue(newcomer):
    fleet = Fleet(max_num_seqs=1, max_queue_size=3)
    streams = [fleet.ask() for _ in range(4)]
    assert fleet.ask(**newcomer).ending is None
    assert [type(stream.ending) for stream in streams] == [type(None)] * 3 + [QueueFullError]


def test_a_deadline_ends_only_a_stream_that_still_waits():
    fleet = Fleet(max_num_seqs=1)
    bound, waiting = fleet.ask(), fleet.ask()
    fleet.expire(bound)
    fleet.expire(waiting)
    assert bound.ending is None
    with pytest.raises(DeadlineError):
        read(waiting)
    assert fleet.load().queued == 0


def test_a_request_that_cannot_meet_its_deadline_is_refused_at_once():
    fleet = Fleet(max_num_seqs=1)
    for _ in range(41):
        fleet.ask()
    for _ in range(20):
        fleet.now += 1
        fleet.finish(*fleet.running())
    with pytest.raises(QueueFullError, match=r"behind 20 others.* deadline of 10 s"):
        fleet.ask(deadline_s=10)
    for hopeful in ({"deadline_s": 30}, {"deadline_s": 5, "priority": -1}):
        assert fleet.ask(**hopeful).ending is None
    assert fleet.ask(deadline_s=5, tenant="other").ending is None


def test_a_worker_gets_two_steps_of_prompt_tokens_and_more_as_it_computes_them():
    fleet = Fleet(max_num_batched_tokens=100)
    for topic in range(5):
        fleet.ask([topic] * 100)
    assert len(fleet.running()) == 2
    fleet.on_step(fleet.workers[0], pb.Step(batch_sequences=1, batch_tokens=100))
    assert len(fleet.running()) == 3


def test_a_long_prompt_waits_for_kv_room_and_is_not_overtaken():
    fleet = Fleet(total_blocks=20)
    first, long, short = fleet.ask(text(1, 10)), fleet.ask(text(2, 15)), fleet.ask()
    assert fleet.running() == [first]
    fleet.finish(first)
    assert fleet.running() == [long, short]


def test_a_draining_worker_finishes_its_streams_and_gets_no_more():
    fleet = Fleet(2)
    kept = fleet.ask()
    drained = kept.worker
    fleet.set_draining(drained, True)
    assert all(fleet.ask().worker is not drained for _ in range(3))
    assert fleet.finish(kept) is drained
    fleet.set_draining(drained, False)
    assert fleet.ask().worker is drained


def test_a_reader_that_is_behind_gets_all_its_tokens_at_once():
    fleet = Fleet()
    stream = fleet.ask()
    fleet.emit(stream, 1)
    fleet.emit(stream, 2, 3, finish_reason=pb.FINISH_REASON_STOP)
    assert read(stream) == ([1, 2, 3], "stop")


@pytest.mark.parametrize(
    ("reason", "error"),
    [(pb.FINISH_REASON_REFUSED, InvalidRequestError), (pb.FINISH_REASON_FAILED, InternalError)],
)
def test_an_engine_error_ends_only_its_own_stream(reason, error):
    fleet = Fleet()
    failing, other = fleet.ask(), fleet.ask()
    fleet.emit(failing, finish_reason=reason, error="why")
    fleet.emit(other, 4)
    with pytest.raises(error):
        read(failing)
    assert read(other) == ([4], None)


def test_the_counts_of_preemptions_and_guesses_outlive_a_worker():
    fleet = Fleet()
    for count in (2, 3):
        load = pb.Load(preemptions=count, guessed_tokens=5 * count, accepted_tokens=2 * count)
        fleet.on_step(fleet.workers[0], pb.Step(load=load))
    fleet.lose(fleet.workers[0])
    fleet.on_step(fleet.start("next"), pb.Step(load=pb.Load(preemptions=1)))
    assert fleet.metrics.preemptions == 4
    assert (fleet.metrics.guessed_tokens, fleet.metrics.accepted_tokens) == (15, 6)


ACTIONS = st.sampled_from(["ask", "ask", "token", "finish", "release", "lose", "start"])


@pytest.mark.parametrize("router", ["kv", "least-loaded", "round-robin"])
@settings(derandomize=True, max_examples=200)
@given(st.lists(st.tuples(ACTIONS, st.integers(0, 11)), min_size=20, max_size=80))
def test_whatever_happens_no_stream_is_lost_and_no_worker_is_overfull(router, actions):
    room = {"max_num_seqs": 2, "total_blocks": 12}
    fleet, streams, lost = Fleet(3, router, **room), [], []
    for action, number in actions:
        running = fleet.running()
        if action == "ask":
            prompt = text(number % 3, number % 8 + 1)
            streams.append(fleet.ask(prompt, priority=number % 2, tenant=str(number % 3)))
        elif action == "token" and running:
            fleet.emit(running[number % len(running)], 5)
        elif action == "finish" and running:
            fleet.finish(running[number % len(running)])
        elif action == "release" and streams:
            fleet.release(streams[number % len(streams)])
        elif action == "lose" and fleet.workers:
            lost.append(fleet.workers[number % len(fleet.workers)])
            fleet.lose(lost[-1])
        elif action == "start" and lost:
            fleet.start(lost.pop().name, **room)
        alive, running = [stream for stream in streams if stream.ending is None], fleet.running()
        assert len(running) == len(set(running)) == len(alive) - fleet.load().queued
        assert set(running) <= set(alive)
        assert all(len(worker.streams) <= 2 for worker in fleet.workers)
        assert running or not (alive and fleet.workers), "the fleet idles beside a queue"

    for worker in lost:
        fleet.start(worker.name, **room)
    while running := fleet.running():
        fleet.finish(running[0])
    assert all(stream.ending is not None for stream in streams)
    assert all(worker.load_tokens == 0 for worker in fleet.workers)


def overloaded(fleet, tenants):
    """For 100 s, ten times what a worker can do at 0.5 s an answer. Clients leave after 5 s, but
    for those of the tenant "patient". Gives the streams answered in the second half."""
    waiting, answered = [], []
    for tick, tenant in zip(range(2000), itertools.cycle(tenants)):
        fleet.now = tick / 20
        waiting += [fleet.ask(tenant=tenant)] * (tenant != "patient")
        while waiting[0].queued_at <= fleet.now - 5:
            fleet.abandon(waiting.pop(0))
        (stream,) = fleet.running()
        fleet.emit(stream, 7)
        if len(stream.token_ids) == 10:
            fleet.finish(stream)
            answered += [stream] * (tick >= 1000)
    return answered


def test_goodput_holds_when_clients_time_out_in_the_queue():
    assert len(overloaded(Fleet(max_num_seqs=1), ["hasty"])) >= 95


def test_one_tenants_hang_ups_leave_the_order_of_another_alone():
    answered = overloaded(Fleet(max_num_seqs=1, max_queue_size=5000), ["hasty", "patient"])
    patient = [each.id for each in answered if each.tenant.name == "patient"]
    assert (len(answered) >= 95, len(patient) >= 45) == (True, True)
    assert patient == list(range(patient[0], patient[-1] + 1, 2))


def test_a_closed_loop_recovers_from_a_stall():
    """Twelve clients wait 1.2 s in order of arrival. Newest first, most would time out at 10 s."""
    fleet, left_at = Fleet(max_num_seqs=1), []
    clients = [fleet.ask() for _ in range(12)]
    for tick in range(1000):
        fleet.now = tick / 10
        if not 5 <= fleet.now < 20:
            fleet.finish(*fleet.running())
        for place, stream in enumerate(clients):
            if stream.ending is None and stream.queued_at <= fleet.now - 10:
                fleet.abandon(stream)
                left_at.append(fleet.now)
            if stream.ending is not None:
                clients[place] = fleet.ask()
    assert 10 < max(left_at) < 70


def test_a_client_that_leaves_with_all_its_requests_does_not_reorder_later_ones():
    fleet = Fleet(max_num_seqs=1)
    busy, *cancelled = [fleet.ask() for _ in range(20)]
    fleet.now = 60
    for stream in cancelled:
        fleet.abandon(stream)
    later = [fleet.ask() for _ in range(3)]
    fleet.finish(busy)
    assert fleet.running() == later[:1]


def test_stopping_long_answers_does_not_reorder_a_short_queue():
    fleet = Fleet(max_num_seqs=10)
    stopped = [fleet.ask() for _ in range(10)]
    fleet.now = 60
    waiting = [fleet.ask() for _ in range(20)]
    for stream in stopped:
        fleet.abandon(stream)
    assert fleet.running() == waiting[:10]
