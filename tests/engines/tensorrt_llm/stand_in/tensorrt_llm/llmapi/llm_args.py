"""Stand-in: a part of each class of arguments."""

from dataclasses import dataclass, field

from pydantic import BaseModel


class KvCacheConfig(BaseModel, extra="forbid"):
    enable_block_reuse: bool = True
    free_gpu_memory_fraction: float | None = 0.9
    max_gpu_total_bytes: int = 0
    event_buffer_max_size: int = 0
    tokens_per_block: int = 32
    dtype: str = "auto"


class CacheTransceiverConfig(BaseModel, extra="forbid"):
    backend: str | None = None
    max_tokens_in_buffer: int | None = None
    kv_transfer_timeout_ms: int | None = None


@dataclass
class LoraConfig:
    max_lora_rank: int = 64
    lora_target_modules: list[str] = field(default_factory=list)
    max_loras: int | None = None
    max_cpu_loras: int | None = None


class _BaseLlmArgs(BaseModel, extra="forbid"):
    model: str
    tokenizer: str | None = None
    backend: str | None = None
    skip_tokenizer_init: bool = False
    trust_remote_code: bool = False
    dtype: str = "auto"
    tensor_parallel_size: int = 1
    pipeline_parallel_size: int = 1
    kv_cache_config: KvCacheConfig = KvCacheConfig()
    enable_chunked_prefill: bool = False
    enable_attention_dp: bool = False
    max_batch_size: int | None = None
    max_seq_len: int | None = None
    max_num_tokens: int | None = 8192
    enable_lora: bool = False
    lora_config: LoraConfig | None = None
    guided_decoding_backend: str | None = None
    cache_transceiver_config: CacheTransceiverConfig | None = None


class TorchLlmArgs(_BaseLlmArgs):
    cuda_graph_config: dict | None = {}
    sampler_type: str = "auto"
    enable_iter_perf_stats: bool = False
    disable_overlap_scheduler: bool = False


class TrtLlmArgs(_BaseLlmArgs):
    build_config: dict | None = None


@dataclass(slots=True)
class LoRARequest:
    lora_name: str
    lora_int_id: int
    lora_path: str = ""


@dataclass(slots=True, kw_only=True)
class DisaggregatedParams:
    request_type: str | None = None
    first_gen_tokens: list[int] | None = None
    ctx_request_id: int | None = None
    opaque_state: bytes | None = None
    draft_tokens: list[int] | None = None


@dataclass(slots=True, kw_only=True)
class GuidedDecodingParams:
    grammar: str | None = None


@dataclass(slots=True, kw_only=True)
class SamplingParams:
    end_id: int | None = None
    max_tokens: int = 32
    bad_token_ids: list[int] | None = None
    stop_token_ids: list[int] | None = None
    include_stop_str_in_output: bool = False
    top_k: int | None = None
    top_p: float | None = None
    seed: int | None = None
    temperature: float | None = None
    min_tokens: int | None = None
    repetition_penalty: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    prompt_ignore_length: int | None = None
    min_p: float | None = None
    embedding_bias: list[float] | None = None
    guided_decoding: GuidedDecodingParams | None = None
    detokenize: bool = True
