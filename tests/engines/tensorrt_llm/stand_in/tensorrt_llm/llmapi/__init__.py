"""Stand-in."""

from .llm import LLM
from .llm_args import (
    CacheTransceiverConfig,
    DisaggregatedParams,
    GuidedDecodingParams,
    KvCacheConfig,
    LoRARequest,
    SamplingParams,
)
from .result import CompletionOutput, RequestError, RequestOutput

__all__ = [
    "LLM",
    "CacheTransceiverConfig",
    "CompletionOutput",
    "DisaggregatedParams",
    "GuidedDecodingParams",
    "KvCacheConfig",
    "LoRARequest",
    "RequestError",
    "RequestOutput",
    "SamplingParams",
]
