"""A tensor model under more load than it can serve."""

import heapq
import itertools

import pytest

from headrace.batching.policy import BatchPolicy, QueueRule
from headrace.batching.queue import BatchQueue
from headrace.core.errors import QueueFullError
from tests.backends.served_models import floats
from tests.server.batching.test_batching import ROW, gated, next_batches, occupy
from tests.server.batching.test_queue import Request
from tests.server.running_server import eventually
from tests.tensor_models import ECHO, echo_config

MS = 1_000_000
BATCHES_OF_4 = BatchPolicy(4)


def overloaded(policy, every_ms, is_patient=lambda arrived_ms: False):
    """For 20 s, a batch of up to 4 takes 40 ms, and clients give up after 1 s. Gives the times of
    arrival and of answer, for each request that was answered."""
    queue, running, answered, leaving = BatchQueue(policy), [], {}, []
    for now in range(20_000):
        if now % every_ms == 0:
            queue.add(request := Request(arrived_ns=now * MS))
            if not is_patient(now):
                heapq.heappush(leaving, (now + 1000, request))
        while leaving and leaving[0][0] <= now:
            if (request := heapq.heappop(leaving)[1]).arrived_ns // MS not in answered:
                queue.note_hang_up(request, now * MS)
                (running if request in running else queue).remove(request)
        if now % 40 == 0:
            answered |= {each.arrived_ns // MS: now for each in running}
            running = queue.take(now * MS) if queue.size else []
    return answered


def share_of_capacity(answered):
    return sum(at >= 10_000 for at in answered.values()) / 1000


@pytest.mark.parametrize("every_ms", [1, 5, 8], ids=["10x", "2x", "1.25x"])
def test_goodput_holds_though_clients_state_no_deadline(every_ms):
    assert share_of_capacity(overloaded(BATCHES_OF_4, every_ms)) >= 0.95


@pytest.mark.parametrize(
    "rules",
    [{"preserves_order": True}, {"default_rule": QueueRule(5000)}, {"is_stateful": True}],
    ids=str,
)
def test_a_configured_queue_keeps_its_order_whatever_that_costs(rules):
    answered = overloaded(BatchPolicy(4, **rules), 1)
    assert list(answered) == sorted(answered)
    assert share_of_capacity(answered) < 0.1


def test_a_patient_client_is_served_soon_after_the_others_would_have_left():
    answered = overloaded(BATCHES_OF_4, 1, is_patient=lambda arrived_ms: arrived_ms % 101 == 0)
    assert all(answered[at] - at < 1400 for at in range(0, 18_000, 101))
    assert share_of_capacity(answered) >= 0.95


def test_a_closed_loop_recovers_from_a_stall():
    """Thirty clients wait 30 ms in order of arrival. Newest first, most of them would time out."""
    queue, left_at = BatchQueue(BatchPolicy()), []
    for now in range(10_000):
        if queue.size and not 500 <= now < 2000:
            queue.take(now * MS)
        for request in [each for each in queue if each.arrived_ns <= (now - 1000) * MS]:
            queue.note_hang_up(request, now * MS)
            queue.remove(request)
            queue.add(Request(arrived_ns=now * MS))
            left_at.append(now)
        while queue.size < 30:
            queue.add(Request(arrived_ns=now * MS))
    assert 1000 < max(left_at) < 6000


def test_a_client_that_leaves_with_all_its_requests_does_not_reorder_later_ones():
    queue = BatchQueue(BatchPolicy())
    for _ in range(20):
        queue.add(Request())
    for request in list(queue):
        queue.note_hang_up(request, 60_000 * MS)
        queue.remove(request)
    later = [Request(arrived_ns=(61_000 + n) * MS) for n in range(3)]
    for request in later:
        queue.add(request)
    assert queue.take(62_000 * MS) == later[:1]


def test_a_deadline_that_the_backlog_cannot_meet_is_refused_until_the_backlog_has_gone():
    queue = BatchQueue(BatchPolicy(4, levels=2))
    for _ in range(116):
        queue.add(Request(lane=(2, False)))
    for n in range(4):
        queue.take(n * 40 * MS)
    queue.check_deadline(2, 1.1, 160 * MS)
    queue.check_deadline(1, 0, 160 * MS)
    with pytest.raises(QueueFullError, match=r"about 1\.0 s behind 100 others"):
        queue.check_deadline(2, 0.9, 160 * MS)
    for request in list(queue):
        queue.remove(request)
    queue.add(Request(lane=(2, False)))
    queue.check_deadline(2, 0, 10_000 * MS)


@pytest.mark.parametrize("batching", ["", None], ids=["queued", "sent ahead"])
def test_a_request_that_waits_past_its_deadline_fails_and_never_runs(load, gate, batching):
    model, deadline = gated(load, gate, batching), {"x-headrace-deadline-ms": "1"}
    running = model.start(ROW, headers=deadline)
    busy = gate.arrival()
    error = model.start(ROW, request_id="late", headers=deadline).error()
    assert (error.status(), "deadline" in error.message()) == ("StatusCode.UNAVAILABLE", True)
    model.enqueue(ROW, request_id="patient")
    busy.release()
    assert next_batches(gate, 1) == ["patient"]
    assert running.output() == ROW


def test_a_batch_does_not_wait_to_fill_beyond_a_deadline(load):
    batching = "dynamic_batching { max_queue_delay_microseconds: 3600000000 }"
    model = load(echo_config(max_batch_size=4) + batching, {"1/model.py": ECHO})
    assert model(floats([7]), headers={"x-headrace-deadline-ms": "1"}) == 7


def test_the_newest_runs_first_once_clients_have_given_up(load, gate):
    model = gated(load, gate, "", max_batch_size=1)
    busy = occupy(model, gate)
    # Each round's clients wait longer. A stall of the machine can spoil a round, but not all.
    for rounds in itertools.count(1):
        impatient = [model.enqueue(ROW) for _ in range(8 * rounds)]
        for id in "ab":
            model.enqueue(ROW, request_id=id)
        for each in impatient:
            each.call.cancel()
        eventually(lambda: model.pending() == 2)
        busy.release()
        order = next_batches(gate, 1) + (busy := gate.arrival()).request_ids
        if order == ["b", "a"]:
            break
        assert rounds < 10
