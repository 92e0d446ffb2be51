import pytest
import torch

from tests.engines.driver import Driver, submit
from tests.tiny_models import save_tiny_model

# More than the rows that one pass may score.
PROMPT = [token * 37 % 301 for token in range(300)]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    return folder, save_tiny_model(folder)


def check(model, tokens, reported, top):
    """`reported` is for the last of the tokens."""
    with torch.no_grad():
        rows = model(torch.tensor([tokens[:-1]])).logits[0, -len(reported) :].log_softmax(-1)
    for row, token, each in zip(rows, tokens[-len(reported) :], reported, strict=True):
        assert each.logprob == pytest.approx(row[token].item(), abs=1e-3)
        assert (row > row[token] + 1e-3).sum() < each.rank <= (row > row[token] - 1e-3).sum()
        assert list(each.top_logprobs) == pytest.approx(row.topk(top).values.tolist(), abs=1e-3)
        assert list(each.top_logprobs) == pytest.approx(
            row[list(each.top_token_ids)].tolist(), abs=1e-3
        )


@pytest.mark.parametrize("top", [0, 5])
def test_logprobs_are_those_of_transformers_before_any_sampling_option(saved, top):
    driver = Driver(saved[0])
    options = {"temperature": 2.0, "repetition_penalty": 2, "logit_bias": {9: 8}}
    [tokens] = driver.generate([PROMPT[:20]], 15, top_logprobs=top, **options)
    reported = [each for delta in driver.deltas[0] for each in delta.logprobs]
    assert len(reported) == 15
    check(saved[1], PROMPT[:20] + tokens, reported, top)


@pytest.mark.parametrize("budget", [7, 1024])
def test_prompt_logprobs_cover_a_cached_prompt_and_come_once(saved, budget):
    driver = Driver(saved[0], max_num_batched_tokens=budget)
    plain = driver.generate([PROMPT], 3)
    assert driver.generate([PROMPT] * 2, 3, prompt_top_logprobs=2) == plain * 2
    for first, *later in (driver.deltas[0], driver.deltas[1]):
        assert len(first.prompt_logprobs) == len(PROMPT) - 1
        assert not any(delta.prompt_logprobs for delta in later)
        check(saved[1], PROMPT, first.prompt_logprobs, 2)


def test_a_prompt_preempted_while_it_is_scored_is_scored_once(saved):
    # Ten blocks, of which the first stream comes to need a third while the second is in its prompt.
    driver = Driver(saved[0], max_num_batched_tokens=8, kv_cache_memory_bytes=10 * 8192)
    driver.run(submit(0, PROMPT[:30], 40), submit(1, PROMPT[100:225], 2, prompt_top_logprobs=1))
    first = next(s for s in driver.steps if any(delta.stream_id == 1 for delta in s.deltas))
    assert first.load.preemptions
    assert len(driver.deltas[1][0].prompt_logprobs) == 124
    check(saved[1], PROMPT[100:225], driver.deltas[1][0].prompt_logprobs, 1)


def test_a_resumed_stream_is_not_scored_again(saved):
    driver = Driver(saved[0])
    driver.generate([PROMPT], 3, generated=[5], prompt_top_logprobs=0)
    assert not driver.deltas[0][0].prompt_logprobs


def test_logit_bias_forces_and_bans_but_does_not_beat_min_tokens(saved):
    driver = Driver(saved[0])
    [[usual]] = driver.generate([[5]], 1)
    assert driver.generate([[5]], 1, logit_bias={usual: -100}) != [[usual]]
    assert driver.generate([[5]], 3, logit_bias={7: 100}, presence_penalty=1) == [[7] * 3]
    [held] = driver.generate([[5]], 9, logit_bias={7: 100}, stop_token_ids=[7, 7], min_tokens=2)
    assert held.index(7) == 2
