"""What a running vLLM is and can do, in the contract's terms."""

from pathlib import Path

import vllm
from vllm.config import VllmConfig
from vllm.platforms import current_platform
from vllm.v1.engine.async_llm import AsyncLLM
from vllm.v1.structured_output.backend_guidance import GuidanceBackend

from ..contract import CONTRACT_VERSION
from ..contract import engine_pb2 as pb
from ..contract.launch import StartError, WorkerSpec
from ..contract.weights import weight_bytes
from ..outside.handover import ROLES, kv_format
from . import ranks

SCHEDULER = f"{__package__}.grammars.make_scheduler"


def describe_installation() -> str:
    if not current_platform.device_type:
        raise StartError(
            f"vLLM {vllm.__version__} was built for a GPU, and finds none; for a CPU, install its "
            "makers' CPU wheel with `headrace engines install vllm --from WHEEL`"
        )
    return f"vLLM {vllm.__version__} on {current_platform.device_type.upper()}"


def token_bytes(config: VllmConfig) -> int:
    """Of keys and values, if all layers attend in full. Other designs need less."""
    model = config.model_config
    width = 1 if config.cache_config.cache_dtype.startswith("fp8") else model.dtype.itemsize
    heads = model.get_total_num_hidden_layers() * model.get_total_num_kv_heads()
    return int(2 * heads * model.get_head_size() * width)


def describe(llm: AsyncLLM, spec: WorkerSpec, cache_events: bool) -> pb.Description:
    config = llm.vllm_config
    model, cache = config.model_config, config.cache_config
    # vLLM keeps one block empty, for padding to point at.
    blocks = max(cache.num_gpu_blocks - 1, 0)
    path = f"{describe_installation()}, {str(model.dtype).removeprefix('torch.')}"
    if (count := config.parallel_config.world_size) > 1:
        path += f", {count} ranks"
    features = _features(llm) | {
        pb.FEATURE_CACHE_EVENTS: cache_events,
        pb.FEATURE_KV_TRANSFER: spec.role != "both",
    }
    return pb.Description(
        contract_version=CONTRACT_VERSION,
        engine="vllm",
        compute_path=path,
        features=[feature for feature, has in features.items() if has],
        vocab_size=model.get_vocab_size(),
        max_model_len=model.max_model_len,
        max_num_seqs=config.scheduler_config.max_num_seqs,
        max_num_batched_tokens=config.scheduler_config.max_num_batched_tokens,
        block_size=cache.block_size,
        total_blocks=blocks,
        weight_bytes=weight_bytes(Path(spec.checkpoint)),
        kv_cache_bytes=blocks * cache.block_size * token_bytes(config),
        role=ROLES[spec.role],
        kv_format="" if spec.role == "both" else _kv_format(config),
    )


def _features(llm: AsyncLLM) -> dict[pb.Feature, bool]:
    config = llm.vllm_config
    model = config.model_config
    raw = model.logprobs_mode == "raw_logprobs"
    return {
        pb.FEATURE_LOGPROBS: raw,
        pb.FEATURE_PROMPT_LOGPROBS: raw and not config.cache_config.kv_sharing_fast_prefill,
        pb.FEATURE_LOGIT_BIAS: config.speculative_config is None,
        pb.FEATURE_GRAMMAR: config.scheduler_config.scheduler_cls == SCHEDULER
        and GuidanceBackend.is_tokenizer_supported(llm.renderer.tokenizer),
        pb.FEATURE_ADAPTER: config.lora_config is not None
        and config.parallel_config.worker_extension_cls == ranks.EXTENSION,
        pb.FEATURE_MEDIA: model.supports_multimodal_inputs
        and llm.renderer.mm_processor.info.allowed_mm_limits.get("image", 0) > 0,
    }


def _kv_format(config: VllmConfig) -> str:
    """NIXL's handshake compares the checkpoint's path too."""
    model, cache = config.model_config, config.cache_config
    return kv_format(
        "vllm",
        describe_installation(),
        config.kv_transfer_config.kv_connector,
        (model.model, model.dtype, model.quantization),
        (cache.cache_dtype, cache.block_size),
    )
