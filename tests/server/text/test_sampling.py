import json

import pytest

from headrace.core.errors import ContextLengthError, InvalidRequestError, OperatorError
from headrace.core.generation import SamplingOptions
from headrace.text.sampling import SamplingDefaults


@pytest.fixture
def resolve(tmp_path):
    (tmp_path / "config.json").write_text('{"eos_token_id": 7}')

    def resolve(generation_config=None, **options):
        (tmp_path / "generation_config.json").write_text(json.dumps(generation_config or {}))
        return SamplingDefaults(tmp_path, tokenizer_eos_id=9).resolve(
            SamplingOptions(**options), prompt_tokens=10, context_tokens=100, vocab_size=50
        )

    return resolve


def test_the_request_overrules_the_checkpoint(resolve):
    config = {"temperature": 0.6, "top_p": 0.9, "top_k": 20, "min_p": 0.1, "repetition_penalty": 2}
    defaults = resolve(config)
    assert {name: getattr(defaults, name) for name in config} == config
    neutral = {"temperature": 0, "top_p": 1, "top_k": 0, "min_p": 0, "repetition_penalty": 1}
    asked = resolve(config, **neutral)
    assert {name: getattr(asked, name) for name in config} == neutral


def test_a_limit_gives_way_to_the_context_only_if_it_may(resolve):
    assert resolve(max_tokens=500, may_shorten=True).max_tokens == 90
    with pytest.raises(ContextLengthError):
        resolve(max_tokens=500)


def test_a_bias_must_be_for_a_token_that_the_model_has(resolve):
    assert resolve(logit_bias={49: -2}).logit_bias == {49: -2}
    with pytest.raises(InvalidRequestError, match="logit_bias has 50"):
        resolve(logit_bias={50: 1})


def test_do_sample_false_is_greedy_unless_a_temperature_is_asked_for(resolve):
    assert resolve().temperature == 1
    assert resolve({"do_sample": False, "temperature": 0.7}).temperature == 0
    assert resolve({"do_sample": False}, temperature=0.5).temperature == 0.5


def test_no_divisor_or_index_reaches_the_engine_out_of_range(resolve):
    assert resolve(temperature=1e-300).temperature == 0
    assert (resolve(top_p=0).top_p, resolve(top_p=0).temperature) == (1, 0)
    assert resolve(top_k=-1).top_k == resolve(top_k=2**31 - 1).top_k == 0


@pytest.mark.parametrize(("eos", "stops"), [(3, [3, 7, 9]), ([3, 4, -1, 999], [3, 4, 7, 9])])
def test_every_end_of_sequence_stops_unless_ignored(resolve, eos, stops):
    assert resolve({"eos_token_id": eos}).stop_token_ids == stops
    assert resolve({"eos_token_id": eos}, ignore_eos=True, stop_token_ids=(1,)).stop_token_ids == [
        1
    ]


def test_a_default_limit_gives_way_and_one_that_was_asked_for_does_not(resolve):
    assert resolve().max_tokens == 90
    assert resolve({"max_new_tokens": 30}).max_tokens == 30
    assert resolve({"max_new_tokens": 3000}).max_tokens == 90
    assert resolve({"max_new_tokens": 30}, max_tokens=90).max_tokens == 90
    assert resolve(default_max_tokens=16, min_tokens=20).max_tokens == 20
    with pytest.raises(ContextLengthError, match=r"10 tokens and the 91 .* holds 100"):
        resolve(max_tokens=91)


def test_a_seed_is_drawn_if_none_is_given(resolve):
    assert resolve().seed != resolve().seed
    assert [resolve(seed=seed).seed for seed in (0, -1)] == [0, 2**64 - 1]


def test_a_bad_default_stops_the_start(resolve):
    with pytest.raises(OperatorError, match=r"generation_config.json.*repetition_penalty"):
        resolve({"repetition_penalty": 0})
