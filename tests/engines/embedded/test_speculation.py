"""Guesses change how soon an answer comes, and never the answer."""

import itertools
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headrace_engines.contract import engine_pb2 as pb
from headrace_engines.contract.launch import StartError
from headrace_engines.embedded.draws import Sampler
from headrace_engines.embedded.native.runner import NativeRunner
from headrace_engines.embedded.sequence import Sequence
from headrace_engines.embedded.speculation.guesser import Asked
from headrace_engines.embedded.speculation.lookup import PromptLookup
from headrace_engines.embedded.speculation.pace import Pace
from tests.engines.driver import Driver, submit
from tests.tiny_models import save_tiny_model

PROMPTS = [list(range(10, 50)), [7, 8, 9] * 9, [3]]
LOOKUP = {"method": "ngram"}
SAMPLING = [
    {},
    {"temperature": 0.3, "seed": 7, "top_k": 3},
    {"frequency_penalty": 0.002, "repetition_penalty": 1.01, "top_logprobs": 2},
]
# A random model does not repeat itself, unless it has only a few tokens to choose from.
FEW = {"logit_bias": {5: 100, 6: 100}}


class Clock:
    """A simulated machine, on which a pass costs the reading of its weights or its rows."""

    def __init__(self, monkeypatch):
        self.now_s, self.draft_passes = 0.0, 0
        forward = NativeRunner.forward

        def timed(runner, chunks):
            is_draft = "int8" in runner.facts.compute_path
            self.draft_passes += is_draft
            rows = sum(len(chunk.token_ids) for chunk in chunks)
            self.now_s += max(0.010, 0.001 * rows) * (0.2 if is_draft else 1)
            return forward(runner, chunks)

        monkeypatch.setattr(NativeRunner, "forward", timed)
        monkeypatch.setattr("time.perf_counter", lambda: self.now_s)

    def taken_s(self, driver, prompts, count, **sampling):
        began = self.now_s
        driver.generate(prompts, count, **sampling)
        return self.now_s - began


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    return Clock(monkeypatch)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    save_tiny_model(folder, max_position_embeddings=4096)
    return folder


@pytest.fixture(scope="module")
def stranger(folder, tmp_path_factory):
    """A draft that knows nothing of the model."""
    from safetensors.numpy import load_file, save_file

    weights = shutil.copytree(folder, tmp_path_factory.mktemp("other") / "m") / "model.safetensors"
    save_file({name: each[::-1].copy() for name, each in load_file(weights).items()}, weights)
    return weights.parent


@pytest.fixture(params=["lookup", "draft"])
def config(request, folder):
    """Quantised, the model is a good draft for itself."""
    return LOOKUP if request.param == "lookup" else {"model": str(folder)}


@pytest.fixture
def guessable(config):
    """Sampling under which that guesser is often right, and often wrong."""
    return FEW if config is LOOKUP else {}


def guessing(folder, config, **options):
    return Driver(folder, speculative_config=config, num_threads=1, **options)


def answers(driver, *submits):
    driver.run(*submits)
    merged = [pb.StreamDelta() for _ in submits]
    for whole, each in zip(merged, submits, strict=True):
        for delta in driver.deltas[each.stream_id]:
            whole.MergeFrom(delta)
        whole.ClearField("prompt")
    return merged


def test_4_bit_weights_serve_as_a_model_and_as_its_draft(folder):
    driver = guessing(folder, {"model": str(folder), "quantization": "int4"}, quantization="int4")
    plain = Driver(folder, num_threads=1, quantization="int4")
    assert driver.generate(PROMPTS, 40) == plain.generate(PROMPTS, 40)


@pytest.mark.parametrize("sampling", SAMPLING)
def test_tokens_logprobs_and_endings_are_those_of_plain_decoding(
    folder, config, guessable, sampling
):
    submits = [submit(i, each, 90 + i, **sampling, **guessable) for i, each in enumerate(PROMPTS)]
    driver = guessing(folder, config)
    assert answers(driver, *submits) == answers(Driver(folder, num_threads=1), *submits)
    load = driver.steps[-1].load
    assert load.guessed_tokens > load.accepted_tokens > 20
    assert load.used_blocks == 0


def test_a_grammar_follows_each_accepted_token(tiny_checkpoint):
    asked = submit(0, PROMPTS[0], 200, grammar=pb.Grammar(lark="start: /(7,|8;){25}/"))
    driver = guessing(tiny_checkpoint, LOOKUP, max_model_len=256)
    assert answers(driver, asked) == answers(Driver(tiny_checkpoint, max_model_len=256), asked)
    assert driver.steps[-1].load.accepted_tokens > 10


def test_a_stream_ends_in_the_middle_of_its_guesses(folder, config, guessable):
    plain, driver = Driver(folder, num_threads=1), guessing(folder, config)
    [free] = driver.generate(PROMPTS[:1], 60, **guessable)
    for least, count in itertools.product((0, 31, 32), (1, 2, 33, 60)):
        ends = {"stop_token_ids": [free[40]], "min_tokens": min(least, count)}
        asked = submit(0, PROMPTS[0], count, **ends, **guessable)
        assert answers(driver, asked) == answers(plain, asked)


def test_guesses_survive_preemption_and_leave_a_sound_prefix_cache(folder, config, guessable):
    small = {"kv_cache_memory_bytes": 1 << 17, "max_num_batched_tokens": 24}
    plain, driver = Driver(folder, num_threads=1), guessing(folder, config, **small)
    room = driver.engine.describe().max_model_len - len(PROMPTS[0]) - 20
    first = driver.generate(PROMPTS, room, **guessable)
    assert first == plain.generate(PROMPTS, room, **guessable)
    assert driver.steps[-1].load.preemptions
    assert driver.steps[-1].load.accepted_tokens > 20
    for prompt, answer in zip(PROMPTS, first, strict=True):
        driver.generate([prompt], room, **guessable)
        longer = [[*prompt, *answer, 5]]
        assert driver.generate(longer, 15) == plain.generate(longer, 15)
        assert driver.deltas[0][0].prompt.cached_tokens > room - 16


@pytest.mark.slow
def test_ranks_check_guesses_together(folder):
    driver = guessing(folder, {"model": str(folder)}, tensor_parallel_size=2)
    try:
        assert driver.generate(PROMPTS, 20) == Driver(folder, num_threads=1).generate(PROMPTS, 20)
        assert driver.steps[-1].load.accepted_tokens
    finally:
        driver.engine._device._runner.close()


def test_good_guesses_save_passes(folder, config, clock):
    quoting = {"logit_bias": {5: 100}} if config is LOOKUP else {}
    plain_s = clock.taken_s(Driver(folder, num_threads=1), PROMPTS[:1], 300, **quoting)
    assert clock.taken_s(guessing(folder, config), PROMPTS[:1], 300, **quoting) < 0.6 * plain_s


def test_bad_guesses_are_given_up(folder, stranger, clock):
    varied = {"temperature": 1.0, "seed": 3, "frequency_penalty": 2}
    plain_s = clock.taken_s(Driver(folder, num_threads=1), PROMPTS[:1], 1500, **varied)
    for config in (LOOKUP, {"model": str(stranger)}):
        assert clock.taken_s(guessing(folder, config), PROMPTS[:1], 1500, **varied) < 1.03 * plain_s
    assert clock.draft_passes


def test_a_draft_reads_a_long_prompt_over_many_steps(folder, clock):
    driver = guessing(folder, {"model": str(folder)}, max_num_batched_tokens=64)
    driver.step([submit(0, list(range(300)) * 3, 60)])
    while len(driver.tokens(0)) < 2:  # One step of decoding has then been timed.
        driver.step()
    for passes in range(1, 11):
        driver.step()
        assert (clock.draft_passes, len(driver.tokens(0))) == (passes, passes + 2)
    driver.finish()
    assert driver.steps[-1].load.accepted_tokens


def test_a_batch_that_is_bound_by_arithmetic_has_no_guesses(folder, config):
    driver = guessing(folder, config)
    driver.generate([[n, 8, 9] * 2 for n in range(32)], 40)
    assert driver.steps[-1].load.guessed_tokens == 0


def test_the_general_path_guesses_only_for_a_lone_stream(tmp_path, monkeypatch):
    monkeypatch.setattr(Pace, "saving_s", lambda _, chance: chance)
    save_tiny_model(tmp_path, hidden_act="gelu")
    plain, driver = Driver(tmp_path, num_threads=1), guessing(tmp_path, LOOKUP)
    for prompts in (PROMPTS, PROMPTS[:1]):
        assert driver.generate(prompts, 30, **FEW) == plain.generate(prompts, 30, **FEW)
        assert bool(driver.steps[-1].load.guessed_tokens) == (len(prompts) == 1)


@given(st.lists(st.integers(0, 3), min_size=2, max_size=40), st.integers(1, 39))
def test_a_lookup_follows_the_longest_earlier_ending(tokens, seen_first):
    lookup, pace = PromptLookup(1, 64), Pace()
    pace.row.note(16, 1e-9)
    pace.note_decoding(1, 1)
    for known in (tokens[:seen_first], tokens):
        asked = Asked(Sequence(0, known, b""), Sampler(), 9, 1)
        [guess] = lookup.guess([asked], pace, lambda _, count: count)

    def shared(end):
        pairs = zip(reversed(tokens[:end]), reversed(tokens), strict=False)
        return len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))

    longest = max(map(shared, range(len(tokens))))
    allowed = [[tokens[end]] for end in range(len(tokens)) if shared(end) == longest]
    assert guess in (allowed if longest else [[]])


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("ngram", "must be an object"),
        ({}, "needs either"),
        ({"method": "ngram", "model": "m"}, "needs either"),
        ({"method": "eagle"}, "one of ngram, draft_model"),
        ({"method": "ngram", "num_speculative_token": 3}, "did you mean 'num_speculative_tokens'"),
        ({"method": "ngram", "prompt_lookup_min": 4, "prompt_lookup_max": 3}, "at least"),
    ],
)
def test_a_wrong_configuration_is_named(folder, config, cause):
    with pytest.raises(StartError, match=cause):
        guessing(folder, config)


def test_a_draft_with_another_tokenizer_is_refused(folder, tmp_path):
    save_tiny_model(tmp_path, vocab_size=5000)
    with pytest.raises(StartError, match="the draft model has 5000 tokens"):
        guessing(folder, {"model": str(tmp_path)})
