"""`headrace plan`, and that the embedded engine then allocates what it says."""

import re

import pytest
import torch

from headrace.repository.language.worker_plans import worker_plans
from headrace.repository.placement.capacity import cache_sizes
from headrace.repository.placement.planner import Model, plan
from headrace.repository.source import Instances, ModelSource, WorkerGroup
from headrace.workers.hardware import Gpu, Machine
from headrace_engines.contract.sizing import GPU_WORKING_BYTES
from headrace_engines.embedded import start
from headrace_engines.embedded.gpu import REHEARSAL_VARIABLE
from tests.engines.driver import Driver
from tests.server.placement.shapes import LLAMA_70B, write_config
from tests.server.running_server import run_headrace
from tests.tensor_models import ECHO, echo_config, write_model
from tests.tiny_models import save_tiny_model

MEMORY = (256 << 20) + 3_000_000


def rows(result):
    assert result.returncode == 0, result.stdout + result.stderr
    lines = (re.split(" {2,}", line.strip()) for line in result.stdout.splitlines())
    return [cells for cells in lines if re.match(r"(embedded|vllm)-\d", cells[0])]


@pytest.mark.parametrize(
    ("stored", "options"),
    [
        ({}, {}),
        ({"dtype": torch.bfloat16, "tie_word_embeddings": True}, {}),
        ({"model_type": "qwen3"}, {"dtype": "bfloat16", "max_num_seqs": 2}),
        ({}, {"quantization": "int8", "max_model_len": 100}),
        ({}, {"quantization": "int4"}),
        ({}, {"kv_cache_dtype": "int8"}),
        ({"model_type": "mistral"}, {"kv_cache_memory_bytes": 100_000}),
    ],
)
def test_the_embedded_engine_allocates_what_was_planned(tmp_path, monkeypatch, stored, options):
    save_tiny_model(tmp_path, **stored)
    machine = Machine({}, MEMORY)
    source = ModelSource("tiny", tmp_path, (WorkerGroup("embedded", options),), None)
    placed = plan(machine, [Model.of(source)])
    ((sizes,),), demand = cache_sizes(machine, placed), placed[0][0].need.footprint.demand

    monkeypatch.setattr(start, "available_memory_bytes", lambda: MEMORY)
    real = Driver(tmp_path, **options).engine.describe()
    assert (real.total_blocks, real.max_model_len) == (sizes.blocks, sizes.max_model_len)
    assert real.kv_cache_bytes == sizes.blocks * demand.block_bytes
    assert real.weight_bytes == pytest.approx(demand.weight_bytes, abs=4)


@pytest.mark.parametrize("options", [{}, {"enable_lora": True}, {"max_num_seqs": 1}])
def test_the_gpu_runner_rehearsing_on_the_cpu_allocates_what_was_planned(
    tmp_path, monkeypatch, options
):
    save_tiny_model(tmp_path)
    total = int((GPU_WORKING_BYTES + 4e6) / 0.9)
    machine = Machine({}, 0, (Gpu("0", memory_bytes=total),), is_described=True)
    group = WorkerGroup("embedded", options | {"device": "cuda"})
    placed = plan(machine, [Model.of(ModelSource("tiny", tmp_path, (group,), None))])
    ((sizes,),) = cache_sizes(machine, placed)
    (worker,) = worker_plans(machine, placed[0], tmp_path, tmp_path, 1, {})

    monkeypatch.setenv(REHEARSAL_VARIABLE, "1")
    monkeypatch.setattr(
        "headrace_engines.embedded.gpu.device.available_memory_bytes", lambda: total
    )
    real = Driver(tmp_path, **worker.options).engine.describe()
    assert (real.total_blocks, real.max_model_len) == (sizes.blocks, sizes.max_model_len)
    assert real.weight_bytes == placed[0][0].need.footprint.demand.weight_bytes


def test_a_server_with_two_ranks_has_the_cache_that_the_plan_printed(start_server, tiny_checkpoint):
    flags = tiny_checkpoint, "--tensor-parallel-size=2", "--kv-cache-memory-bytes=3M"
    ((*_, tokens, context, streams),) = rows(run_headrace("plan", *flags, "--stream-tokens=1000"))
    banner = start_server(*flags).output
    assert f"KV cache of {tokens} tokens" in banner
    assert f"Context   {context} tokens" in banner
    assert int(streams) == int(tokens.replace(",", "")) // 1008


def test_a_described_machine_is_planned_from_config_json_alone(tmp_path):
    flags = "--machine=8x80G", "--tensor-parallel-size=4", "--replicas=2"
    first, second = rows(run_headrace("plan", write_config(tmp_path, LLAMA_70B), *flags))
    assert (first[1], second[1]) == ("GPUs 0-3 by NVLink", "GPUs 4-7 by NVLink")
    # A token has keys and values in 80 layers, for 8 heads of 128, at two bytes each.
    tokens = (4 * (72 - 2) * 2**30 - 141.1e9) / (2 * 80 * 8 * 128 * 2)
    assert first[3:5] == ["0.9", "141.1 GB"]
    assert int(first[6].replace(",", "")) == pytest.approx(tokens, rel=1e-3)
    assert int(first[8]) == tokens // 2048


def test_workers_have_the_names_that_the_server_gives_them(tmp_path):
    flags = "--machine=4x80G", "--tensor-parallel-size=2", "--prefill-replicas=1"
    printed = run_headrace("plan", write_config(tmp_path, LLAMA_70B), *flags).stdout
    assert re.findall(r"embedded\S+", printed) == ["embedded-0", "embedded-prefill-0"]


@pytest.mark.parametrize(
    ("group", "cause"),
    [
        (WorkerGroup("vllm", {}, (Instances(3),), max_replicas=2), "1 to that many, not 3"),
        (WorkerGroup("embedded", {"enable_prefix_caching": False}, role="decode"), "split off"),
    ],
)
def test_what_serve_would_refuse_is_not_planned(tmp_path, group, cause):
    source = ModelSource("large", write_config(tmp_path, LLAMA_70B), (group,), None)
    (outcome,) = plan(Machine({}, 1 << 40), [Model.of(source)])
    assert cause in str(outcome)


def test_a_repository_is_planned_whole_and_a_refusal_fails_it(tmp_path):
    write_model(tmp_path, "echo", echo_config(), {"1/model.py": ECHO})
    write_config(tmp_path / "large/1", LLAMA_70B)
    result = run_headrace("plan", tmp_path, "--machine=2x24G")
    assert result.returncode == 1
    assert "echo, version 1: instances, 2 on GPUs 0-1" in result.stdout
    assert "error: large: too little GPU memory" in result.stdout
