"""The overload run counts only answers that were in time, and says when a goal is missed."""

import pytest

from headrace.bench.run import Reply, Run
from load_tests.overload import Plan, Result, render


def test_goodput_leaves_out_late_answers_and_those_outside_the_measured_time():
    run = Run()
    run.began_at = 100
    early, good, late, after = (100.5, 0.5), (102, 0.5), (102, 1.5), (105.8, 0.5)
    run.replies += [Reply(*each) for each in (early, good, good, late, after)]
    assert Plan(timeout_s=1, measured_s=4, factors=[10]).goodput(run) == 2 / 4


@pytest.mark.parametrize(
    ("goodput", "health_ms", "misses"), [(90, 100, 0), (89, 100, 1), (90, 101, 1), (0, 500, 2)]
)
def test_each_goal_can_be_missed(goodput, health_ms, misses):
    assert (
        render([Result("llm", 10, False, 1000, 100, goodput, health_ms, 50)]).count("missed")
        == misses
    )


def test_a_grpc_client_sends_its_timeout_and_only_an_http_client_hangs_up_at_it():
    plan, given = Plan(timeout_s=2, measured_s=4, factors=[10]), {"a": "b"}
    http, grpc = (plan.endpoint(scheme, 1, given) for scheme in ("http", "grpc"))
    assert (http.timeout_s, http.headers) == (2, given)
    assert grpc.timeout_s > 2
    assert grpc.headers == given | {"grpc-timeout": "2000m"}
