"""Limits, leads and verdicts follow from the raw runs."""

import pytest
from msgspec.structs import replace

from headrace.bench.run import Reply
from load_tests.chat.figures import figures_of
from load_tests.chat.report import render
from load_tests.chat.results import (
    BenchmarkError,
    Leg,
    Machine,
    Results,
    Run,
    Shape,
    load_results,
)
from load_tests.chat.roofline import Roofline, kv_token_bytes, weight_bytes

MACHINE = Machine("a CPU", 2, read_bytes_s=40e9, fp32_ops_s=200e9, int8_ops_s=400e9)
SMOLLM2_135M = Shape(49152, 576, 1536, 30, 9, 3, tie_word_embeddings=True)
BF16 = Roofline(MACHINE, SMOLLM2_135M, "bf16")


def run(tokens_s, first_tokens_s=(0.2,)):
    replies = [Reply(0, 1.0, first_s, 130, None, 128) for first_s in first_tokens_s]
    return Run(128 * len(replies) / tokens_s, replies)


def leg(server, *runs, ready_s=1.0, memory_mb=900):
    return Leg(
        server, "m", "bf16", SMOLLM2_135M, [], 10**8, ready_s, memory_mb * 10**6, {1: [*runs]}
    )


def figure(name, *legs):
    [found] = (figure for figure in figures_of(MACHINE, legs) if figure.name.startswith(name))
    return found


def test_sizes_agree_with_the_real_checkpoint():
    parameters, norm_weights = 134_515_008, 61 * 576
    assert weight_bytes(SMOLLM2_135M, "bf16") == 2 * (parameters - norm_weights)
    assert kv_token_bytes(SMOLLM2_135M) == 23_040


def test_one_stream_is_limited_by_reading_weights_and_cache():
    assert BF16.pass_s(1, 1, 201) == pytest.approx((268.96e6 + 200 * 23_040) / 40e9, rel=1e-3)


def test_many_streams_are_limited_by_the_best_arithmetic_for_the_width():
    fp32_s = BF16.pass_s(32, 1, 1)
    assert fp32_s == pytest.approx(32 * 2 * 134.48e6 / 200e9, rel=1e-3)
    with_bf16 = Roofline(replace(MACHINE, bf16_ops_s=500e9), SMOLLM2_135M, "bf16")
    assert with_bf16.pass_s(32, 1, 1) == pytest.approx(fp32_s / 2.5)
    int8 = Roofline(MACHINE, SMOLLM2_135M, "int8")
    assert int8.pass_s(32, 1, 1) == pytest.approx(fp32_s / 2, rel=1e-3)


def test_only_requests_that_arrive_together_queue_for_their_first_token():
    alone_s = BF16.pass_s(1, 100, 130)
    assert BF16.first_token_s(1, 4, 100, 130) == pytest.approx(alone_s)
    assert BF16.first_token_s(3, 4, 100, 130) == pytest.approx((1 + 2 + 3 + 1) / 4 * alone_s)


@pytest.mark.parametrize(("ours", "met"), [(73, True), (71, False)])
def test_speed_is_judged_against_the_best_run_of_the_faster_peer(ours, met):
    peers = leg("vllm", run(40)), leg("llama-server", run(50), run(60))
    speed = figure("output", leg("headrace", run(10), run(ours)), *peers)
    assert speed.lead == pytest.approx(ours / 60)
    assert speed.met is met


def test_headrace_over_vllm_is_judged_against_that_vllm_and_is_nobodys_rival():
    legs = [
        leg("headrace", run(90)),
        leg("headrace-vllm-fp32", run(100)),
        leg("vllm-fp32", run(50)),
        leg("vllm", run(60)),
    ]
    overall, same_engine = figures_of(MACHINE, legs)[:2]
    assert overall.lead == pytest.approx(90 / 60)
    assert (same_engine.lead, same_engine.goal) == (pytest.approx(100 / 50), 1)


def test_a_shorter_time_is_a_lead_and_a_larger_share():
    legs = leg("headrace", run(50, (0.1, 0.1, 1.0))), leg("vllm", run(50, (0.2, 0.2, 0.2)))
    mean = figure("first token, 1 stream, mean", *legs)
    assert (mean.lead, mean.met) == (pytest.approx(0.5), False)
    assert mean.share_of_limit("vllm") == pytest.approx(BF16.pass_s(1, 100, 130) / 0.2)
    assert figure("first token, 1 stream, median", *legs).lead == pytest.approx(2)


def test_start_up_is_judged_against_vllm_alone():
    ours, llama = leg("headrace", ready_s=5), leg("llama-server", ready_s=1)
    assert figure("ready", ours, llama).met is None
    assert figure("ready", ours, llama, leg("vllm", ready_s=21)).met is True
    assert figure("ready", ours, leg("vllm", ready_s=21), leg("vllm-fp32", ready_s=19)).met is False


@pytest.mark.parametrize(("memory_mb", "met"), [(1060, True), (1080, False)])
def test_memory_is_judged_against_weights_and_cache(memory_mb, met):
    assert figure("peak memory", leg("headrace", memory_mb=memory_mb)).met is met


def test_no_goal_is_called_met_without_headrace():
    table = render(Results(MACHINE, [leg("vllm", run(40))]))
    assert "not measured" in table
    assert ": met" not in table


def test_a_load_is_flagged_if_no_run_had_the_cores_to_itself():
    busy = replace(run(40), foreign_cpu_s=2)
    assert "vllm, 1 at once" in render(Results(MACHINE, [leg("vllm", busy)]))
    assert "Other work" not in render(Results(MACHINE, [leg("vllm", busy, run(40))]))


def test_a_later_file_replaces_its_legs_and_the_best_limits_are_kept(tmp_path):
    old, new, foreign = (tmp_path / name for name in ("old", "new", "foreign"))
    Results(MACHINE, [leg("headrace", run(50)), leg("vllm", run(40))]).save(old)
    Results(replace(MACHINE, read_bytes_s=1e9), [leg("headrace", run(80))]).save(new)
    Results(replace(MACHINE, cores=64)).save(foreign)
    joined = load_results([old, new])
    assert joined == Results(MACHINE, [leg("headrace", run(80)), leg("vllm", run(40))])
    assert "| 2.00x | 1.2x: met |" in render(joined)
    with pytest.raises(BenchmarkError, match="different machines"):
        load_results([old, foreign])
