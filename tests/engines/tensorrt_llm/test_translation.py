"""Options, sampling and cache events, between our terms and the LLM API's."""

import pytest

from headrace_engines.contract import engine_pb2 as pb
from headrace_engines.contract.block_hash import block_hash, root_hash
from headrace_engines.contract.launch import StartError
from headrace_engines.contract.refusal import RefusedError
from headrace_engines.outside.cache_mirror import CacheMirror
from headrace_engines.tensorrt_llm.cache_events import EventTranslator
from headrace_engines.tensorrt_llm.options import llm_arguments, with_role
from headrace_engines.tensorrt_llm.sampling import sampling_arguments
from tests.engines.driver import submit


def arguments(built=False, **options):
    known = [
        "kv_cache_config",
        "max_seq_len",
        "sampler_type",
        "backend",
        "enable_lora",
        "lora_config",
    ]
    return llm_arguments(options, known, ["enable_block_reuse", "host_cache_size"], built)


def test_vllms_names_are_translated():
    made = arguments(
        max_model_len=99,
        enforce_eager="true",
        enable_prefix_caching=False,
        kv_cache_config={"host_cache_size": 5},
    )
    assert (made["max_seq_len"], made["cuda_graph_config"]) == (99, None)
    assert made["kv_cache_config"].items() >= {
        ("enable_block_reuse", False),
        ("host_cache_size", 5),
    }


def test_lora_is_configured_only_when_it_is_enabled():
    assert "lora_config" not in arguments(max_lora_rank=8)
    made = arguments(enable_lora="true", max_lora_rank="8", lora_config={"max_loras": 3})
    assert "enable_lora" not in made
    assert (made["lora_config"]["max_lora_rank"], made["lora_config"]["max_loras"]) == (8, 3)


def test_a_role_brings_a_transceiver_with_a_timeout_and_the_operators_choices_stand():
    given = {"cache_transceiver_config": {"backend": "UCX"}}
    assert with_role(given, "decode") == {
        "cache_transceiver_config": {"backend": "UCX", "kv_transfer_timeout_ms": 30_000}
    }
    assert with_role({}, "both") == {}


def test_a_built_engine_gets_no_option_of_the_pytorch_backend():
    assert arguments(built=True, backend="trt").keys() == {"kv_cache_config"}


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"max_model_len": 1, "max_seq_len": 2}, "max_seq_len is given twice"),
        ({"kv_cache_config": {"block_reuse": True}}, "did you mean 'enable_block_reuse'"),
        ({"kv_cache_config": 3}, "must be a mapping"),
    ],
)
def test_wrong_options_are_named(options, reason):
    with pytest.raises(StartError, match=reason):
        arguments(**options)


@pytest.mark.parametrize(
    ("sampling", "abilities", "named"),
    [
        ({"min_tokens": 2, "stop_token_ids": [1, 2]}, (True, True), "min_tokens"),
        ({"temperature": 1, "top_k": 2000}, (True, True), "top_k"),
        ({"presence_penalty": 1}, (True, False), "presence_penalty"),
        ({"temperature": 1}, (False, True), "sampler_type"),
    ],
)
def test_what_the_engine_would_do_otherwise_is_refused(sampling, abilities, named):
    engine = pb.Description(max_model_len=100, vocab_size=50_000)
    with pytest.raises(RefusedError, match=named):
        sampling_arguments(submit(1, [3], 10, **sampling), engine, *abilities)


def stored(number, *blocks, parent=None):
    blocks = [
        {"block_hash": theirs, "tokens": [{"token_id": token} for token in tokens]}
        for theirs, tokens in blocks
    ]
    return {"event_id": number, "data": {"type": "stored", "parent_hash": parent, "blocks": blocks}}


@pytest.fixture
def mirror():
    return CacheMirror()


@pytest.fixture
def translator(mirror):
    return EventTranslator(mirror, 2)


def test_tenants_with_one_first_block_are_told_apart_by_what_follows(mirror, translator):
    translator.expect("1", root_hash("a"), [1, 2, 3, 4, 9])
    translator.expect("2", root_hash("b"), [1, 2, 5, 6])
    translator.apply([stored(0, (70, [1, 2]), (71, [3, 4]), (72, [9]))], 0)
    first = block_hash(root_hash("a"), [1, 2])
    assert [event.stored for event in mirror.take_events()] == [first, block_hash(first, [3, 4])]


def test_tenants_with_one_prompt_each_get_their_blocks(mirror, translator):
    translator.expect("1", root_hash("a"), [1, 2])
    translator.expect("2", root_hash("b"), [1, 2])
    translator.apply([stored(0, (70, [1, 2])), stored(1, (80, [1, 2]))], 0)
    assert all(mirror.holds(block_hash(root_hash(salt), [1, 2])) for salt in "ab")


def test_a_block_announced_twice_goes_with_one_removal(mirror, translator):
    translator.expect("1", root_hash(""), [1, 2])
    removal = {"event_id": 2, "data": {"type": "removed", "block_hashes": [70]}}
    translator.apply([stored(0, (70, [1, 2])), stored(1, (70, [1, 2])), removal], 0)
    assert [event.WhichOneof("change") for event in mirror.take_events()] == ["stored", "evicted"]


def test_after_an_overflow_nothing_old_is_claimed(mirror, translator):
    translator.expect("1", root_hash(""), [1, 2, 3, 4])
    translator.apply([stored(0, (70, [1, 2])), stored(5, (71, [3, 4]), parent=70)], 0)
    assert [event.WhichOneof("change") for event in mirror.take_events()] == ["stored", "evicted"]


def test_a_request_is_forgotten_some_time_after_its_end(mirror, translator):
    translator.expect("1", root_hash(""), [1, 2])
    translator.retire("1", 0)
    translator.apply([], 60)
    translator.apply([stored(0, (70, [1, 2]))], 60)
    assert not mirror.has_events
