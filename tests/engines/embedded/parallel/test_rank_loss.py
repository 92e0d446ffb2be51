"""A group of ranks lives and dies as one."""

import psutil
import pytest

from tests.engines.conformance.workers import Worker
from tests.server.running_server import ADMIN_FLAG, eventually, has_ended


@pytest.mark.parametrize("victim", [0, 1])
def test_an_idle_group_ends_with_any_rank(tiny_checkpoint, victim):
    with Worker("embedded", tiny_checkpoint, {"tensor_parallel_size": 2}) as worker:
        ranks = worker.processes
        assert len(ranks) == 2
        # Else the server would end the group itself.
        (server := psutil.Process(worker.server.pid)).suspend()
        try:
            ranks[victim].kill()
            eventually(lambda: all(map(has_ended, ranks)))
        finally:
            server.resume()


def test_a_dead_rank_costs_its_streams_nothing(start_tiny):
    server = start_tiny("--replicas=2", "--tensor-parallel-size=2", ADMIN_FLAG)
    sampling = {"tokens": 300, "seed": 3}
    expected = server.long_answer(**sampling)
    assert server.answer_despite(lambda worker: worker.children()[0].kill(), **sampling) == expected
    assert server.metric("streams_moved_total") == 1
    server.wait_for_output("rank 1 was killed by signal 9, so its group ends")
