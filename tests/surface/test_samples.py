"""Files as the first release took or wrote them. A change may add a sample, and must edit none."""

import struct
from pathlib import Path

import numpy as np

from headrace.access.keys import Keys
from headrace.access.rights import Right
from headrace.bench.inputs import read_examples
from headrace.bench.trace import arrivals_s, read_trace
from headrace.core.inference import Tensor
from headrace.core.signature import Signature, TensorSpec
from headrace.core.state_folder import StateFolder, default_state_directory
from headrace.repository.layout.reading import read_model
from headrace.repository.layout.serving_file import read_serving
from headrace.repository.placement.description import described_machine
from headrace.repository.rollouts.plan import Offer, Plan, followed
from headrace.repository.source import HubModel
from headrace.telemetry.drift.baseline import Baseline
from headrace.telemetry.drift.features import readers_of
from headrace.telemetry.drift.scoring import score
from headrace_engines.contract.embedded_options import parse_options

SAMPLES = Path(__file__).with_name("samples")
RANKER = SAMPLES / "repository/ranker/serving.toml"


def test_a_key_file_admits_the_same_keys_with_the_same_limits():
    keys = Keys(file=SAMPLES / "keys.toml")
    team, ops = keys.find(b"Bearer hr-sample-team"), keys.find(b"Bearer hr-sample-ops")
    assert (team.tenant, ops.tenant) == ("search", "ops@example.com")
    assert (Right.ADMIN in team.rights, Right.ADMIN in ops.rights) == (False, True)
    assert [team.caller.may_call(name) for name in ("ranker-a", "other")] == [True, False]
    assert dict(team.rate_headers())[b"x-ratelimit-limit-requests"] == b"600"


def test_an_llms_files_give_the_same_workers():
    reading = read_model(SAMPLES / "repository/chat")
    assert (reading.faults, reading.unused) == ([], {})
    (source,) = reading.sources
    assert (source.location, source.tool_call_parser) == (HubModel("org/chat", "v1"), "hermes")
    workers = [(each.engine, each.role, each.instances[0].count) for each in source.groups]
    assert workers == [("embedded", "decode", 1), ("embedded", "prefill", 2), ("vllm", "both", 1)]
    options = parse_options(source.groups[0].options)
    assert (options.dtype, options.kv_cache_memory_bytes) == ("float16", 2 * 10**9)
    assert (options.max_lora_rank, options.speculative_config.prompt_lookup_max) == (32, 4)


def test_tritons_files_for_adapters_and_for_tensorrt_llm_mean_the_same():
    (tuned,) = read_model(SAMPLES / "repository/tuned").sources
    assert tuned.adapters == {"sql": HubModel("org/sql-adapter")}
    assert tuned.groups[0].options["enable_lora"] is tuned.groups[0].options["allow_pickle"] is True
    (source,) = read_model(SAMPLES / "repository/trtllm").sources
    assert (source.location, source.groups[0].engine) == (HubModel("org/chat"), "tensorrtllm")
    assert source.groups[0].options == {
        "tensor_parallel_size": 2,
        "kv_cache_config": {"free_gpu_memory_fraction": 0.8},
    }


def test_a_machines_file_describes_the_same_machine():
    machine = described_machine(str(SAMPLES / "machine.toml"))
    assert machine.memory_bytes == 512 << 30
    gpus = [(gpu.memory_bytes >> 30, gpu.node) for gpu in machine.gpus]
    assert (gpus, [*machine.links]) == ([(80, 1), (80, 1), (24, 0)], [{0, 1}])


def test_the_files_of_a_benchmark_give_the_same_requests():
    trace = read_trace(SAMPLES / "bench/trace.jsonl")
    assert [(each.input_length, each.output_length) for each in trace] == [(700, 52), (9, 3)]
    assert arrivals_s(trace) == [0, 1.5]
    flat, shaped = (each["ids"] for each in read_examples(SAMPLES / "bench/inputs.json"))
    assert (flat, shaped.content, shaped.shape) == ([101, 102], [1, 2, 3, 4], (2, 2))


def test_a_tensor_models_serving_file_means_the_same():
    serving = read_serving(RANKER)
    assert (serving.background, serving.stall_timeout_secs, serving.calls) == (True, 30, ("chat",))
    assert (serving.rollout.mode, serving.rollout.percent) == ("shadow", 25)
    assert (serving.objectives.percentile, serving.drift.ignore) == (99, ("request_id",))


def test_saved_state_is_looked_for_where_it_was_left(monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", "/state")
    folder = default_state_directory(["s3://bucket/models", "/models"])
    assert folder == Path("/state/headrace/194c0372ff6756b2")


def test_a_saved_rollout_goes_on_where_it_was():
    saved = StateFolder(SAMPLES / "state").read("ranker", "rollout", Plan)
    plan = followed(saved, Offer([1, 2, 3], [3], read_serving(RANKER).rollout), None)
    assert (plan.stable, plan.candidate, plan.mode, plan.percent) == (1, 3, "canary", 40)
    assert plan.to_load([1, 2, 3]) == {1, 3}


def window():
    """The traffic of which the saved baseline was taken."""
    specs = TensorSpec("price", "FP32", (-1, 2)), TensorSpec("city", "BYTES", (-1, 1))
    found, random = {}, np.random.default_rng(0)
    for reader in readers_of(Signature(specs, (), 8, decoupled=False), 64, ()):
        rows = []
        for n in range(90):
            city = (b"Oslo", b"Bergen", b"Moss")[n % 3]
            tensors = {
                "price": Tensor("price", "FP32", (1, 2), struct.pack("<2f", n, n % 2)),
                "city": Tensor("city", "BYTES", (1, 1), struct.pack("<I", len(city)) + city),
            }
            rows.append(reader.values(reader.excerpt(tensors[reader.spec.name], random)))
        found |= zip(reader.features(), np.transpose(rows), strict=True)
    return found


def test_a_saved_baseline_finds_no_drift_in_the_traffic_that_made_it():
    """So features keep their keys, and texts their hashes."""
    baseline = Baseline("ranker", StateFolder(SAMPLES / "state"))
    scores = {each.name: each.score for each in score(window(), baseline.saved.histograms, 0.1)}
    assert scores == dict.fromkeys(("price[0]", "price[1]", "city", "city.length"), 0)
