"""The models' statistics under Triton's names and labels."""

from collections.abc import Callable, Sequence

from headrace.telemetry.inference import InferStats
from headrace.telemetry.text_format import Labels, family_text

_FAMILIES: tuple[tuple[str, str, str, Callable[[InferStats], float]], ...] = (
    ("nv_inference_request_success", "counter", "Requests answered.", lambda s: s.successes),
    ("nv_inference_count", "counter", "Rows in the batches run.", lambda s: s.inferences),
    ("nv_inference_exec_count", "counter", "Batches run.", lambda s: s.executions),
    (
        "nv_inference_request_duration_us",
        "counter",
        "Time from admission to answer.",
        lambda s: s.success_ns // 1000,
    ),
    (
        "nv_inference_queue_duration_us",
        "counter",
        "Time that requests waited for an instance.",
        lambda s: s.queue_ns // 1000,
    ),
    (
        "nv_inference_compute_input_duration_us",
        "counter",
        "Time that requests spent on their batch's inputs.",
        lambda s: s.compute.input // 1000,
    ),
    (
        "nv_inference_compute_infer_duration_us",
        "counter",
        "Time that requests spent in the model.",
        lambda s: s.compute.infer // 1000,
    ),
    (
        "nv_inference_compute_output_duration_us",
        "counter",
        "Time that requests spent on their batch's outputs.",
        lambda s: s.compute.output // 1000,
    ),
    (
        "nv_inference_pending_request_count",
        "gauge",
        "Requests that wait for an instance.",
        lambda s: s.read_pending(),
    ),
    ("nv_cache_num_hits_per_model", "counter", "Cache hits.", lambda s: s.cache_hits.count),
    ("nv_cache_num_misses_per_model", "counter", "Cache misses.", lambda s: s.cache_misses.count),
    (
        "nv_cache_hit_duration_per_model",
        "counter",
        "Microseconds spent on cache hits.",
        lambda s: s.cache_hits.ns // 1000,
    ),
    (
        "nv_cache_miss_duration_per_model",
        "counter",
        "Microseconds spent on looking up cache misses.",
        lambda s: s.cache_misses.ns // 1000,
    ),
    ("nv_model_load_duration_secs", "gauge", "Time that loading took.", lambda s: s.load_s),
    ("headrace_model_ready", "gauge", "1 if it can answer.", lambda s: int(s.read_ready())),
)


def models_text(models: Sequence[tuple[Labels, InferStats]]) -> str:
    families = [
        family_text(name, kind, meaning, [("", labels, read(stats)) for labels, stats in models])
        for name, kind, meaning, read in _FAMILIES
    ]
    failures = [
        ("", {**labels, "reason": reason}, count)
        for labels, stats in models
        for reason, count in stats.failures.items()
    ]
    families.append(
        family_text("nv_inference_request_failure", "counter", "Requests that failed.", failures)
    )
    return "".join(families)
