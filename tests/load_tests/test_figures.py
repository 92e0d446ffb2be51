"""Limits, leads and verdicts follow from the raw runs."""

import pytest
from msgspec.structs import replace

from headrace.bench.run import Reply
from load_tests.chat.figures import figures_of
from load_tests.chat.long_figures import long_figures_of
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


def leg(server, *runs, ready_s=1.0, memory_mb=900, width="bf16"):
    by_streams = {1: [*runs]} if runs else {}
    return Leg(server, "m", width, SMOLLM2_135M, [], 10**8, ready_s, memory_mb * 10**6, by_streams)


def figure(name, *legs, width="bf16"):
    [found] = (each for each in figures_of(MACHINE, legs, width) if each.name.startswith(name))
    return found


def verdicts(figure):
    return {goal.words: goal.met for goal in figure.goals}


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
    with_int16 = Roofline(replace(MACHINE, int16_ops_s=300e9), SMOLLM2_135M, "bf16")
    assert with_int16.pass_s(32, 1, 1) == pytest.approx(fp32_s / 1.5, rel=1e-3)
    int8 = Roofline(MACHINE, SMOLLM2_135M, "int8")
    assert int8.pass_s(32, 1, 1) == pytest.approx(fp32_s / 2, rel=1e-3)


def test_only_requests_that_arrive_together_queue_for_their_first_token():
    alone_s = BF16.pass_s(1, 100, 130)
    assert BF16.first_token_s(1, 4, 100, 130) == pytest.approx(alone_s)
    assert BF16.first_token_s(3, 4, 100, 130) == pytest.approx((1 + 2 + 3 + 1) / 4 * alone_s)


@pytest.mark.parametrize(("ours", "met"), [(85, True), (83, False)])
def test_speed_is_judged_by_its_median_against_the_faster_peers(ours, met):
    peers = leg("vllm", run(40)), leg("llama-server", run(50), run(70))
    speed = figure("output", leg("headrace", run(10), run(ours), run(200)), *peers)
    assert speed.lead == pytest.approx(ours / 60)
    assert speed.lead_range == pytest.approx((10 / 70, 200 / 50))
    assert verdicts(speed)["1.4x"] is met


@pytest.mark.parametrize(("share", "met"), [(0.81, True), (0.79, False)])
def test_bf16_is_judged_against_the_limit_too(share, met):
    ours = leg("headrace", run(share * BF16.output_tokens_s(1, 100, 130, 128)))
    assert verdicts(figure("output", ours)) == {"1.4x": None, "80%": met}


def test_int8_is_judged_against_the_bf16_peers_and_against_q8_0():
    bf16 = leg("headrace", run(500)), leg("vllm", run(40)), leg("llama-server", run(30))
    int8 = leg("headrace", run(104), width="int8"), leg("llama-server", run(110), width="int8")
    speed = figure("output", *bf16, *int8, width="int8")
    assert verdicts(speed) == {"2.5x bf16 peers": True, "1x": False}
    assert speed.goals[0].reached == pytest.approx(2.6)


def test_headrace_over_vllm_is_nobodys_rival():
    legs = leg("headrace", run(90)), leg("headrace-vllm", run(100)), leg("vllm", run(60))
    assert figure("output", *legs).lead == pytest.approx(90 / 60)


def test_a_long_contexts_limit_counts_attention_and_the_width_of_the_cache():
    attention_ops = 4 * 30 * 576 * 4000 * 4001 / 2
    assert BF16.pass_s(1, 4000, 4000) == pytest.approx(
        (4000 * 2 * 106.17e6 + attention_ops) / 200e9, rel=1e-3
    )
    narrow = Roofline(MACHINE, SMOLLM2_135M, "int4", "int8")
    assert narrow.decoded_tokens_s(1, 4000, 2) == pytest.approx(
        40e9 / (81.40e6 + 4000 * 11_520), rel=1e-3
    )


def test_a_long_context_has_its_first_token_and_its_decode_rate_apart():
    def long_leg(server, first_token_s, decoding_s, **widths):
        reading = Run(99, [Reply(0, 99, first_token_s, 4000, 0, 8)])
        decoding = Run(99, [Reply(5, 7 + decoding_s, 7, 4000, 3990, 65)] * 2)
        return replace(leg(server), long_prompts=[reading], long_contexts={2: [decoding]}, **widths)

    ours = long_leg("headrace", 10, 1, kv_width="int8")
    others = long_leg("headrace", 1, 0.1), long_leg("vllm", 30, 4)
    faster_but_narrow = long_leg("llama-server", 2, 0.2, width="int8")
    first_token, decoding = long_figures_of(MACHINE, [ours, *others, faster_but_narrow], ours)
    assert (first_token.lead, decoding.value("headrace"), decoding.lead) == (3, 128, 4)


def test_a_shorter_time_is_a_lead_and_a_larger_share():
    legs = leg("headrace", run(50, (0.1, 0.1, 1.0))), leg("vllm", run(50, (0.2, 0.2, 0.2)))
    mean = figure("first token, 1 stream", *legs)
    assert (mean.lead, verdicts(mean)) == (pytest.approx(0.5), {"1x": False})
    assert mean.share_of_limit("vllm") == pytest.approx(BF16.pass_s(1, 100, 130) / 0.2)


def test_start_up_is_judged_against_vllm_alone():
    legs = leg("headrace", ready_s=5), leg("llama-server", ready_s=1), leg("vllm", ready_s=21)
    assert verdicts(figure("ready", *legs[:2])) == {}
    assert verdicts(figure("ready", *legs)) == {"4x vLLM": True}
    assert verdicts(figure("ready", *legs, leg("vllm-fp32", ready_s=19))) == {"4x vLLM": False}


@pytest.mark.parametrize(("memory_mb", "met"), [(1060, True), (1080, False)])
def test_memory_is_judged_against_weights_and_cache(memory_mb, met):
    memory = figure("peak memory", leg("headrace", memory_mb=memory_mb))
    assert verdicts(memory) == {"at most 1,069": met}


def test_no_goal_is_called_met_without_headrace():
    table = render(Results(MACHINE, [leg("vllm", run(40))]))
    assert "not measured" in table
    assert ": met" not in table


def test_runs_that_shared_the_cores_are_counted():
    busy = replace(run(40), foreign_cpu_s=2)
    assert "1 at once (1 of 2 runs)" in render(Results(MACHINE, [leg("vllm", busy, run(40))]))
    assert "Other work" not in render(Results(MACHINE, [leg("vllm", run(40))]))


def test_a_later_file_replaces_its_legs_and_the_best_limits_are_kept(tmp_path):
    old, new, foreign = (tmp_path / name for name in ("old", "new", "foreign"))
    Results(MACHINE, [leg("headrace", run(50)), leg("vllm", run(40))]).save(old)
    Results(replace(MACHINE, read_bytes_s=1e9), [leg("headrace", run(80))]).save(new)
    Results(replace(MACHINE, cores=64)).save(foreign)
    joined = load_results([old, new])
    assert joined.machine == MACHINE
    assert joined.short_legs == [leg("headrace", run(80)), leg("vllm", run(40))]
    assert "| 2.00x | 1.4x: met<br>80%: **missed** |" in render(joined)
    with pytest.raises(BenchmarkError, match="different machines"):
        load_results([old, foreign])
