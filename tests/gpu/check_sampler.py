"""Draws on the device, by kernels and by their twins, against draws on the host."""

import numpy as np
import pytest
import torch

from headrace_engines.embedded.draws import Draw, Edits, Sampler
from headrace_engines.embedded.gpu import rehearsing, sampler
from headrace_engines.embedded.gpu.device import CudaDevice, HostDevice
from headrace_engines.embedded.sampling import draw_rows

VOCAB = 1003 if rehearsing() else 128256
SEEDS = 1 if rehearsing() else 8
RULES = [
    {},
    {"temperature": 1},
    {"temperature": 0.7, "top_p": 0.9},
    {"temperature": 2, "top_k": 5},
    {"temperature": 2, "top_k": 1},
    {"temperature": 1, "top_k": VOCAB + 1, "min_p": 0.05},
    {"temperature": 1.5, "top_k": 40, "top_p": 0.6, "min_p": 0.01},
    {"temperature": 1, "top_p": 1e-300},
    {"temperature": 1, "min_p": 1},
    {"temperature": 2e-5},
]


@pytest.fixture(params=["kernel", "twin"])
def on_device(request, device, monkeypatch):
    for name in ("choose", "edit", "score"):
        monkeypatch.setattr(sampler, name, getattr(getattr(sampler, name), request.param))
    monkeypatch.setattr(sampler, "_STAGING_BYTES", 256)
    drawing = sampler.DeviceSampler(HostDevice() if rehearsing() else CudaDevice(0), 256)

    def draw(logits, draws):
        drawing.draw(logits.to(device), draws)
        return drawing.collect()

    return draw


def random_logits(rows):
    """In bfloat16, which makes many ties."""
    return (torch.randn(rows, VOCAB, generator=torch.manual_seed(rows)) * 4).bfloat16()


def on_host(logits, draws):
    return draw_rows(logits.float().numpy(), draws)


def test_a_seed_and_a_position_draw_the_hosts_token(on_device):
    draws = [
        Draw(Sampler(**rules, seed=2**64 - 1 - seed), position)
        for seed in range(SEEDS)
        for position, rules in enumerate(RULES * 2)
    ]
    logits = random_logits(len(draws))
    differing = np.not_equal(on_device(logits, draws).tokens, on_host(logits, draws).tokens)
    # In a real vocabulary, some tokens weigh less than the rounding of the sums around them.
    assert differing.sum() <= len(draws) // 80


def test_a_row_with_no_finite_best_has_no_token_and_spoils_no_other(on_device):
    logits = random_logits(4)
    logits[0, 7], logits[1, -1], logits[2] = torch.nan, torch.inf, -torch.inf
    for rules in ({}, {"temperature": 1, "top_p": 0.5}):
        draws = [Draw(Sampler(**rules), top_logprobs=1)] * 4
        drawn = on_device(logits, draws)
        assert drawn.tokens == [None, None, None, on_host(logits, draws).tokens[3]]
        assert list(drawn.logprobs) == [3]


def test_penalties_bias_and_masks_apply_in_the_hosts_order(on_device):
    logits = random_logits(7)
    best = logits.float().argsort(descending=True).numpy().copy()
    only_last = np.packbits(np.arange(VOCAB + 29) >= VOCAB - 1, bitorder="little")
    some = np.random.default_rng(0).integers(0, 256, len(only_last), np.uint8)
    edits = [
        Edits(scaled=(best[0, : VOCAB // 2], 1e300)),
        None,
        Edits(added=(best[2, :3], np.full(3, -np.inf, np.float32))),
        Edits(allowed=only_last),
        Edits((best[4, :50], 3), (best[4, 40:60], np.full(20, 4, np.float32)), some),
        Edits(scaled=(best[5, 9:10], 1e-300)),
        Edits(allowed=np.zeros_like(some)),
    ]
    for temperature in (0, 1):
        draws = [Draw(Sampler(temperature), 3, each) for each in edits]
        tokens = on_device(logits, draws).tokens
        assert tokens == on_host(logits, draws).tokens
        assert (tokens[3], tokens[5], tokens[6]) == (VOCAB - 1, best[5, 9], None)


def test_logprobs_are_of_the_unedited_row_and_break_ties_by_id(on_device):
    logits = random_logits(4)
    logits[0, [900, 5, 400]] = 30
    ban = Edits(added=(np.array([5]), np.array([-np.inf], np.float32)))
    draws = [
        Draw(edits=ban, top_logprobs=5),
        Draw(),
        Draw(top_logprobs=2, given=VOCAB - 1),
        Draw(Sampler(3), top_logprobs=0),
    ]
    drawn, expected = on_device(logits, draws), on_host(logits, draws)
    assert drawn.tokens == expected.tokens
    assert drawn.logprobs.keys() == expected.logprobs.keys()
    assert drawn.logprobs[0].top_token_ids[:3] == [5, 400, 900]
    for row, wanted in expected.logprobs.items():
        got = drawn.logprobs[row]
        assert (got.rank, got.top_token_ids) == (wanted.rank, wanted.top_token_ids)
        assert [got.logprob, *got.top_logprobs] == pytest.approx(
            [wanted.logprob, *wanted.top_logprobs], abs=1e-4
        )
