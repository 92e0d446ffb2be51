"""The loop that launches a pass while another runs, against the loop that does not."""

from hypothesis import given, settings
from hypothesis import strategies as st

from headrace_engines.contract import engine_pb2 as pb
from tests.engines.driver import submit
from tests.engines.embedded.stand_ins import drive

STEM = [token * 7 % 11 % 8 for token in range(60)]
TOKENS = st.integers(0, 7)
SAMPLINGS = st.fixed_dictionaries(
    {},
    optional={
        "temperature": st.just(1.0),
        "seed": st.integers(0, 3),
        "stop_token_ids": st.lists(TOKENS, max_size=2) | st.just(range(8)),
        "min_tokens": st.integers(0, 20),
        "repetition_penalty": st.just(1.5),
        "frequency_penalty": st.just(0.5),
        "logit_bias": st.dictionaries(TOKENS, st.just(1.0), max_size=2),
        "top_logprobs": st.integers(0, 2),
        "prompt_top_logprobs": st.integers(0, 2),
    },
)
# A prompt's length, the answer's, the steps before the next submit, and the step of an abort.
STREAMS = st.tuples(
    st.integers(1, 60), st.integers(1, 40), st.integers(1, 4), st.none() | st.integers(0, 40)
)


def answer(deltas):
    """All that a stream is told, but for what the cache supplied."""
    return [(d.token_ids, d.finish_reason, d.logprobs, d.prompt_logprobs) for d in deltas]


@settings(max_examples=80)
@given(
    st.lists(st.tuples(STREAMS, SAMPLINGS), min_size=1, max_size=7),
    st.integers(4, 9),
    st.sampled_from([3, 16, 256]),
    st.integers(1, 6),
)
def test_streams_get_what_they_get_alone_in_the_plain_loop(streams, blocks, budget, seats):
    crowd = drive(blocks=blocks, on_device=True, max_num_batched_tokens=budget, max_num_seqs=seats)
    alone = drive(blocks=blocks, enable_prefix_caching=False)
    aborts = {}
    for number, ((length, count, steps, abort_at), sampling) in enumerate(streams):
        request = submit(number, STEM[:length], count, **sampling)
        alone.run(request)
        crowd.step([request])
        for _ in range(steps - 1):
            crowd.step()
        if abort_at is not None:
            aborts.setdefault(abort_at, []).append(number)
    for step in range(max(aborts, default=-1) + 1):
        crowd.step(aborts=aborts.get(step, ()))
    crowd.finish()

    for number, ((*_, abort_at), _) in enumerate(streams):
        got, expected = answer(crowd.deltas[number]), answer(alone.deltas[number])
        assert got == (expected if abort_at is None else expected[: len(got)])
    assert crowd.steps[-1].load.used_blocks == 0
    # Whatever was published must be right, generated blocks too.
    for number, ((length, *_), _) in enumerate(streams):
        again = submit(99, (STEM[:length] + alone.tokens(number))[: blocks * 16 - 1], 1)
        assert crowd.run(again) == alone.run(again)


def test_every_token_but_the_last_reaches_the_next_pass_without_the_host():
    driver = drive(on_device=True)
    driver.generate([STEM], 10, frequency_penalty=1)
    assert driver.runner.overlaps == 9
    assert sum(step.batch_tokens for step in driver.steps) == len(STEM) + 9


def test_a_stream_preempted_with_a_token_in_flight_keeps_that_token():
    prompts = [STEM[:30], STEM[1:31], STEM[2:32]]
    tight = drive(blocks=6, on_device=True)
    assert tight.generate(prompts, 50) == drive().generate(prompts, 50)
    assert tight.steps[-1].load.preemptions > 1


def test_nothing_follows_a_stop_token_though_the_next_pass_has_begun():
    [free] = drive().generate([STEM], 20)
    driver = drive(on_device=True)
    assert driver.generate([STEM], 20, stop_token_ids=[free[0]]) == [free[:1]]
    assert driver.deltas[0][-1].finish_reason == pb.FINISH_REASON_STOP
    assert not driver.step().deltas
    assert driver.runner.overlaps == 1
