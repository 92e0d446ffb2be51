from dataclasses import replace

import psutil
import pytest

from headrace.fleet.scaling import Bounds, Pressure, Trend, decide
from tests.server.cluster.joining import wait_for_states
from tests.server.running_server import ADMIN_FLAG, ENDLESS, has_ended

BOUNDS = Bounds(least=1, most=3, down_after_s=60)
STEADY = Pressure(2, is_starting=False, longest_wait_s=0, kv_use=0.4, use_with_one_less=0.8)
QUEUED = replace(STEADY, longest_wait_s=5)
FULL = replace(STEADY, kv_use=0.95)
QUIET = replace(STEADY, kv_use=0.1, use_with_one_less=0.2)


def changes(pressures):
    """By the second in which each is made."""
    trend, made = Trend(), {}
    for second, pressure in enumerate(pressures):
        trend, change = decide(trend, pressure, BOUNDS, second)
        made |= {second: change} if change else {}
    return made


@pytest.mark.parametrize("strain", [QUEUED, FULL])
def test_lasting_strain_adds_a_replica_and_a_burst_does_not(strain):
    assert changes([strain] * 4) == {2: "up"}
    assert changes([strain, strain, STEADY] * 50) == {}


def test_a_replica_goes_only_after_unbroken_quiet():
    assert changes([QUIET] * 100) == {60: "down"}
    assert changes(([QUIET] * 59 + [replace(QUIET, longest_wait_s=0.1)]) * 3) == {}


@pytest.mark.parametrize(
    "pressure",
    [
        STEADY,
        replace(QUEUED, replicas=3),
        replace(QUIET, replicas=1),
        replace(QUEUED, is_starting=True),
    ],
)
def test_nothing_changes_between_the_marks_at_a_bound_or_while_one_starts(pressure):
    assert changes([pressure] * 500) == {}


def test_local_replicas_follow_the_load(start_tiny):
    server = start_tiny("--max-replicas=2", "--max-num-seqs=1", "--scale-down-secs=1", ADMIN_FLAG)
    assert list(server.workers()) == ["embedded-0"]
    with server.stream_endlessly():
        second = server.send_unread(**ENDLESS, stream=True)
        wait_for_states(server, "ready", "ready")
        server.wait_for_metric("running_requests", 2)
        workers = server.workers()
        added = psutil.Process(workers["embedded-1"]["pid"])
        second.close()
    wait_for_states(server, "ready")
    server.wait_for_output("draining embedded-1")
    psutil.wait_procs([added], timeout=30)
    assert has_ended(added)
    assert server.metric("streams_moved_total") == 0
