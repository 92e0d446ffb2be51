import numpy as np
import pytest
import torch
import transformers

from headrace_engines.contract import engine_pb2 as pb
from headrace_engines.embedded.draws import Draw, Edits, Sampler
from headrace_engines.embedded.processors import processors_for
from headrace_engines.embedded.sampling import draw_rows, edit

LOGITS = np.random.default_rng(0).normal(0, 2.5, 700).astype(np.float32)


def sample(logits, samplers, positions):
    return draw_rows(logits, list(map(Draw, samplers, positions))).tokens


def draws(sampler, count, logits=LOGITS):
    return sample(np.tile(logits, (count, 1)), [sampler] * count, range(count))


def transformers_probabilities(sampler):
    scores = torch.from_numpy(LOGITS)[None] / sampler.temperature
    scores = transformers.MinPLogitsWarper(sampler.min_p)(None, scores)
    scores = transformers.TopKLogitsWarper(sampler.top_k or len(LOGITS))(None, scores)
    return transformers.TopPLogitsWarper(sampler.top_p)(None, scores).softmax(-1)[0].numpy()


@pytest.mark.parametrize(
    "sampler",
    [
        Sampler(1.0),
        Sampler(0.5),
        Sampler(1.5, top_k=5),
        Sampler(1.0, top_k=100_000),
        Sampler(1.0, top_p=0.6),
        Sampler(1.0, top_p=1e-9),
        Sampler(1.0, min_p=0.2),
        Sampler(1.3, top_k=30, top_p=0.8, min_p=0.02),
    ],
)
def test_draws_follow_the_distribution_of_transformers(sampler):
    count = 10_000
    expected = transformers_probabilities(sampler) * count
    seen = np.bincount(draws(sampler, count), minlength=len(LOGITS))
    assert not seen[expected == 0].any()
    assert (abs(seen - expected) <= 4.5 * np.sqrt(expected) + 2).all()


def test_a_draw_depends_on_seed_and_position_and_not_on_the_batch():
    mine = Sampler(1.0, seed=2**64 - 1)
    alone = draws(mine, 20)
    others = [Sampler(), Sampler(0.7, top_p=0.5), mine]
    crowded = [sample(np.tile(LOGITS, (3, 1)), others, [5, 5, at])[2] for at in range(20)]
    assert crowded == alone
    assert draws(Sampler(1.0, seed=1), 20) != alone


@pytest.mark.parametrize("temperature", [0, 1e-300, 1e-5, 1, 1e300])
def test_a_banned_token_is_never_drawn(temperature):
    logits = np.full(600, -np.inf, np.float32)
    logits[[7, 590]] = 0, 1
    assert set(draws(Sampler(temperature), 300, logits)) <= {7, 590}


@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_a_row_without_a_finite_best_gives_no_token_and_spoils_no_other(value):
    logits = np.stack([np.full_like(LOGITS, value), LOGITS])
    assert sample(logits, [Sampler(1.0), Sampler()], [0, 0]) == [None, LOGITS.argmax()]


@pytest.mark.parametrize("sampler", [Sampler(), Sampler(1.0), Sampler(1.0, top_k=9, top_p=0.8)])
@pytest.mark.parametrize("share", [0, 0.01, 0.9])
def test_a_mask_draws_as_banning_the_other_tokens_does(sampler, share):
    # It reaches past the row.
    allowed = np.random.default_rng(1).random(len(LOGITS) + 20) < share
    edits = Edits(allowed=np.packbits(allowed, bitorder="little"))
    masked = draw_rows(np.tile(LOGITS, (50, 1)), [Draw(sampler, at, edits) for at in range(50)])
    assert masked.tokens == draws(sampler, 50, np.where(allowed[:-20], LOGITS, -np.inf))


def processed(prompt, generated, **options):
    logits, edits = LOGITS.copy(), Edits()
    for process in processors_for(pb.Sampling(**{"repetition_penalty": 1} | options), len(prompt)):
        process(edits, prompt + generated)
    edit(logits, edits)
    return logits


def test_repetition_penalty_equals_that_of_transformers():
    tokens = torch.tensor([[1, 2, 2, 3, 4, 5, 5]])
    penalty = transformers.RepetitionPenaltyLogitsProcessor(1.3)
    expected = penalty(tokens, torch.from_numpy(LOGITS)[None])[0]
    np.testing.assert_allclose(
        processed([1, 2, 2], [3, 4, 5, 5], repetition_penalty=1.3), expected, 1e-6
    )


@pytest.mark.parametrize("penalty", [5e-324, 1e308])
def test_an_extreme_repetition_penalty_leaves_logits_finite(penalty):
    assert np.isfinite(processed(list(range(50)), [], repetition_penalty=penalty)).all()


def test_presence_and_frequency_count_generated_tokens_only():
    change = processed([1], [2, 3, 3], presence_penalty=0.5, frequency_penalty=0.25) - LOGITS
    np.testing.assert_allclose(change[:5], [0, 0, -0.75, -1, 0], atol=1e-6)


def test_penalties_read_each_token_once_and_equal_those_of_a_resumed_stream():
    class Watched(list):
        reads = 0

        def __iter__(self):
            return iter(self[:])

        def __getitem__(self, places):
            self.reads += len(part := super().__getitem__(places))
            return part

    options = {"repetition_penalty": 1.3, "presence_penalty": 0.5, "frequency_penalty": 0.25}
    processors, tokens = processors_for(pb.Sampling(**options), 2), Watched([1, 2])
    generated = [number * number % 17 for number in range(100)]
    for token in generated:
        tokens.append(token)
        edits = Edits()
        for process in processors:
            process(edits, tokens)
    edit(logits := LOGITS.copy(), edits)
    np.testing.assert_array_equal(logits, processed([1, 2], generated, **options))
    assert tokens.reads <= len(processors) * len(tokens)


def test_stop_tokens_are_banned_until_min_tokens():
    assert processed([1], [2], min_tokens=2, stop_token_ids=[9])[9] == -np.inf
    assert processed([1], [2, 2], min_tokens=2, stop_token_ids=[9])[9] == LOGITS[9]
