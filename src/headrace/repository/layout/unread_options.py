"""Options that vLLM's engine accepts, but that would do nothing: Headrace does that work itself."""

from collections.abc import Iterator

from headrace.repository.source import WorkerGroup

_SAMPLING = "edit the checkpoint's generation_config.json"
_METRICS = "/metrics has only Headrace's"
_TRACES = "set OTEL_EXPORTER_OTLP_ENDPOINT"

UNREAD = {
    "download_dir": "set HF_HOME",
    "hf_token": "set HF_TOKEN",
    "tokenizer_revision": "give --tokenizer a folder with that revision",
    "allowed_local_media_path": "send the image as a data URL",
    "generation_config": _SAMPLING,
    "override_generation_config": _SAMPLING,
    "reasoning_parser_plugin": "install a plug-in, as docs/tools.md says",
    "max_num_queued_reqs": "use --max-queue-size",
    "max_num_queued_tokens": "use --max-queue-size",
    "stream_interval": "the server joins tokens by itself under load",
    "shutdown_timeout": "use --exit-timeout-secs",
    "enable_log_requests": "use --log-requests",
    "otlp_traces_endpoint": _TRACES,
    "collect_detailed_traces": _TRACES,
    "custom_histogram_buckets": _METRICS,
    "show_hidden_metrics_for_version": _METRICS,
}
"""Each with what to do in its place."""


def unread_options(group: WorkerGroup) -> Iterator[str]:
    """Those that the group was given. The embedded engine and TensorRT-LLM refuse them anyway."""
    if group.engine == "vllm":
        yield from (name for name in group.options if name in UNREAD)
