import re
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from headrace.telemetry.custom_metrics import CustomMetrics
from headrace.telemetry.exposition import Exposition
from headrace.telemetry.inference import InferStats
from headrace.telemetry.metrics import ModelMetrics
from headrace.telemetry.triton_metrics import models_text


def test_a_request_moves_each_count_by_its_own_numbers(server):
    request = {"prompt": list(range(100, 140)), "max_tokens": 5, "ignore_eos": True}
    server.complete(**request)
    changes = {
        "requests_total": 1,
        "prompt_tokens_total": 40,
        "generated_tokens_total": 5,
        "time_to_first_token_seconds_count": 1,
        "time_between_tokens_seconds_count": 4,
        "queue_time_seconds_count": 1,
        "batch_size_count": 5,
    }
    before = {name: server.metric(name) for name in [*changes, "prefix_cache_hits_total"]}
    usage = server.complete(**request).json()["usage"]
    changes["prefix_cache_hits_total"] = usage["prompt_tokens_details"]["cached_tokens"]
    assert changes["prefix_cache_hits_total"] > 0
    assert {name: server.metric(name) - value for name, value in before.items()} == changes


def test_the_metrics_port_serves_metrics_and_nothing_else(server):
    assert "headrace_queue_length" in server.http.get(server.metrics_url).text
    for path in ("v1/models", "v1/completions"):
        assert server.http.get(server.metrics_url.removesuffix("metrics") + path).status_code == 404


def test_buckets_are_cumulative_and_any_name_stays_a_label():
    name, metrics = 'a"b\\c', ModelMetrics()
    for size in (1, 2, 3, 10_000):
        metrics.batch_sequences.observe(size)
    families = text_string_to_metric_families(Exposition({name: metrics}).render().decode())
    (family,) = (family for family in families if family.name == "headrace_batch_size")
    buckets = {s.labels.get("le"): s.value for s in family.samples if s.labels["model"] == name}
    assert [buckets[bound] for bound in ("1.0", "2.0", "4.0", "512.0", "+Inf")] == [1, 2, 3, 3, 4]


def test_the_manual_lists_exactly_the_metrics_there_are():
    manual = (Path(__file__).parents[3] / "docs/metrics.md").read_text()
    text = Exposition({}).render().decode() + models_text([({}, InferStats())])
    exposed = re.findall(r"# TYPE ((?:headrace|nv)_\w+)", text)
    assert set(re.findall(r"^\| `((?:headrace|nv)_\w+)", manual, re.MULTILINE)) == set(exposed)
    under_vllm_names = re.findall(r"# TYPE (vllm:\w+)", Exposition({}).render().decode())
    assert set(re.findall(r"`(vllm:\w+)", manual)) == set(under_vllm_names)


def test_a_python_model_cannot_take_a_name_that_the_server_has():
    text = Exposition({}).render().decode() + models_text([({}, InferStats())])
    for name in re.findall(r"# TYPE (\w+) ", text):
        refusal = CustomMetrics().apply(None, (name, "", "counter", {}, ()), "increment", 1)
        assert "among the server's own" in str(refusal), name


def test_vllm_names_carry_the_same_numbers(server):
    server.complete(max_tokens=3, ignore_eos=True)
    families = text_string_to_metric_families(server.http.get("/metrics").text)
    values = {(s.name, *sorted(s.labels.values())): s.value for f in families for s in f.samples}
    for theirs, ours, *labels in (
        ("generation_tokens_total", "generated_tokens_total"),
        ("prefix_cache_queries_total", "prompt_tokens_total"),
        ("e2e_request_latency_seconds_count", "request_time_seconds_count"),
        ("request_success_total", "requests_total", "length"),
    ):
        value = values[f"vllm:{theirs}", *labels, "tiny"]
        assert value == values[f"headrace_{ours}", *labels, "tiny"] > 0
