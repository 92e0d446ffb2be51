import argparse
import json
import os

import pytest

from headrace_engines.contract.launch import StartError, WorkerSpec
from headrace_engines.vllm.connector import with_connector
from headrace_engines.vllm.cpu import cache_bytes, thread_variables
from headrace_engines.vllm.options import engine_arguments

BINDING = "VLLM_CPU_OMP_THREADS_BIND"
# No machine has these, so none of them is a hyper-thread of another.
CPUS = [9000, 9001, 9002, 9003]


def arguments(**options):
    parser = argparse.ArgumentParser()
    flags = [
        parser.add_argument("--enforce-eager", action=argparse.BooleanOptionalAction),
        parser.add_argument("--max-num-seqs", type=int),
        parser.add_argument("--revision", type=str),
        parser.add_argument("--sizes", type=int, nargs="+"),
        parser.add_argument("--speculative-config", type=json.loads),
    ]
    by_name = {flag.dest: flag for flag in flags}
    return engine_arguments(options, [*by_name, "enable_log_requests"], by_name)


@pytest.mark.parametrize(
    ("name", "given", "meant"),
    [
        ("enforce_eager", "False", False),
        ("enforce_eager", True, True),
        ("max_num_seqs", "8", 8),
        ("max_num_seqs", 2e3, 2000),
        ("max_num_seqs", None, None),
        ("revision", 123, "123"),
        ("sizes", ["1", 2], [1, 2]),
        ("sizes", 4, [4]),
        ("speculative_config", {"method": "ngram"}, {"method": "ngram"}),
        ("speculative_config", '{"method": "ngram"}', {"method": "ngram"}),
    ],
)
def test_text_and_json_mean_the_same(name, given, meant):
    assert arguments(**{name: given}) == {name: meant}


def test_tritons_old_logging_key_still_loads():
    assert arguments(disable_log_requests="true") == {"enable_log_requests": False}


@pytest.mark.parametrize(
    "wrong", [{"enforce_eager": "maybe"}, {"max_num_seqs": 1.5}, {"max_num_seqs": True}, {"x": 1}]
)
def test_a_wrong_option_is_named(wrong):
    with pytest.raises(StartError, match=next(iter(wrong))):
        arguments(**wrong)


def test_ranks_share_the_cores():
    assert thread_variables({}, CPUS, True, 2)[BINDING] == "9000,9001|9002,9003"
    with pytest.raises(StartError, match="5 ranks need a core each"):
        thread_variables({}, CPUS, True, 5)


def test_the_operators_binding_stands_unless_the_worker_has_its_own_cores():
    assert BINDING not in thread_variables({BINDING: "0-1"}, CPUS, False, 1)
    assert thread_variables({BINDING: "0-1"}, CPUS[:1], True, 1)[BINDING] == "9000"


def test_the_cache_is_a_share_of_spare_memory_within_useful_bounds():
    gib = 1 << 30
    assert cache_bytes(20 * gib, 2 * gib, 0.25, gib, 64) == 2 * gib
    assert cache_bytes(20 * gib, 2 * gib, 1, gib, 3) == 3 * gib
    assert cache_bytes(3 * gib, 2 * gib, 1, gib, 64) == gib


def test_the_operators_connector_stands_and_only_its_gaps_are_filled(monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    given = {"kv_transfer_config": '{"kv_connector": "Other", "kv_load_failure_policy": "fail"}'}
    assert with_connector(WorkerSpec("", "", given)) == given
    assert with_connector(WorkerSpec("", "", given, role="decode"))["kv_transfer_config"] == {
        "kv_connector": "Other",
        "kv_load_failure_policy": "fail",
        "kv_role": "kv_consumer",
    }


def test_without_nixl_a_role_is_refused_with_what_to_do():
    with pytest.raises(StartError, match="needs the nixl package"):
        with_connector(WorkerSpec("", "", {}, role="prefill"))
