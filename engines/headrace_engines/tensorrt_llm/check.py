"""All that the worker uses of TensorRT-LLM's signatures, held against the installed package."""

import importlib
import inspect
from collections.abc import Iterator
from typing import Any

from ..contract.launch import StartError
from ..outside.check import require_package, run_check

_LLM = ("model", "skip_tokenizer_init")
_ARGUMENTS = (
    "kv_cache_config", "max_batch_size", "max_seq_len", "max_num_tokens", "dtype",
    "tensor_parallel_size", "pipeline_parallel_size", "cache_transceiver_config",
)  # fmt: skip

# By each class or function, the arguments, fields or attributes that it must have.
USED = {
    "tensorrt_llm.llmapi:LLM": _LLM,
    "tensorrt_llm._tensorrt_engine:LLM": _LLM,
    "tensorrt_llm.llmapi:LLM.generate_async": (
        "inputs", "sampling_params", "streaming", "cache_salt", "lora_request",
        "disaggregated_params",
    ),
    "tensorrt_llm.llmapi:LLM.get_stats": ("timeout",),
    "tensorrt_llm.llmapi:LLM.get_kv_cache_events": ("timeout",),
    "tensorrt_llm.llmapi:RequestOutput": ("outputs", "finished", "abort", "result", "__anext__"),
    "tensorrt_llm.llmapi:CompletionOutput": ("token_ids", "finish_reason", "disaggregated_params"),
    "tensorrt_llm.llmapi:DisaggregatedParams": (
        "request_type", "first_gen_tokens", "ctx_request_id", "opaque_state",
    ),
    "tensorrt_llm.llmapi:CacheTransceiverConfig": ("backend", "kv_transfer_timeout_ms"),
    "tensorrt_llm.llmapi:GuidedDecodingParams": ("grammar",),
    "tensorrt_llm.llmapi:LoRARequest": ("lora_name", "lora_int_id", "lora_path"),
    "tensorrt_llm.llmapi:RequestError": (),
    "tensorrt_llm.llmapi:SamplingParams": (
        "end_id", "max_tokens", "min_tokens", "stop_token_ids", "bad_token_ids",
        "include_stop_str_in_output", "temperature", "top_k", "top_p", "min_p", "seed",
        "presence_penalty", "frequency_penalty", "repetition_penalty", "detokenize",
        "embedding_bias", "guided_decoding",
    ),
    "tensorrt_llm.llmapi:KvCacheConfig": (
        "enable_block_reuse", "event_buffer_max_size", "tokens_per_block", "dtype",
        "free_gpu_memory_fraction", "max_gpu_total_bytes",
    ),
    "tensorrt_llm.llmapi.llm_args:TorchLlmArgs": (
        *_ARGUMENTS, "enable_chunked_prefill", "enable_iter_perf_stats", "sampler_type",
        "cuda_graph_config", "enable_attention_dp", "guided_decoding_backend", "lora_config",
        "disable_overlap_scheduler",
    ),
    "tensorrt_llm.llmapi.llm_args:TrtLlmArgs": (*_ARGUMENTS, "enable_chunked_prefill"),
    "tensorrt_llm.llmapi.llm_utils:update_llm_args_with_extra_dict": ("llm_args", "llm_args_dict"),
}  # fmt: skip


def describe_installation() -> str:
    require_package("tensorrt_llm", "tensorrt-llm")
    try:
        import tensorrt_llm
    except (ImportError, OSError) as error:
        if "libcuda" not in str(error):
            raise
        raise StartError(f"TensorRT-LLM needs an NVIDIA GPU and its driver: {error}") from None
    installed = f"TensorRT-LLM {tensorrt_llm.__version__}"
    if missing := list(_missing()):
        raise StartError(f"{installed} lacks what the worker uses: {', '.join(missing)}")
    return installed


def _missing() -> Iterator[str]:
    for place, names in USED.items():
        module, path = place.split(":")
        try:
            found: Any = importlib.import_module(module)
            for part in path.split("."):
                found = getattr(found, part)
        except (ImportError, AttributeError):
            yield f"{module}.{path}"
            continue
        offered = {*dir(found), *getattr(found, "model_fields", ())}
        if not offered.issuperset(names):
            offered.update(inspect.signature(found).parameters)
        yield from (f"{name} of {path}" for name in names if name not in offered)


if __name__ == "__main__":
    run_check(describe_installation)
