"""The flags that describe one model. A repository says the same in its files."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated

import typer

from headrace.cli.engine_flags import parse_engine_flags
from headrace.cli.flags import flag, parse_json, size_flag
from headrace.core.errors import OperatorError
from headrace.repository.source import (
    EMBEDDED,
    MAX_REPLICAS,
    Instances,
    ModelSource,
    WorkerGroup,
    describe_model,
    with_prefill_workers,
)
from headrace.workers.environments import engine_named

_ENGINE_OPTIONS = (
    *("dtype", "quantization", "max_model_len", "max_num_seqs", "max_num_batched_tokens"),
    *("kv_cache_memory_bytes", "kv_cache_dtype", "enable_prefix_caching", "num_threads"),
    "trust_remote_code",
    *("tensor_parallel_size", "pipeline_parallel_size", "device", "gpu_memory_utilization"),
    *("enable_lora", "max_loras", "max_lora_rank", "allow_pickle", "speculative_config"),
)
_TEXT_OPTIONS = ("revision", "chat_template", "tokenizer", "tool_call_parser", "reasoning_parser")
_FOR_ONE_MODEL = {
    "served_model_name": "rename its folder",
    "engine": "set backend in config.pbtxt",
    "replicas": "set instance_group in config.pbtxt",
    "max_replicas": "set max_replicas in serving.toml",
    "prefill_replicas": "add extra_workers with that role in serving.toml",
    "lora_modules": "list them in multi_lora.json",
    **{name: f'put "{name}" in model.json' for name in (*_ENGINE_OPTIONS, *_TEXT_OPTIONS)},
}


@dataclasses.dataclass(frozen=True)
class ModelFlags:
    served_model_name: Annotated[
        str | None, flag("served-model-name", "The name that requests use.")
    ] = None
    engine: Annotated[str | None, flag("engine", "embedded, vllm or tensorrtllm.")] = None
    replicas: Annotated[
        int | None,
        flag("replicas", "Workers, each with its own GPUs or cores.", min=0, max=MAX_REPLICAS),
    ] = None
    max_replicas: Annotated[
        int | None,
        flag("max-replicas", "Add workers under load, up to this many.", min=1, max=MAX_REPLICAS),
    ] = None
    prefill_replicas: Annotated[
        int | None,
        flag("prefill-replicas", "Further workers, for long prompts.", min=0, max=MAX_REPLICAS),
    ] = None
    tokenizer: Annotated[str | None, flag("tokenizer", "Another folder or hub name for it.")] = None
    revision: Annotated[str | None, flag("revision", "A branch, tag or commit on the hub.")] = None
    chat_template: Annotated[
        str | None, flag("chat-template", "A Jinja file, or the template itself.")
    ] = None
    tool_call_parser: Annotated[
        str | None, flag("tool-call-parser", "The model's form of tool calls.", metavar="NAME")
    ] = None
    reasoning_parser: Annotated[
        str | None, flag("reasoning-parser", "The model's form of reasoning.", metavar="NAME")
    ] = None
    lora_modules: Annotated[
        list[str] | None, flag("lora-modules", "An adapter. Repeatable.", metavar="NAME=FOLDER")
    ] = None
    dtype: Annotated[str | None, flag("dtype", "auto, bfloat16, float32 or float16.")] = None
    quantization: Annotated[str | None, flag("quantization", "Of the weights: int8 or int4.")] = (
        None
    )
    speculative_config: Annotated[
        object,
        flag("speculative-config", "How tokens are guessed.", parser=parse_json, metavar="JSON"),
    ] = None
    max_model_len: Annotated[
        int | None, size_flag("max-model-len", "Tokens of prompt and answer together.")
    ] = None
    max_num_seqs: Annotated[
        int | None, size_flag("max-num-seqs", "Requests that a worker holds at once.")
    ] = None
    max_num_batched_tokens: Annotated[
        int | None, size_flag("max-num-batched-tokens", "Tokens in one forward pass.")
    ] = None
    kv_cache_memory_bytes: Annotated[
        int | None, size_flag("kv-cache-memory-bytes", "The size of the KV cache.")
    ] = None
    kv_cache_dtype: Annotated[
        str | None, flag("kv-cache-dtype", "auto, or int8 for an 8-bit KV cache.")
    ] = None
    enable_prefix_caching: Annotated[
        bool | None, flag("enable-prefix-caching", "Reuse prompts' KV blocks.", switch=True)
    ] = None
    num_threads: Annotated[int | None, flag("num-threads", "Threads for the kernels.", min=1)] = (
        None
    )
    trust_remote_code: Annotated[
        bool | None, flag("trust-remote-code", "Run the model's own Python.", switch=True)
    ] = None
    allow_pickle: Annotated[
        bool | None, flag("allow-pickle", "Read pickled weights, which can run code.", switch=True)
    ] = None
    tensor_parallel_size: Annotated[
        int | None, flag("tensor-parallel-size", "Ranks that share each layer.", min=1)
    ] = None
    pipeline_parallel_size: Annotated[
        int | None, flag("pipeline-parallel-size", "Stages that the layers are cut into.", min=1)
    ] = None
    device: Annotated[str | None, flag("device", "auto, cpu or cuda.")] = None
    gpu_memory_utilization: Annotated[
        float | None, flag("gpu-memory-utilization", "A worker's share of a GPU.", min=0, max=1)
    ] = None
    enable_lora: Annotated[
        bool | None, flag("enable-lora", "Make room for adapters.", switch=True)
    ] = None
    max_loras: Annotated[int | None, flag("max-loras", "Adapters in one pass.", min=1)] = None
    max_lora_rank: Annotated[int | None, flag("max-lora-rank", "Of any adapter.", min=1)] = None

    @property
    def engine_name(self) -> str:
        return engine_named(self.engine or EMBEDDED)

    def source(self, model: str, engine_flags: Sequence[str]) -> ModelSource:
        options = parse_engine_flags(engine_flags) | self._given(_ENGINE_OPTIONS)
        instances = (Instances(1 if self.replicas is None else self.replicas),)
        groups = [WorkerGroup(self.engine_name, options, instances, max_replicas=self.max_replicas)]
        if count := self.prefill_replicas:
            groups.append(
                WorkerGroup(self.engine_name, options, (Instances(count),), role="prefill")
            )
        source = describe_model(
            self.served_model_name or model,
            model,
            base=Path(),
            groups=with_prefill_workers(groups),
            adapters=dict(map(_named_adapter, self.lora_modules or ())),
            **{name: getattr(self, name) for name in _TEXT_OPTIONS},
        )
        return dataclasses.replace(source, may_be_encoder=self.engine is None)

    def _given(self, names: Sequence[str]) -> dict[str, object]:
        return {name: value for name in names if (value := getattr(self, name)) is not None}


def refuse_flags_for_one_model(given: Mapping[str, object]) -> None:
    for name, remedy in _FOR_ONE_MODEL.items():
        if given[name] not in (None, (), []):
            raise OperatorError(
                f"--{name.replace('_', '-')} is for MODEL: in a repository, {remedy}"
            )


def _named_adapter(entry: str) -> tuple[str, str]:
    name, _, place = entry.partition("=")
    if not (name and place):
        raise typer.BadParameter(f"{entry!r} is not NAME=FOLDER.", param_hint="'--lora-modules'")
    return name, place
