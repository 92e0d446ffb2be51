import math

import pytest
import torch

from headrace_engines.contract import engine_pb2 as pb
from headrace_engines.contract.block_hash import block_hash, root_hash
from tests.engines.driver import Driver, submit
from tests.tiny_models import save_tiny_model

PROMPT = list(range(10, 50))
RANDOM = {"temperature": 1.0, "seed": 7, "frequency_penalty": 0.5, "repetition_penalty": 1.2}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    save_tiny_model(folder)
    return folder


@pytest.fixture
def driver(folder):
    return Driver(folder, max_model_len=128)


def test_a_stream_ends_at_its_stop_token_but_not_before_min_tokens(driver):
    [free] = driver.generate([PROMPT], 10)
    assert driver.deltas[0][-1].finish_reason == pb.FINISH_REASON_LENGTH
    stop = free[3]
    assert driver.generate([PROMPT], 10, stop_token_ids=[stop]) == [free[: free.index(stop) + 1]]
    assert driver.deltas[0][-1].finish_reason == pb.FINISH_REASON_STOP
    [held] = driver.generate([PROMPT], 10, stop_token_ids=[stop], min_tokens=8)
    assert len(held) > 8
    assert stop not in held[:8]


def test_a_stream_ends_with_the_context(driver):
    [tokens] = driver.generate([PROMPT], 2**32 - 1)
    assert len(PROMPT + tokens) == 128


def test_a_resumed_stream_is_the_same_stream(driver, folder):
    [whole] = driver.generate([PROMPT], 30, **RANDOM)
    assert Driver(folder).run(submit(0, PROMPT, 30, whole[:11], **RANDOM)) == [whole[11:]]


@pytest.mark.parametrize(
    "options",
    [
        {"dtype": "bfloat16"},
        {"quantization": "int8"},
        {"quantization": "int4"},
        {"kv_cache_dtype": "int8"},
        {"quantization": "int8", "kv_cache_dtype": "int8"},
    ],
)
def test_a_seeded_stream_is_the_same_in_any_batch_at_any_width(folder, options):
    [alone] = Driver(folder, num_threads=1, **options).generate([PROMPT], 60, **RANDOM)
    crowd = Driver(folder, num_threads=3, max_num_batched_tokens=13, **options)
    assert crowd.generate([[5] * 9, PROMPT[:35], [8], PROMPT], 60, **RANDOM)[-1] == alone


def test_an_abort_frees_its_blocks_in_the_next_step(driver):
    assert driver.step([submit(1, PROMPT, 50), submit(2, [1], 50)]).load.used_blocks == 4
    step = driver.step(aborts=[1, 99])
    assert step.load.used_blocks == 1
    assert [delta.stream_id for delta in step.deltas] == [2]


def test_cache_events_name_the_blocks_of_the_contract(driver):
    first = block_hash(root_hash(), PROMPT[:16])
    events = driver.step([submit(1, PROMPT, 1)]).cache_events
    assert [event.stored for event in events] == [first, block_hash(first, PROMPT[16:32])]


def with_fields(**fields):
    changed = submit(1, PROMPT, 5)
    changed.MergeFrom(pb.Submit(**fields))
    return changed


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (submit(1, [], 5), "empty"),
        (submit(1, [301], 5), "301 is outside"),
        (submit(1, [1], 5, generated=[2**32 - 1]), "outside the vocabulary"),
        (submit(1, [1], 5, stop_token_ids=[999], min_tokens=2), "999 is outside"),
        (submit(1, [1] * 128, 5), "128 tokens"),
        (submit(1, [1], 0), "max_tokens"),
        (submit(1, [1], 5, temperature=math.nan), "temperature"),
        (submit(1, [1], 5, temperature=-1), "temperature"),
        (submit(1, [1], 5, top_p=0), "top_p"),
        (submit(1, [1], 5, min_p=2), "min_p"),
        (submit(1, [1], 5, repetition_penalty=0), "repetition_penalty"),
        (submit(1, [1], 5, presence_penalty=math.inf), "presence_penalty"),
        (submit(1, [1], 5, logit_bias={301: 1}), "301 is outside"),
        (submit(1, [1], 5, logit_bias={3: math.nan}), "logit_bias"),
        (with_fields(top_logprobs=21), "at most 20"),
        (with_fields(prompt_top_logprobs=21), "at most 20"),
        (with_fields(prefill_only=True), "KV transfer"),
        (with_fields(media=[pb.Media(data=b"x")]), "media"),
        (with_fields(adapter=pb.Adapter(digest="a")), "adapter"),
        (with_fields(grammar=pb.Grammar(lark="start: /a/")), "grammars"),
    ],
)
def test_a_bad_submit_is_refused_by_name_and_others_go_on(driver, bad, cause):
    refused, good = driver.run(bad, submit(2, PROMPT, 5))
    [delta] = driver.deltas[1]
    assert (refused, len(good), delta.finish_reason) == ([], 5, pb.FINISH_REASON_REFUSED)
    assert cause in delta.error


def test_a_stream_id_used_twice_leaves_nothing_behind(driver):
    driver.step([submit(1, PROMPT, 50)])
    step = driver.step([submit(1, PROMPT, 50)])
    assert "twice" in step.deltas[0].error
    assert step.load.used_blocks == 0


def test_banning_every_token_fails_that_stream_alone(driver):
    banned = submit(1, PROMPT, 5, min_tokens=3, stop_token_ids=range(301))
    assert list(map(len, driver.run(banned, submit(2, PROMPT, 5)))) == [0, 5]
    assert driver.deltas[1][0].finish_reason == pb.FINISH_REASON_FAILED


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_stream_that_turns_nan_does_not_poison_the_blocks_it_leaves(tmp_path, dtype):
    model = save_tiny_model(tmp_path)
    with torch.no_grad():
        model.model.embed_tokens.weight[3] = math.nan
    model.save_pretrained(tmp_path)
    driver = Driver(tmp_path, dtype=dtype, enable_prefix_caching=False)
    clean = driver.generate([[5]], 30)
    assert driver.generate([[3] * 40], 5) == [[]]
    assert len(clean[0]) == 30
    assert driver.generate([[5]], 30) == clean
