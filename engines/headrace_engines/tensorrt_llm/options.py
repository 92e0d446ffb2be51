"""The keys of model.yaml, or of model.json under vLLM's names, as arguments of the LLM API."""

import json
from collections.abc import Collection, Mapping
from typing import Any

from ..contract.launch import Role, StartError
from ..outside.handover import HELD_S
from ..outside.reasons import unknown_option

_ENGINE = "TensorRT-LLM"
_RENAMED = {
    "max_model_len": "max_seq_len",
    "max_num_seqs": "max_batch_size",
    "max_num_batched_tokens": "max_num_tokens",
}
_IN_CACHE_CONFIG = {
    "enable_prefix_caching": "enable_block_reuse",
    "kv_cache_memory_bytes": "max_gpu_total_bytes",
    "gpu_memory_utilization": "free_gpu_memory_fraction",
    "block_size": "tokens_per_block",
    "kv_cache_dtype": "dtype",
}
_IN_LORA_CONFIG = ("max_loras", "max_cpu_loras", "max_lora_rank")
LORA_MODULES = {
    "q_proj": "attn_q",
    "k_proj": "attn_k",
    "v_proj": "attn_v",
    "o_proj": "attn_dense",
    "gate_proj": "mlp_h_to_4h",
    "up_proj": "mlp_gate",
    "down_proj": "mlp_4h_to_h",
}
TRANSCEIVER = "cache_transceiver_config"
_EVENTS_KEPT = 16384
_PYTORCH_DEFAULTS = {
    # Without it, no prompt may be longer than max_num_tokens.
    "enable_chunked_prefill": True,
    # The default sampler takes no seed, penalty or min_p from a request, and does not say so.
    "sampler_type": "TRTLLMSampler",
}


def llm_arguments(
    options: Mapping[str, object], known: Collection[str], cache_known: Collection[str], built: bool
) -> dict[str, Any]:
    """`known` are the arguments of the LLM, and `cache_known` those of its kv_cache_config."""
    given_cache = _mapping(options, "kv_cache_config")
    for name in given_cache:
        if name not in cache_known:
            raise unknown_option(f"{_ENGINE}'s kv_cache_config", name, cache_known)
    arguments: dict[str, Any] = {}
    cache, lora = dict(given_cache), _mapping(options, "lora_config")
    for given, value in options.items():
        name = given.replace("-", "_")
        if name in _IN_CACHE_CONFIG:
            _set_once(cache, _IN_CACHE_CONFIG[name], name, value)
        elif name in _IN_LORA_CONFIG and not built:
            _set_once(lora, name, name, _count(name, value))
        elif name == "enforce_eager" and not built:
            if _is_true(value):
                _set_once(arguments, "cuda_graph_config", name, None)
        elif name in _RENAMED or name in known:
            _set_once(arguments, _RENAMED.get(name, name), name, value)
        elif name != "backend":
            raise unknown_option(
                _ENGINE, given, [*known, *_RENAMED, *_IN_CACHE_CONFIG, *_IN_LORA_CONFIG]
            )
    # The class that is called chooses the backend.
    arguments.pop("backend", None)
    arguments["kv_cache_config"] = {"event_buffer_max_size": _EVENTS_KEPT} | cache
    if not built:
        arguments = _PYTORCH_DEFAULTS | arguments | {"enable_iter_perf_stats": True}
        if _is_true(arguments.pop("enable_lora", False)) or options.get("lora_config"):
            arguments["lora_config"] = {"lora_target_modules": [*LORA_MODULES.values()]} | lora
    return arguments


def with_grammars(arguments: Mapping[str, Any], tokenizer: str | None) -> dict[str, Any]:
    """Only they need the tokenizer."""
    if tokenizer is None or _is_true(arguments.get("skip_tokenizer_init")):
        return {"skip_tokenizer_init": True, **arguments}
    return {"tokenizer": tokenizer, "guided_decoding_backend": "llguidance", **arguments}


def with_role(arguments: Mapping[str, Any], role: Role) -> dict[str, Any]:
    if role == "both":
        return dict(arguments)
    # Without a timeout, blocks that nobody fetches are held for ever.
    transceiver = {"backend": "DEFAULT", "kv_transfer_timeout_ms": HELD_S * 1000}
    return {
        # Overlap would start a second step of a request that is to end with its first.
        **({"disable_overlap_scheduler": True} if role == "prefill" else {}),
        **arguments,
        TRANSCEIVER: transceiver | _mapping(arguments, TRANSCEIVER),
    }


def _mapping(options: Mapping[str, object], name: str) -> dict[str, Any]:
    if not isinstance(given := options.get(name) or {}, dict):
        raise StartError(f"{name} must be a mapping, not {json.dumps(given)}")
    return dict(given)


def _count(name: str, value: object) -> int:
    if not str(value).isdecimal():
        raise StartError(f"{name} must be a whole number, not {json.dumps(value)}")
    return int(str(value))


def _is_true(value: object) -> bool:
    return str(value).lower() == "true"


def _set_once(arguments: dict[str, Any], name: str, given_as: str, value: object) -> None:
    if name in arguments and arguments[name] != value:
        raise StartError(f"{name} is given twice, once as {given_as}, with different values")
    arguments[name] = value
