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

AS_IT_IS: dict[str, object] = {
    "generation_config": "auto",
    "override_generation_config": {},
    "allowed_local_media_path": "",
    "reasoning_parser_plugin": "",
    "tool_parser_plugin": "",
    "stream_interval": 1,
    "enable_log_requests": False,
    "tokenizer_mode": "auto",
    "load_format": "auto",
    "data_parallel_size": 1,
    "api_server_count": 1,
    "enable_auto_tool_choice": True,
    "enable_prompt_tokens_details": True,
    "enable_request_id_headers": True,
}
"""With these values they ask for what happens anyway, so they are passed over on every engine."""


def changes_nothing(name: str, value: object) -> bool:
    if value is None:
        return name in UNREAD
    # To Python, True is 1.
    return type(value) is type(AS_IT_IS.get(name)) and value == AS_IT_IS[name]


def unread_options(group: WorkerGroup) -> Iterator[str]:
    """Those that the group was given. The embedded engine and TensorRT-LLM refuse them anyway."""
    if group.engine == "vllm":
        yield from (name for name in group.options if name in UNREAD)
