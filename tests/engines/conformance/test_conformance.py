"""What engine.proto promises, held against a real worker of every engine that is installed."""

import ipaddress
import itertools
import json
import math
import os
import random
import re
import shutil
from collections import Counter

import pytest
import torch

from headrace_engines.contract import CONTRACT_VERSION
from headrace_engines.contract import engine_pb2 as pb
from headrace_engines.contract.adapters import CONFIG_FILE, WEIGHTS_FILE
from headrace_engines.contract.block_hash import block_hashes, root_hash
from tests.engines.conformance.workers import MODEL_SIZES, Worker, engine_setup
from tests.server.running_server import eventually, has_ended
from tests.tiny_adapters import adapter_in, save_tiny_adapter
from tests.tiny_models import greedy_reference, save_tiny_model
from tests.tiny_vision_models import byte_tokenizer

PROMPT = [17, 4, 250, 33, 9]
ENGINES = [
    "embedded",
    pytest.param("vllm", marks=pytest.mark.slow),
    "tensorrtllm stand-in",
    pytest.param("tensorrtllm", marks=pytest.mark.slow),
]
TOKENIZER = byte_tokenizer()
# Special tokens, of which neither is the tokenizer's own end.
STOPS = TOKENIZER.convert_tokens_to_ids(["<image>", "<global-img>"])
_EVERYWHERE = {
    pb.FEATURE_CACHE_EVENTS,
    pb.FEATURE_LOGIT_BIAS,
    pb.FEATURE_GRAMMAR,
    pb.FEATURE_ADAPTER,
    pb.FEATURE_KV_TRANSFER,
}
_LOGPROBS = {pb.FEATURE_LOGPROBS, pb.FEATURE_PROMPT_LOGPROBS}
FEATURES = {
    "embedded": _EVERYWHERE | _LOGPROBS | {pb.FEATURE_RESUME},
    "vllm": _EVERYWHERE | _LOGPROBS,
    "tensorrtllm": _EVERYWHERE,
}
VLLM_OPTIONS = {
    "disable_log_requests": "true",
    "max_model_len": "8K",
    "kv_transfer_config": {"kv_connector_extra_config": {"kv_lease_duration": 12}},
}
_seeds = itertools.count()


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """Its own defaults would change every answer, if an engine applied them."""
    folder = tmp_path_factory.mktemp("llama")
    model = save_tiny_model(folder, **MODEL_SIZES)
    TOKENIZER.save_pretrained(folder)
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


@pytest.fixture(scope="module")
def adapters(model, tmp_path_factory):
    """More than a worker keeps, each with PEFT's model."""
    kinds = [{}, {"r": 8, "target_modules": ["k_proj", "down_proj"]}, {"use_rslora": True}]
    made = []
    for seed, settings in enumerate(kinds):
        folder = tmp_path_factory.mktemp("adapter")
        adapted = save_tiny_adapter(folder, model, seed, **settings)
        made.append((adapter_in(folder), adapted))
    return made


@pytest.fixture(scope="module", params=ENGINES)
def pair(request, tiny, tmp_path_factory):
    """A decode worker, which does all that any other does, and a prefill worker."""
    engine, options, python = engine_setup(request.param, tmp_path_factory.mktemp("python"))
    options = options | {
        "enable_lora": True,
        "max_loras": 2,
        "max_cpu_loras": 2,
        "max_lora_rank": 8,
    }
    options |= VLLM_OPTIONS if engine == "vllm" else {}
    cores = sorted(os.sched_getaffinity(0))
    with (
        Worker(engine, tiny[0], options, python, cores[:1], "decode") as decode,
        Worker(engine, tiny[0], options, python, cores[-1:], "prefill") as prefill,
    ):
        yield decode, prefill


@pytest.fixture
def worker(pair):
    return pair[0]


@pytest.fixture
def prefiller(pair):
    with pair[1].client() as connected:
        yield connected


@pytest.fixture
def client(worker):
    with worker.client() as connected:
        yield connected


def new_prompt(length):
    return random.Random(next(_seeds)).choices(range(301), k=length)


def hashes(tokens, block_size, salt="", adapter=""):
    return block_hashes(root_hash(salt, adapter), tokens, block_size)


@torch.no_grad()
def logits_after(model, tokens):
    return model(torch.tensor([tokens])).logits[0, -1]


def test_it_describes_itself(client):
    told = client.description
    assert (told.contract_version, told.vocab_size) == (CONTRACT_VERSION, 301)
    assert told.max_model_len == 8192
    assert 8192 <= told.total_blocks * told.block_size <= 10240
    assert set(told.features) == FEATURES[told.engine]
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


def test_each_server_is_told_of_the_others_streams(worker, client):
    with worker.client() as other:
        request = other.request(PROMPT, 8000)
        other.send(request)
        other.read_until(lambda: other.tokens(request))
        assert other.steps[-1].load.other_streams == 0
        client.read_until(lambda: client.steps[-1].load.other_streams == 1)
    client.read_until(lambda: client.steps[-1].load.other_streams == 0)


def test_a_new_server_is_told_all_that_is_cached(worker, client):
    size = client.description.block_size
    prompt = new_prompt(2 * size + 1)
    client.generate(prompt, 1)
    client.read_until(lambda: set(hashes(prompt, size)) <= client.cached)
    with worker.client() as late:
        assert late.snapshot == client.cached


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
    assert len(client.newly_cached) == 9


def test_the_blocks_of_an_answer_are_announced(client):
    size = client.description.block_size
    prompt = new_prompt(size - 3)
    answer = client.generate(prompt, 8, cache_salt="tenant")
    client.read_until(lambda: client.newly_cached)
    assert client.newly_cached == set(hashes(prompt + answer, size, "tenant"))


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
        ({"top_logprobs": 21}, "logprobs"),
        (
            {"grammar": pb.Grammar(lark="start: (("), "sampling": {"stop_token_ids": STOPS}},
            "rammar",
        ),
        ({"adapter": pb.Adapter(digest="french", folder="nowhere")}, "adapter"),
        ({"media": [pb.Media(data=b"x")]}, "media"),
        ({"prefill_only": True}, "prefill worker"),
        ({"sampling": pb.Sampling(logit_bias={301: 1})}, "vocabulary"),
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


def assert_scores(told, model, tokens, first, top):
    """`told` are the logprobs of `tokens[first:]`."""
    with torch.no_grad():
        rows = model(torch.tensor([tokens])).logits[0, first - 1 : -1].log_softmax(-1)
    for each, row, token in zip(told, rows, tokens[first:], strict=True):
        assert each.logprob == pytest.approx(float(row[token]), abs=1e-3)
        assert (row > row[token] + 1e-3).sum() < each.rank <= (row > row[token] - 1e-3).sum()
        assert each.top_logprobs == pytest.approx(row.topk(top).values.tolist(), abs=1e-3)
        assert each.top_logprobs == pytest.approx(row[list(each.top_token_ids)].tolist(), abs=1e-3)


def test_logprobs_are_the_models_own_or_refused(client, model):
    changed = {"temperature": 1.5, "seed": 3, "repetition_penalty": 1.3, "logit_bias": {8: 4}}
    requests = [client.request(PROMPT, 6, top_logprobs=top, **changed) for top in (0, 3, 20)]
    if pb.FEATURE_LOGPROBS not in client.description.features:
        assert "logprobs" in client.refusal(requests[0])
        return
    plain = client.request(PROMPT, 6)
    client.run(*requests, plain)
    for request in requests:
        told = [each for delta in client.deltas[request.stream_id] for each in delta.logprobs]
        tokens = PROMPT + client.tokens(request)
        assert_scores(told, model, tokens, len(PROMPT), request.top_logprobs)
    assert not any(delta.logprobs for delta in client.deltas[plain.stream_id])


def test_a_long_cached_prompt_has_all_its_logprobs_or_is_refused(client, model):
    prompt = new_prompt(700)
    client.generate(prompt, 1)
    request = client.request(prompt, 2, prompt_top_logprobs=2)
    if pb.FEATURE_PROMPT_LOGPROBS not in client.description.features:
        assert "prompt logprobs" in client.refusal(request)
        return
    client.run(request)
    first, second = client.deltas[request.stream_id]
    assert_scores(first.prompt_logprobs, model, prompt, 1, 2)
    assert not second.prompt_logprobs


def test_logit_bias_is_added_to_the_logits(client, model):
    text = greedy_reference(model, PROMPT, 10)
    bias, expected = {text[0]: -100, 42: 2.5}, []
    for _ in range(10):
        logits = logits_after(model, PROMPT + expected)
        logits[list(bias)] += torch.tensor(list(bias.values()))
        expected.append(int(logits.argmax()))
    biased, plain = client.request(PROMPT, 10, logit_bias=bias), client.request(PROMPT, 10)
    assert client.run(biased, plain) == [expected, text]


def following(client, lark, **fields):
    fields = {"stop_token_ids": STOPS} | fields
    return client.request(PROMPT, 60, grammar=pb.Grammar(lark=lark), **fields)


def test_a_grammar_leaves_the_likeliest_token_that_it_allows(client, model):
    digits, expected = TOKENIZER.encode("0123456789"), []
    for allowed in [digits] * 5 + [STOPS]:
        expected.append(allowed[logits_after(model, PROMPT + expected)[allowed].argmax()])
    request, plain = following(client, "start: /[0-9]{5}/"), client.request(PROMPT, 6)
    assert client.run(request, plain) == [expected, greedy_reference(model, PROMPT, 6)]
    assert client.finish_reason(request) == pb.FINISH_REASON_STOP


def test_each_stream_follows_its_own_grammar_and_ends_where_that_may(client):
    schema = {"type": "array", "items": {"enum": ["é", 7]}, "minItems": 1, "maxItems": 3}
    compact = json.dumps(schema | {"x-guidance": {"whitespace_flexible": False}})
    patterns = {
        f"start: %json {compact}": r'\[("é"|7)(,("é"|7)){0,2}\]',
        "start: /x[ab]*/": "x[ab]*",
        'start: "go" <row_1_col_1> /[0-9]/': "go<row_1_col_1>[0-9]",
    }
    eager = {"temperature": 1, "logit_bias": {STOPS[1]: 3}}
    requests = [
        following(client, lark, seed=seed, **eager) for lark in patterns for seed in range(4)
    ]
    for request, (*text, last) in zip(requests, client.run(*requests), strict=True):
        assert re.fullmatch(patterns[request.grammar.lark], TOKENIZER.decode(text))
        assert last in STOPS


def test_a_grammar_that_cannot_go_on_is_an_error_and_not_an_end(client):
    """Each letter adds to the ways in which it can be read, until llguidance gives up."""
    ways = " | ".join(f'r{number} "{number}"' for number in range(700))
    rules = "".join(f'\nr{n}: "a" r{n} | "a" r{n} "b" | "a" r{n} "c" | "z"' for n in range(700))
    request = following(
        client, f'start: "go" ({ways}){rules}', logit_bias={TOKENIZER.encode("a")[0]: 100}
    )
    client.run(request)
    assert client.finish_reason(request) in (pb.FINISH_REASON_FAILED, pb.FINISH_REASON_REFUSED)
    assert "grammar" in client.deltas[request.stream_id][-1].error


def test_logprobs_under_a_grammar_are_the_models_own_or_refused(client, model):
    request = following(client, "start: /[0-9]{3}/", top_logprobs=2)
    if client.description.engine != "embedded":
        assert "logprobs" in client.refusal(request)
        return
    (text,) = client.run(request)
    told = [each for delta in client.deltas[request.stream_id] for each in delta.logprobs]
    assert_scores(told, model, PROMPT + text, len(PROMPT), 2)


def test_a_stream_that_is_aborted_while_it_is_prepared_never_runs(client):
    aborted, later = (following(client, f"start: /{letter}+/") for letter in "ab")
    client.send(aborted, aborts=[aborted.stream_id])
    client.run(later)
    client.read_until(lambda: any(step.batch_sequences for step in client.steps))
    assert not client.deltas[aborted.stream_id]
    assert max(step.batch_sequences for step in client.steps) == 1


def test_adapters_share_batches_and_each_gives_pefts_text(client, model, adapters):
    expected = [greedy_reference(each, PROMPT, 40) for _, each in [*adapters, (None, model)]]
    assert len({tuple(text) for text in expected}) == len(expected)
    for _ in range(2):
        requests = [client.request(PROMPT, 40, adapter=adapter) for adapter, _ in adapters]
        assert client.run(*requests, client.request(PROMPT, 40)) == expected
    assert any(len(step.deltas) >= 3 for step in client.steps)


def test_an_adapter_has_blocks_of_its_own(client, adapters):
    size, adapter = client.description.block_size, adapters[0][0]
    prompt = new_prompt(2 * size + 3)
    client.generate(prompt, 1, cache_salt="a")
    cold, warm = (client.request(prompt, 1, adapter=adapter, cache_salt="a") for _ in range(2))
    client.run(cold)
    client.read_until(lambda: set(hashes(prompt, size, "a", adapter.digest)) <= client.cached)
    client.run(warm)
    assert client.cached_tokens(cold) == 0
    assert client.cached_tokens(warm) >= 2 * size


def test_an_adapter_in_use_outlasts_its_files(client, model, adapters, tmp_path):
    expected = greedy_reference(save_tiny_adapter(tmp_path / "gone", model, 50), PROMPT, 60)
    request = client.request(PROMPT, 60, adapter=adapter_in(tmp_path / "gone"))
    client.send(request)
    client.read_until(lambda: client.tokens(request))
    shutil.rmtree(tmp_path / "gone")
    client.run(*(client.request(PROMPT, 2, adapter=adapter) for adapter, _ in adapters))
    client.read_until(lambda: client.finish_reason(request))
    assert client.tokens(request) == expected


@pytest.mark.parametrize(
    ("sizes", "settings", "named"),
    [
        ({}, {"r": 16}, "max_lora_rank"),
        ({}, {"use_dora": True}, "DoRA"),
        ({}, {"target_modules": ["q_proj", "lm_head"]}, "lm_head"),
        ({"intermediate_size": 100}, {}, "does not fit"),
        ({"num_hidden_layers": 3}, {}, "layers.2"),
    ],
)
def test_an_adapter_that_cannot_be_applied_in_full_is_refused(
    client, model, tmp_path, sizes, settings, named
):
    base = save_tiny_model(tmp_path / "base", **MODEL_SIZES | sizes)
    save_tiny_adapter(tmp_path, base, **settings)
    assert named in client.refusal(client.request(PROMPT, 2, adapter=adapter_in(tmp_path)))
    assert client.generate(PROMPT, 4) == greedy_reference(model, PROMPT, 4)


@pytest.mark.parametrize("file", [CONFIG_FILE, WEIGHTS_FILE])
def test_a_changed_or_broken_adapter_is_refused(worker, client, model, tmp_path, file):
    save_tiny_adapter(tmp_path, model, 60)
    before = adapter_in(tmp_path)
    (tmp_path / file).write_text("[broken")
    assert "changed" in client.refusal(client.request(PROMPT, 2, adapter=before))
    error = client.refusal(client.request(PROMPT, 2, adapter=adapter_in(tmp_path)))
    assert "adapter" in error
    assert str(tmp_path) not in error
    assert str(worker.socket.parent) not in error


def handed_over(prefiller, request):
    first = pb.Submit(prefill_only=True)
    first.MergeFrom(request)
    assert prefiller.run(first) == [[]]
    (delta,) = prefiller.deltas[first.stream_id]
    assert delta.finish_reason == pb.FINISH_REASON_PREFILLED
    assert delta.prompt.tokens == len(request.prompt_token_ids)
    request.kv_transfer_parameters = delta.kv_transfer_parameters
    return request


def test_a_prompt_computed_by_a_prefill_worker_gives_the_same_text(
    client, prefiller, model, adapters
):
    ours, theirs = client.description, prefiller.description
    assert (ours.role, theirs.role) == (pb.ROLE_DECODE, pb.ROLE_PREFILL)
    assert ours.kv_format == theirs.kv_format != ""
    adapter, adapted = adapters[0]
    for reference, fields in ((model, {}), (adapted, {"adapter": adapter, "cache_salt": "a"})):
        prompt = new_prompt(700)
        request = handed_over(prefiller, client.request(prompt, 12, **fields))
        assert client.run(request) == [greedy_reference(reference, prompt, 12)]
        usage = client.usage(request)
        assert 700 - ours.block_size <= usage.transferred_tokens <= usage.cached_tokens <= 700


def test_an_answer_of_one_token_can_be_split_too(client, prefiller, model):
    prompt = new_prompt(300)
    text = greedy_reference(model, prompt, 1)
    for request in (client.request(prompt, 1), client.request(prompt, 9, stop_token_ids=text)):
        assert client.run(handed_over(prefiller, request)) == [text]


def test_with_damaged_parameters_the_prompt_is_computed(client, model):
    prompt = new_prompt(300)
    request = client.request(prompt, 4, kv_transfer_parameters=b"damaged" * 9)
    assert client.run(request) == [greedy_reference(model, prompt, 4)]
    assert client.usage(request).transferred_tokens == 0


def test_blocks_that_nobody_fetches_are_let_go_and_their_reuse_does_no_harm(
    client, prefiller, model
):
    prompt = new_prompt(300)
    request = handed_over(prefiller, client.request(prompt, 4))
    prefiller.read_until(lambda: not prefiller.steps[-1].load.used_blocks)
    for _ in range(3):
        handed_over(prefiller, client.request(new_prompt(3300), 1))
    assert client.run(request) == [greedy_reference(model, prompt, 4)]


def test_nothing_listens_beyond_loopback(pair):
    processes = [process for worker in pair for process in worker.processes]
    sockets = [each for process in processes for each in process.net_connections()]
    hosts = {each.laddr.ip.removeprefix("::ffff:") for each in sockets}
    assert [host for host in hosts if not ipaddress.ip_address(host).is_loopback] == []


# These come last, for they end the workers that they all share.
def test_when_the_prefill_worker_has_died_the_prompt_is_computed(pair, client, prefiller, model):
    prompt = new_prompt(300)
    request = handed_over(prefiller, client.request(prompt, 4))
    processes = pair[1].processes
    processes[0].kill()
    assert eventually(lambda: all(map(has_ended, processes)))
    assert client.run(request) == [greedy_reference(model, prompt, 4)]
    assert client.usage(request).transferred_tokens == 0


def test_nothing_outlives_a_killed_server(worker):
    processes, folder = worker.processes, worker.socket.parent
    worker.server.kill()
    assert eventually(lambda: all(map(has_ended, processes)))
    assert not folder.exists()
