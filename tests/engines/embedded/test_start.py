"""What stops a start does so with one line that names the cause."""

import json
from dataclasses import replace

import pytest

from headrace_engines.contract.embedded_options import parse_options
from headrace_engines.contract.launch import StartError, WorkerSpec
from headrace_engines.contract.sizing import Demand, Sizes, cpu_room, gpu_room, plan_sizes
from headrace_engines.embedded import choice, start
from headrace_engines.embedded.native import NotTunedError, abi, library
from tests.engines.driver import Driver
from tests.tiny_models import save_tiny_model

GB = 10**9
DEMAND = Demand(weight_bytes=2 * GB, block_bytes=10**6, max_positions=8192, max_num_seqs=64)


@pytest.fixture
def folder(tmp_path):
    save_tiny_model(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"max_model_length": 5}, "no option 'max_model_length'; did you mean 'max_model_len'"),
        ({"xyz": 5}, "it has dtype, quantization"),
        ({"dtype": "fp8"}, 'dtype must be one of auto, .*, not "fp8"'),
        ({"quantization": ["int8"]}, "quantization must be one of int8"),
        ({"kv_cache_dtype": "fp8"}, 'kv_cache_dtype must be one of auto, int8, not "fp8"'),
        ({"dtype": "half", "kv_cache_dtype": "int8"}, "kv_cache_dtype int8 needs the tuned path"),
        ({"max_num_seqs": 0}, "max_num_seqs must be a whole number from 1"),
        ({"max_num_seqs": True}, "not true"),
        ({"max_model_len": 1.5}, "not 1.5"),
        ({"enable_prefix_caching": "no"}, "true or false"),
        ({"gpu_memory_utilization": 1.5}, "above 0, and at most 1, not 1.5"),
        ({"max_loras": 4, "max_cpu_loras": 2}, "max_cpu_loras must be at least max_loras, 4"),
        ({"max_model_len": 513}, "513, but the model has only 512"),
        ({"kv_cache_memory_bytes": 10}, "holds 0 tokens"),
        ({"kv_cache_memory_bytes": 20_000, "max_model_len": 64}, "32 tokens.* 64 needs 32768"),
        ({"kv_cache_memory_bytes": 1e15}, "too little memory"),
        ({"dtype": "half", "quantization": "int8"}, "int8 needs the tuned path, but .*float16"),
        ({"dtype": "half", "quantization": "int4"}, "int4 needs the tuned path, but .*float16"),
    ],
)
def test_a_bad_option(folder, options, cause):
    with pytest.raises(StartError, match=cause):
        Driver(folder, **options)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"hidden_size": 64}, r"has shape \(301, 96\), but config.json implies \(301, 64\)"),
        ({"num_hidden_layers": 3}, "no tensor model.layers.2"),
        ({"num_attention_heads": 0}, "num_attention_heads must be a positive"),
        ({"num_key_value_heads": 4}, "6 heads do not divide among 4"),
        ({"rope_parameters": {"rope_type": "linear"}}, "lacks 'factor'"),
    ],
)
def test_a_config_at_odds_with_its_weights(folder, change, cause):
    file = folder / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    with pytest.raises(StartError, match=cause):
        Driver(folder)


@pytest.mark.parametrize("keep", [0, 5, 100, -10])
def test_weights_cut_short(folder, keep):
    file = folder / "model.safetensors"
    file.write_bytes(file.read_bytes()[:keep])
    with pytest.raises(StartError, match=r"model\.safetensors: it is cut short"):
        Driver(folder)


def test_without_kernels_the_general_path_serves_or_its_extra_is_named(folder, monkeypatch):
    expected = Driver(folder).generate([[1, 2, 3]], 8)
    monkeypatch.setattr(library, "_FOLDER", folder)
    general = Driver(folder)
    assert "general" in general.engine.describe().compute_path
    assert general.generate([[1, 2, 3]], 8) == expected
    monkeypatch.setattr(choice, "find_spec", lambda _: None)
    with pytest.raises(StartError, match=r"could not be compiled.*\[transformers\]"):
        Driver(folder)


def test_kernels_built_from_other_sources_are_not_used(monkeypatch):
    monkeypatch.setattr(abi, "VERSION", abi.VERSION + 1)
    with pytest.raises(NotTunedError, match="built from other sources"):
        library.best_kernels(1)


@pytest.mark.parametrize(
    ("options", "change", "cause"),
    [
        ({"quantization": "int8"}, {}, "int8 is only for the CPU"),
        ({"quantization": "int4"}, {}, "int4 is only for the CPU"),
        ({"kv_cache_dtype": "int8"}, {}, "kv_cache_dtype int8 is only for the CPU"),
        ({}, {"hidden_act": "gelu"}, "gelu"),
    ],
)
def test_what_a_gpu_cannot_run_takes_the_cpu_unless_cuda_was_asked_for(
    folder, monkeypatch, options, change, cause
):
    monkeypatch.setattr(choice, "choose_device", lambda _: "cuda")
    on_gpu = choice.settle_options(folder, {})
    assert (on_gpu.device, on_gpu.max_num_batched_tokens, on_gpu.enable_lora) == (
        "cuda",
        2048,
        False,
    )
    file = folder / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    assert choice.settle_options(folder, options) == replace(parse_options(options), device="cpu")
    with pytest.raises(StartError, match=f"device is cuda, but .*{cause}"):
        choice.settle_options(folder, options | {"device": "cuda"})


def test_replicas_that_start_together_count_each_other(folder, monkeypatch):
    monkeypatch.setattr(start, "available_memory_bytes", lambda: GB)
    with pytest.raises(StartError, match="250 MB is available"):
        start.start_engine(WorkerSpec("", str(folder), {}, 0.25, replicas=4), print)
    replacement = WorkerSpec("", str(folder), {}, 0.25, replicas=4, alone=True)
    assert start.start_engine(replacement, print).describe().max_model_len == 512


def test_the_cache_takes_half_of_its_share_of_the_spare_memory():
    available = 10 * GB + (256 << 20)
    assert plan_sizes(DEMAND, cpu_room(available, 1)) == Sizes(4000, 8192)
    assert plan_sizes(DEMAND, cpu_room(available, 0.1)) == Sizes(400, 6400)


def test_the_cache_is_no_larger_than_its_streams_can_fill():
    demand = replace(DEMAND, max_num_seqs=2, max_model_len=160)
    assert plan_sizes(demand, cpu_room(100 * GB, 1)) == Sizes(20, 160)


def test_weights_that_do_not_fit_are_refused_with_the_numbers():
    with pytest.raises(StartError, match=r"900 MB is available, but the weights need 2\.0 GB"):
        plan_sizes(DEMAND, cpu_room(900_000_000, 1))
    with pytest.raises(StartError, match=r"3\.6 GB is available.*raise gpu_memory_utilization"):
        plan_sizes(DEMAND, gpu_room(4 * GB, None))
