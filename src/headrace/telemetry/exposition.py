"""The metrics' public names, and Prometheus's text format."""

from collections.abc import Callable, Iterator, Mapping
from typing import TypeVar

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
    SummaryMetricFamily,
)
from prometheus_client.registry import Collector

from headrace.telemetry.inference import InferStats
from headrace.telemetry.metrics import (
    FleetLoad,
    Histogram,
    ModelMetrics,
    Work,
    WorkerLoad,
    total_load,
)

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_Number = Callable[[ModelMetrics], float]

_GAUGES: tuple[tuple[str, str, Callable[[FleetLoad], float]], ...] = (
    ("queue_length", "Requests waiting for a worker.", lambda m: m.queued),
    ("running_requests", "Requests that the engine is running.", lambda m: m.running),
    ("engine_waiting_requests", "Requests waiting inside the engine.", lambda m: m.engine_waiting),
    ("kv_cache_usage_ratio", "Share of KV blocks held by requests.", lambda m: m.kv_usage_ratio),
    ("kv_cache_used_blocks", "KV blocks held by requests.", lambda m: m.used_blocks),
    ("kv_cache_blocks", "KV blocks in all.", lambda m: m.total_blocks),
    ("workers_ready", "Workers that take requests.", lambda m: m.workers_ready),
)
_COUNTERS: tuple[tuple[str, str, _Number], ...] = (
    ("prompt_tokens", "Prompt tokens, cached or not.", lambda m: m.prompt_tokens),
    ("generated_tokens", "Tokens generated for requests.", lambda m: m.generated_tokens),
    ("prefix_cache_hits", "Prompt tokens found in the cache.", lambda m: m.cached_prompt_tokens),
    ("preemptions", "Times a request gave up its KV blocks.", lambda m: m.preemptions),
    ("speculative_tokens", "Guesses that were checked.", lambda m: m.guessed_tokens),
    ("speculative_accepted_tokens", "Guesses that were right.", lambda m: m.accepted_tokens),
    ("streams_moved", "Times a request lost its worker.", lambda m: m.streams_moved),
    ("split_prefills", "Prompts sent to a prefill worker.", lambda m: m.split_prefills),
    ("split_fallbacks", "Of those, the ones computed again.", lambda m: m.split_fallbacks),
    ("kv_transferred_tokens", "Tokens fetched from such workers.", lambda m: m.transferred_tokens),
)
_HISTOGRAMS: tuple[tuple[str, str, Callable[[ModelMetrics], Histogram]], ...] = (
    ("time_to_first_token_seconds", "Arrival to first token.", lambda m: m.time_to_first_token_s),
    ("time_between_tokens_seconds", "One token to the next.", lambda m: m.time_between_tokens_s),
    ("queue_time_seconds", "Time spent waiting for a worker.", lambda m: m.queue_time_s),
    ("request_time_seconds", "Arrival to end, of answers.", lambda m: m.request_time_s),
    ("batch_size", "Requests in a forward pass.", lambda m: m.batch_sequences),
    ("batch_tokens", "Tokens in a forward pass.", lambda m: m.batch_tokens),
)
_WORKER_GAUGES: tuple[tuple[str, str, Callable[[WorkerLoad], float]], ...] = (
    ("running_requests", "Requests that it is running.", lambda w: w.running),
    ("waiting_requests", "Requests waiting inside its engine.", lambda w: w.waiting),
    ("kv_cache_usage_ratio", "Share of its KV blocks that are held.", lambda w: w.kv_usage_ratio),
)
_WORKER_COUNTERS: tuple[tuple[str, str, Callable[[Work], float]], ...] = (
    ("prompt_tokens", "Prompt tokens of the answers that it began.", lambda w: w.prompt_tokens),
    ("prefix_cache_hits", "Of those, the ones found in a cache.", lambda w: w.cached_tokens),
    ("generated_tokens", "Tokens that it generated.", lambda w: w.generated_tokens),
)
_WORKER_LABELS = ("model", "version", "worker")

# vLLM's names for the same things, for the dashboards and autoscalers that know them.
_VLLM_NAMES = {
    "running_requests": "num_requests_running",
    "kv_cache_usage_ratio": "kv_cache_usage_perc",
    "prompt_tokens": "prompt_tokens",
    "generated_tokens": "generation_tokens",
    "prefix_cache_hits": "prefix_cache_hits",
    "preemptions": "num_preemptions",
    "time_to_first_token_seconds": "time_to_first_token_seconds",
    "time_between_tokens_seconds": "inter_token_latency_seconds",
    "queue_time_seconds": "request_queue_time_seconds",
    "request_time_seconds": "e2e_request_latency_seconds",
    "batch_tokens": "iteration_tokens_total",
}

_Family = TypeVar("_Family", GaugeMetricFamily, CounterMetricFamily, HistogramMetricFamily)


def _families(kind: type[_Family], name: str, meaning: str) -> Iterator[_Family]:
    yield kind(f"headrace_{name}", meaning, labels=["model"])
    if name in _VLLM_NAMES:
        yield kind(f"vllm:{_VLLM_NAMES[name]}", meaning, labels=["model_name"])


def _of_workers(workers: Mapping[tuple[str, str, str], WorkerLoad]) -> Iterator[Metric]:
    for name, meaning, level_of in _WORKER_GAUGES:
        gauges = GaugeMetricFamily(f"headrace_worker_{name}", meaning, labels=_WORKER_LABELS)
        for labels, load in workers.items():
            gauges.add_metric(labels, level_of(load))
        yield gauges
    for name, meaning, count_of in _WORKER_COUNTERS:
        counters = CounterMetricFamily(f"headrace_worker_{name}", meaning, labels=_WORKER_LABELS)
        for labels, load in workers.items():
            counters.add_metric(labels, count_of(load.work))
        yield counters
    name, meaning = "headrace_worker_time_to_first_token_seconds", "Arrival to first token."
    waits = SummaryMetricFamily(name, meaning, labels=_WORKER_LABELS)
    for labels, load in workers.items():
        waits.add_metric(labels, load.work.first_tokens, load.work.first_token_s)
    yield waits


class Exposition(Collector):
    def __init__(
        self,
        models: Mapping[str, ModelMetrics],
        tensor_models: Mapping[tuple[str, int], InferStats] | None = None,
    ) -> None:
        """`models` are the LLMs, by name, and `tensor_models` are by name and version."""
        self._models = models
        self._tensor_models = tensor_models or {}
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def render(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        requests = CounterMetricFamily(
            "headrace_requests", "Requests that have ended.", labels=["model", "outcome"]
        )
        for model, metrics in self._models.items():
            for outcome, count in metrics.requests.items():
                requests.add_metric([model, outcome], count)
        yield requests
        yield self._restarts()

        loads: dict[str, FleetLoad] = {}
        workers: dict[tuple[str, str, str], WorkerLoad] = {}
        for model, metrics in self._models.items():
            fleets = [(str(version), read()) for read, version in metrics.fleets.items()]
            loads[model] = total_load([load for _, load in fleets])
            # While a version is being replaced, the newer worker of a name has its series.
            for version, load in fleets:
                workers |= {(model, version, name): each for name, each in load.workers.items()}
        yield from _of_workers(workers)

        for name, meaning, level_of in _GAUGES:
            for gauges in _families(GaugeMetricFamily, name, meaning):
                for model, load in loads.items():
                    gauges.add_metric([model], level_of(load))
                yield gauges

        for name, meaning, count_of in _COUNTERS:
            for counters in _families(CounterMetricFamily, name, meaning):
                for model, metrics in self._models.items():
                    counters.add_metric([model], count_of(metrics))
                yield counters

        for name, meaning, histogram_of in _HISTOGRAMS:
            for histograms in _families(HistogramMetricFamily, name, meaning):
                for model, metrics in self._models.items():
                    histogram = histogram_of(metrics)
                    histograms.add_metric([model], histogram.buckets(), histogram.sum)
                yield histograms
        yield from self._only_under_vllm_names(loads)

    def _restarts(self) -> Metric:
        restarts = CounterMetricFamily(
            "headrace_worker_restarts",
            "Attempts to replace a lost worker.",
            labels=["model", "version"],
        )
        # An LLM's counts cover all its versions. To Prometheus, an empty label is none.
        for model, metrics in self._models.items():
            restarts.add_metric([model, ""], metrics.worker_restarts)
        for (model, version), stats in self._tensor_models.items():
            restarts.add_metric([model, str(version)], stats.worker_restarts)
        return restarts

    def _only_under_vllm_names(self, loads: Mapping[str, FleetLoad]) -> Iterator[Metric]:
        waiting = GaugeMetricFamily(
            "vllm:num_requests_waiting", "In the queue or an engine.", labels=["model_name"]
        )
        answered = CounterMetricFamily(
            "vllm:request_success", "Answers completed.", labels=["model_name", "finished_reason"]
        )
        looked_up = CounterMetricFamily(
            "vllm:prefix_cache_queries", "Prompt tokens, cached or not.", labels=["model_name"]
        )
        for model, load in loads.items():
            looked_up.add_metric([model], self._models[model].prompt_tokens)
            waiting.add_metric([model], load.queued + load.engine_waiting)
            answered.add_metric([model, "stop"], self._models[model].requests["stop"])
            answered.add_metric([model, "length"], self._models[model].requests["length"])
        yield from (waiting, answered, looked_up)
