"""What engine.proto promises, held against a real worker of every engine that is installed."""

import ipaddress
import itertools
import json
import math
import os
import random
from collections import Counter

import pytest
import torch

from headrace_engines.contract import CONTRACT_VERSION
from headrace_engines.contract import engine_pb2 as pb
from headrace_engines.contract.block_hash import block_hash, root_hash
from tests.engines.conformance.workers import (
    MODEL_SIZES,
    OPTIONS,
    Worker,
    stand_in_python,
    vllm_python,
)
from tests.server.running_server import eventually, has_ended
from tests.tiny_models import greedy_reference, save_tiny_model

PROMPT = [17, 4, 250, 33, 9]
ENGINES = [
    "embedded",
    pytest.param("vllm", marks=pytest.mark.slow),
    "tensorrtllm stand-in",
    pytest.param("tensorrtllm", marks=pytest.mark.slow),
]
_seeds = itertools.count()


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """Its own defaults would change every answer, if an engine applied them."""
    folder = tmp_path_factory.mktemp("llama")
    model = save_tiny_model(folder, **MODEL_SIZES)
    defaults = {"eos_token_id": greedy_reference(model, PROMPT, 3), "repetition_penalty": 1.7}
    (folder / "generation_config.json").write_text(json.dumps(defaults))
    return folder, model


@pytest.fixture(scope="module")
def model(tiny):
    # Threads that wait on each other make a tiny model very slow on a busy machine.
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield tiny[1]
    torch.set_num_threads(threads)


@pytest.fixture(scope="module", params=ENGINES)
def worker(request, tiny, tmp_path_factory):
    options, python = OPTIONS | {"enforce_eager": True}, None
    match request.param:
        case "embedded":
            options = OPTIONS
        case "vllm":
            python = vllm_python()
            options |= {"disable_log_requests": "true", "max_model_len": "8K"}
        case "tensorrtllm stand-in":
            python = stand_in_python(tmp_path_factory.mktemp("stand-in"))
        case "tensorrtllm":
            python = os.environ.get("TEST_TENSORRT_LLM_PYTHON") or pytest.skip(
                "needs a GPU, and TEST_TENSORRT_LLM_PYTHON"
            )
    with Worker(request.param.split()[0], tiny[0], options, python) as running:
        yield running


@pytest.fixture
def client(worker):
    with worker.client() as connected:
        yield connected


def new_prompt(length):
    return random.Random(next(_seeds)).choices(range(301), k=length)


def hashes(tokens, block_size, salt=""):
    blocks = [
        tokens[end - block_size : end] for end in range(block_size, len(tokens) + 1, block_size)
    ]
    return list(itertools.accumulate(blocks, block_hash, initial=root_hash(salt)))[1:]


@torch.no_grad()
def logits_after(model, tokens):
    return model(torch.tensor([tokens])).logits[0, -1]


def test_it_describes_itself(client):
    told = client.description
    assert (told.contract_version, told.vocab_size) == (CONTRACT_VERSION, 301)
    assert told.max_model_len == 8192
    assert 8192 <= told.total_blocks * told.block_size <= 10240
    assert pb.FEATURE_CACHE_EVENTS in told.features
    assert told.max_num_seqs > 1
    assert told.weight_bytes > 0


def test_greedy_text_is_that_of_transformers(client, model):
    prompts = [PROMPT, [7], new_prompt(130), new_prompt(700)]
    requests = [client.request(prompt, 24) for prompt in prompts]
    assert client.run(*requests) == [greedy_reference(model, prompt, 24) for prompt in prompts]
    for request, prompt in zip(requests, prompts, strict=True):
        first, *rest = client.deltas[request.stream_id]
        assert first.prompt.tokens == len(prompt)
        assert not any(delta.HasField("prompt") for delta in rest)
        assert client.finish_reason(request) == pb.FINISH_REASON_LENGTH


def test_streams_share_their_steps(client):
    client.run(*(client.request(new_prompt(5), 60) for _ in range(4)))
    assert any(len({delta.stream_id for delta in step.deltas}) == 4 for step in client.steps)
    client.read_until(lambda: any(step.batch_sequences == 4 for step in client.steps))


def test_a_long_prompt_shows_progress_in_every_step(client):
    client.generate(new_prompt(2000), 1)
    client.read_until(lambda: sum(step.batch_tokens for step in client.steps) >= 2000)
    assert sum(step.batch_tokens > 0 for step in client.steps) >= 2000 // 512


def test_a_stop_token_ends_the_stream_and_is_sent(client, model):
    text = greedy_reference(model, PROMPT, 12)
    stop = text[7]
    request = client.request(PROMPT, 12, stop_token_ids=[stop, min({*range(301)} - {*text})])
    assert client.run(request) == [text[: text.index(stop) + 1]]
    assert client.finish_reason(request) == pb.FINISH_REASON_STOP


@pytest.mark.parametrize("min_tokens", [3, 9, 12])
def test_min_tokens_holds_back_the_stop_token_and_no_other(client, model, min_tokens):
    stop, expected = greedy_reference(model, PROMPT, 8)[-1], []
    while len(expected) < 12 and stop not in expected:
        logits = logits_after(model, PROMPT + expected)
        if len(expected) < min_tokens:
            logits[stop] = -math.inf
        expected.append(int(logits.argmax()))
    assert client.generate(PROMPT, 12, min_tokens=min_tokens, stop_token_ids=[stop]) == expected


def test_an_answer_ends_with_the_context(client):
    request = client.request(new_prompt(8190), 100)
    assert len(client.run(request)[0]) == 2
    assert client.finish_reason(request) == pb.FINISH_REASON_LENGTH


@pytest.mark.parametrize(
    "penalty", [{"presence_penalty": -2}, {"frequency_penalty": -1}, {"repetition_penalty": 0.4}]
)
def test_penalties_follow_their_definitions(client, model, penalty):
    repetition, expected = penalty.get("repetition_penalty", 1), []
    for _ in range(20):
        logits = logits_after(model, PROMPT + expected)
        for token in {*PROMPT, *expected}:
            logits[token] *= 1 / repetition if logits[token] > 0 else repetition
        for token, count in Counter(expected).items():
            logits[token] -= penalty.get("presence_penalty", 0)
            logits[token] -= penalty.get("frequency_penalty", 0) * count
        expected.append(int(logits.argmax()))
    assert expected != greedy_reference(model, PROMPT, 20)
    assert client.generate(PROMPT, 20, **penalty) == expected


@pytest.mark.parametrize(
    ("limit", "allows"),
    [
        ({"top_k": 3}, lambda chances, chance: (chances > chance).sum() < 3),
        ({"top_p": 0.3}, lambda chances, chance: chances[chances > chance].sum() < 0.3),
        ({"min_p": 0.4}, lambda chances, chance: chance >= 0.4 * chances.max()),
    ],
    ids=["top_k", "top_p", "min_p"],
)
def test_sampling_keeps_within_its_limit(client, model, limit, allows):
    text = client.generate(PROMPT, 24, temperature=1, seed=5, **limit)
    assert text != greedy_reference(model, PROMPT, 24)
    for position, token in enumerate(text):
        chances = logits_after(model, PROMPT + text[:position]).softmax(0)
        assert allows(chances, chances[token])


def test_temperature_shapes_the_choice(client, model):
    requests = [client.request(PROMPT, 1, temperature=0.4, seed=seed) for seed in range(200)]
    best = (logits_after(model, PROMPT) / 0.4).softmax(0).max(0)
    share = client.run(*requests).count([int(best.indices)]) / len(requests)
    assert share == pytest.approx(float(best.values), abs=0.12)


def test_a_seed_repeats_its_stream(client):
    seeds = [0, 1, (1 << 63) + 12345, (1 << 64) - 1]
    alone = [client.generate(PROMPT, 12, temperature=1, seed=seed) for seed in seeds]
    assert len({tuple(text) for text in alone}) == len(seeds)
    assert client.run(*(client.request(PROMPT, 12, temperature=1, seed=s) for s in seeds)) == alone


def test_an_abort_frees_its_blocks(client):
    request = client.request(new_prompt(300), 7800)
    client.send(request)
    held = math.ceil(300 / client.description.block_size)
    client.read_until(lambda: client.tokens(request) and client.steps[-1].load.used_blocks >= held)
    client.send(aborts=[request.stream_id, 999_999])
    client.read_until(lambda: not client.steps[-1].load.used_blocks)
    assert (client.steps[-1].load.running, client.steps[-1].load.waiting) == (0, 0)
    assert not client.finish_reason(request)


def test_a_hang_up_frees_its_blocks(worker, client):
    with worker.client() as other:
        request = other.request(new_prompt(300), 7800)
        other.send(request)
        other.read_until(lambda: other.tokens(request))
        assert len(client.generate(PROMPT, 2)) == 2
        client.read_until(lambda: client.steps[-1].load.used_blocks)
    client.read_until(lambda: not client.steps[-1].load.used_blocks)
    assert client.steps[-1].load.running == 0
    assert len(client.deltas[request.stream_id]) == 2, "the calls use the same ids"


def test_cached_blocks_are_announced_reused_and_kept_apart_by_salt(client):
    size = client.description.block_size
    prompt = new_prompt(3 * size + 5)
    for salt in ("", "tenant a", "tenant b"):
        cold, warm = (client.request(prompt, 2, cache_salt=salt) for _ in range(2))
        first = client.run(cold)
        expected = set(hashes(prompt, size, salt))
        client.read_until(lambda: expected <= client.cached)  # noqa: B023
        assert client.run(warm) == first
        assert client.cached_tokens(cold) == 0
        assert 3 * size <= client.cached_tokens(warm) < len(prompt)
    assert len(client.cached) == 9


def test_the_blocks_of_an_answer_are_announced(client):
    size = client.description.block_size
    prompt = new_prompt(size - 3)
    answer = client.generate(prompt, 8, cache_salt="tenant")
    client.read_until(lambda: client.cached)
    assert client.cached == set(hashes(prompt + answer, size, "tenant"))


def test_events_stay_true_through_copies_and_evictions(client):
    size, total = client.description.block_size, client.description.total_blocks
    prompt = new_prompt(4 * size)
    # A prompt that is wholly cached has its last block computed again, as a second copy.
    client.run(client.request(prompt, 2), client.request(prompt, 2))
    client.generate(prompt, 2)
    ours = set(hashes(prompt, size))
    client.read_until(lambda: ours <= client.cached)
    for _ in range(5):
        last = new_prompt(total // 4 * size + 1)
        client.generate(last, 1)
    client.read_until(lambda: set(hashes(last, size)) <= client.cached)
    assert not ours & client.cached
    assert len(client.cached) <= total
    again = client.request(prompt, 1)
    client.run(again)
    assert client.cached_tokens(again) == 0


def test_streams_that_outgrow_the_cache_all_finish(client):
    size, total = client.description.block_size, client.description.total_blocks
    prompts = [new_prompt(total // 4 * size - 12) for _ in range(4)]
    together = client.run(*(client.request(prompt, 40) for prompt in prompts))
    assert [len(text) for text in together] == [40] * 4
    assert together[-1] == client.generate(prompts[-1], 40)


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"top_logprobs": 0}, "logprobs"),
        ({"grammar": pb.Grammar(lark="start: /a/")}, "grammar"),
        ({"adapter": pb.Adapter(digest="french")}, "adapter"),
        ({"media": [pb.Media(data=b"x")]}, "media"),
        ({"kv_transfer_parameters": b"x"}, "KV transfer"),
        ({"prompt_token_ids": [301]}, "vocabulary"),
        ({"prompt_token_ids": [1] * 8191}, "no room"),
        ({"sampling": pb.Sampling(stop_token_ids=[1 << 31])}, "vocabulary"),
        ({"sampling": pb.Sampling(temperature=math.nan)}, "temperature"),
        ({"sampling": pb.Sampling(top_p=1.5)}, "top_p"),
    ],
)
def test_a_bad_submit_is_refused_by_name_and_alone(client, fields, named):
    bad, good = client.request([5], 2), client.request(PROMPT, 2)
    bad.MergeFrom(pb.Submit(**fields))
    assert [len(text) for text in client.run(bad, good)] == [0, 2]
    assert client.finish_reason(bad) == pb.FINISH_REASON_REFUSED
    assert named in client.deltas[bad.stream_id][0].error


def test_a_resume_is_exact_or_refused(client, model):
    text = greedy_reference(model, PROMPT, 8)
    request = client.request(PROMPT, 8, generated=text[:3])
    (rest,) = client.run(request)
    if pb.FEATURE_RESUME in client.description.features:
        assert rest == text[3:]
    else:
        assert "generated_token_ids" in client.deltas[request.stream_id][0].error


def test_nothing_listens_beyond_loopback(worker):
    sockets = [each for process in worker.processes for each in process.net_connections()]
    assert [each for each in sockets if not ipaddress.ip_address(each.laddr.ip).is_loopback] == []


# This one comes last, for it ends the worker that they all share.
def test_nothing_outlives_a_killed_server(worker):
    processes, folder = worker.processes, worker.socket.parent
    worker.server.kill()
    assert eventually(lambda: all(map(has_ended, processes)))
    assert not folder.exists()
