"""The keys of model.json that the embedded engine takes. They are vLLM's, but for `num_threads`.

The server refuses by them too, before anything is downloaded.
"""

import difflib
import json
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Literal, TypeVar

from .launch import StartError
from .sizing import GPU_MEMORY_UTILIZATION, default_max_num_seqs

_T = TypeVar("_T")

Device = Literal["cpu", "cuda"]
Quantization = Literal["int8", "int4"]
Method = Literal["ngram", "draft_model"]
Dtype = Literal["float32", "bfloat16", "float16"]
KvCacheDtype = Literal["int8"]

_DTYPES: dict[str, Dtype | None] = {
    "auto": None,
    "bfloat16": "bfloat16",
    "float32": "float32",
    "float": "float32",
    "float16": "float16",
    "half": "float16",
}
_QUANTIZATIONS: dict[str, Quantization] = {"int8": "int8", "int4": "int4"}
_KV_CACHE_DTYPES: dict[str, KvCacheDtype | None] = {"auto": None, "int8": "int8"}
_DEVICES: dict[str, Device | None] = {"auto": None, "cpu": "cpu", "cuda": "cuda"}
_METHODS: dict[str, Method] = {"ngram": "ngram", "draft_model": "draft_model"}
_MAX_THREADS = 256
_MAX_GUESSES = 64
_MAX_RANKS = 64
_MAX_ADAPTERS = 4096
_MAX_LORA_RANK = 512
_MAX_TOKENS = 1 << 24


@dataclass(frozen=True)
class SpeculativeConfig:
    method: Method
    model: str | None
    """The draft's folder. The server turns a hub name into one."""

    quantization: Quantization | None
    num_speculative_tokens: int
    prompt_lookup_min: int
    prompt_lookup_max: int


@dataclass(frozen=True)
class Options:
    """None leaves the choice to the checkpoint or the machine."""

    dtype: Dtype | None
    quantization: Quantization | None
    kv_cache_dtype: KvCacheDtype | None
    max_model_len: int | None
    max_num_seqs: int
    max_num_batched_tokens: int
    kv_cache_memory_bytes: int | None
    enable_prefix_caching: bool
    num_threads: int | None
    trust_remote_code: bool
    device: Device | None
    gpu_memory_utilization: float
    tensor_parallel_size: int
    pipeline_parallel_size: int
    enable_lora: bool
    max_loras: int
    """In one step."""

    max_cpu_loras: int
    """Kept in memory."""

    max_lora_rank: int
    speculative_config: SpeculativeConfig | None


def parse_options(given: Mapping[str, object], *, on_gpu: bool = False) -> Options:
    """Where the model runs decides some defaults."""
    _refuse_unknown(given, Options, "the embedded engine")
    if (stages := _count(given, "pipeline_parallel_size", _MAX_RANKS) or 1) > 1:
        raise StartError(
            f"pipeline_parallel_size is {stages}, but the embedded engine has no pipeline "
            "parallelism: use tensor_parallel_size, or vLLM"
        )
    # A GPU sets memory aside for adapters. A CPU pays only for those in use.
    max_loras = _count(given, "max_loras", _MAX_ADAPTERS) or (4 if on_gpu else 16)
    max_cpu_loras = _count(given, "max_cpu_loras", _MAX_ADAPTERS) or max_loras
    if max_cpu_loras < max_loras:
        if given.get("max_loras") is not None:
            raise _wrong("max_cpu_loras", max_cpu_loras, f"at least max_loras, {max_loras}")
        max_loras = max_cpu_loras
    return Options(
        dtype=_choice(given, "dtype", _DTYPES),
        quantization=_choice(given, "quantization", _QUANTIZATIONS),
        kv_cache_dtype=_choice(given, "kv_cache_dtype", _KV_CACHE_DTYPES),
        max_model_len=_count(given, "max_model_len", _MAX_TOKENS),
        max_num_seqs=_count(given, "max_num_seqs", 1 << 16) or default_max_num_seqs(on_gpu=on_gpu),
        # A CPU is saturated long before this, and a larger step only makes running streams wait.
        max_num_batched_tokens=_count(given, "max_num_batched_tokens", 1 << 20)
        or (2048 if on_gpu else 256),
        kv_cache_memory_bytes=_count(given, "kv_cache_memory_bytes", 1 << 50),
        enable_prefix_caching=_switch(given, "enable_prefix_caching", default=True),
        num_threads=_count(given, "num_threads", _MAX_THREADS),
        trust_remote_code=_switch(given, "trust_remote_code", default=False),
        device=_choice(given, "device", _DEVICES),
        gpu_memory_utilization=_fraction(given, "gpu_memory_utilization") or GPU_MEMORY_UTILIZATION,
        tensor_parallel_size=_count(given, "tensor_parallel_size", _MAX_RANKS) or 1,
        pipeline_parallel_size=stages,
        enable_lora=_switch(given, "enable_lora", default=not on_gpu),
        max_loras=max_loras,
        max_cpu_loras=max_cpu_loras,
        max_lora_rank=_count(given, "max_lora_rank", _MAX_LORA_RANK)
        or (16 if on_gpu else _MAX_LORA_RANK),
        speculative_config=_speculative_config(given.get("speculative_config")),
    )


def refuse_split(options: Options) -> None:
    if not options.enable_prefix_caching:
        raise StartError("prefill cannot be split off with enable_prefix_caching set to false")


def _speculative_config(given: object) -> SpeculativeConfig | None:
    if given is None:
        return None
    if not isinstance(given, dict):
        raise _wrong("speculative_config", given, 'an object, such as {"method": "ngram"}')
    _refuse_unknown(given, SpeculativeConfig, "the embedded engine's speculative_config")
    if not isinstance(model := given.get("model"), str | None):
        raise _wrong("model", model, "a hub name or a folder")
    method = _choice(given, "method", _METHODS) or ("draft_model" if model else None)
    if method != ("draft_model" if model else "ngram"):
        raise StartError('speculative_config needs either "method": "ngram" or a draft "model"')
    shortest = _count(given, "prompt_lookup_min", _MAX_GUESSES) or 1
    longest = _count(given, "prompt_lookup_max", _MAX_GUESSES) or max(shortest, 8)
    if longest < shortest:
        raise _wrong("prompt_lookup_max", longest, f"at least prompt_lookup_min, {shortest}")
    return SpeculativeConfig(
        method,
        model,
        # A draft need only be nearly right, and its time is all in reading its weights.
        _choice({"quantization": "int8", **given}, "quantization", _QUANTIZATIONS),
        _count(given, "num_speculative_tokens", _MAX_GUESSES) or 15,
        shortest,
        longest,
    )


def _refuse_unknown(
    given: Mapping[str, object], kind: type[Options | SpeculativeConfig], owner: str
) -> None:
    known = [field.name for field in fields(kind)]
    for name in given:
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            hint = f"did you mean {close[0]!r}?" if close else f"it has {', '.join(known)}"
            raise StartError(f"{owner} has no option {name!r}; {hint}")


def _choice(given: Mapping[str, object], name: str, choices: Mapping[str, _T | None]) -> _T | None:
    value = given.get(name)
    if value is None:
        return None
    if not isinstance(value, str) or value not in choices:
        raise _wrong(name, value, f"one of {', '.join(choices)}")
    return choices[value]


def _count(given: Mapping[str, object], name: str, most: int) -> int | None:
    value = given.get(name)
    if value is None:
        return None
    # JSON has one kind of number, so 2e9 counts.
    whole = isinstance(value, int) or (isinstance(value, float) and value.is_integer())
    if isinstance(value, int | float) and whole and value is not True and 1 <= value <= most:
        return int(value)
    raise _wrong(name, value, f"a whole number from 1 to {most}")


def _fraction(given: Mapping[str, object], name: str) -> float | None:
    value = given.get(name)
    if value is None:
        return None
    if isinstance(value, int | float) and value is not True and 0 < value <= 1:
        return float(value)
    raise _wrong(name, value, "a number above 0, and at most 1")


def _switch(given: Mapping[str, object], name: str, *, default: bool) -> bool:
    value = given.get(name)
    if value is None:
        return default
    if not isinstance(value, bool):
        raise _wrong(name, value, "true or false")
    return value


def _wrong(name: str, value: object, wanted: str) -> StartError:
    return StartError(f"{name} must be {wanted}, not {json.dumps(value)}")
