"""Figures, schedules, the search and the sweep's settings, with no server."""

import itertools
import statistics

import pytest
from google.protobuf import text_format

from headrace.bench.loops import poisson
from headrace.bench.report import Result, best_of
from headrace.bench.run import Failure, Reply, Run
from headrace.bench.search import next_rate
from headrace.bench.summary import Targets, summarise
from headrace.bench.sweep import configured
from headrace.core.protos.model_config_pb2 import ModelConfig


def answer(first_token_s=0.1, total_s=1.1):
    return Reply(0, total_s, first_token_s, prompt_tokens=40, cached_tokens=10, output_tokens=11)


def open_run(wait_s, late_s=0):
    replies = [Reply(at, wait_s(at), late_s=late_s) for at in range(100)]
    return Run(100, replies, is_open=True)


def test_figures_follow_from_the_replies_of_all_rounds():
    refusals = [Failure(0, 1, "HTTP 429", message) for message in ("first", "second")]
    runs = [Run(1, [answer()], refusals), Run(3, [answer(0.3, 3.3)])]
    figures = summarise(runs, Targets(), cost_per_hour=3.6)
    assert (figures.requests_per_s, figures.requests_per_s_by_round) == (0.5, [1, 1 / 3])
    assert (figures.input_tokens_per_s, figures.output_tokens_per_s) == (20, 5.5)
    assert (figures.ttft_ms.mean, figures.itl_ms.max) == pytest.approx((200, 300))
    assert (figures.cached_percent, figures.good_percent) == (25, 50)
    assert figures.cost_per_million_output_tokens == pytest.approx(0.004 / 22 * 1e6)
    assert (figures.failed, figures.errors["HTTP 429"].example) == (2, "first")


@pytest.mark.parametrize("limit", [{"ttft_ms": 200}, {"itl_ms": 200}, {"latency_ms": 2000}])
def test_goodput_counts_only_requests_within_each_target(limit):
    run = Run(2, [answer(), answer(0.3, 3.3)])
    figures = summarise([run], Targets(**limit))
    assert (figures.goodput, figures.meets_targets) == (0.5, False)
    assert summarise([run], Targets(**limit, percent=50)).meets_targets


def test_a_rate_does_not_hold_if_waits_keep_growing_though_every_request_is_good():
    growing = summarise([open_run(lambda at: 1 + at / 10)], Targets())
    assert (growing.meets_targets, growing.holds) == (True, False)
    assert summarise([open_run(lambda at: 5 + at % 3)], Targets()).holds


def test_a_client_that_is_the_limit_says_so():
    def warnings(run):
        return " ".join(summarise([run], Targets()).warnings)

    assert warnings(open_run(lambda _: 1, late_s=0.01)) == ""
    assert "200.0 ms late" in warnings(open_run(lambda _: 1, late_s=0.2))
    assert "95% of a core" in warnings(Run(1, [answer()], client_cpu_s=0.95))


@pytest.mark.parametrize("span_s", [100, float("inf")])
def test_gaps_between_arrivals_are_exponential(span_s):
    arrivals = list(itertools.islice(poisson(50, seed=1, span_s=span_s), 5000))
    gaps = [later - earlier for earlier, later in itertools.pairwise(arrivals)]
    assert (statistics.mean(gaps), statistics.stdev(gaps)) == pytest.approx((0.02, 0.02), rel=0.06)


def test_a_short_run_gets_exactly_its_rate():
    runs = [list(poisson(2, seed, span_s=5)) for seed in range(20)]
    assert {(len(each), max(each) < 5) for each in runs} == {(10, True)}


@pytest.mark.parametrize("start", [3, 90, 2000])
@pytest.mark.parametrize("capacity", [0, 37, 100])
def test_the_search_ends_just_under_the_capacity(start, capacity):
    outcomes, rate = {}, start
    while rate:
        outcomes[rate] = rate <= capacity
        rate = next_rate(outcomes)
    assert capacity / 1.05 <= max(filter(outcomes.get, outcomes), default=0) <= capacity


def test_the_best_result_is_the_fastest_that_meets_the_targets():
    def result(label, requests, latency_s, rate=None):
        figures = summarise([Run(1, [Reply(0, latency_s)] * requests)], Targets(latency_ms=500))
        return Result(0, label, None, rate, {}, figures)

    assert best_of([result("a", 5, 0.1), result("b", 8, 0.4), result("c", 9, 0.6)]).label == "b"
    assert best_of([result("a", 6, 0.4, rate=5), result("b", 5, 0.1, rate=5)]).label == "b"
    assert best_of([result("c", 9, 0.6)]) is None


def test_a_sweep_changes_only_what_it_is_told_to():
    def config(text):
        return text_format.Parse(f'backend: "python" {text}', ModelConfig())

    original = config(
        "max_batch_size: 8 dynamic_batching { preferred_batch_size: 8 preserve_ordering: true }"
        "instance_group { kind: KIND_GPU count: 1 }"
    )
    assert configured(original, {"batch_size": 2, "queue_delay_us": 5, "instances": 3}) == config(
        "max_batch_size: 2 instance_group { kind: KIND_GPU count: 3 }"
        "dynamic_batching { preserve_ordering: true max_queue_delay_microseconds: 5 }"
    )
    assert configured(original, {}) == original
