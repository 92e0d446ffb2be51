"""Starts TensorRT-LLM on a Hugging Face checkpoint or a built engine, and describes it."""

import json
import os
import socket
import time
from pathlib import Path
from typing import Any

import psutil
import tensorrt_llm
from tensorrt_llm._tensorrt_engine import LLM as TensorRtLlm
from tensorrt_llm.llmapi import LLM, KvCacheConfig, SamplingParams
from tensorrt_llm.llmapi.llm_args import TorchLlmArgs, TrtLlmArgs
from tensorrt_llm.llmapi.llm_utils import update_llm_args_with_extra_dict

from ..contract import CONTRACT_VERSION
from ..contract import engine_pb2 as pb
from ..contract.launch import StartError, WorkerSpec, scratch_folder
from ..contract.weights import weight_bytes
from ..outside.adapter_copies import AdapterCopies
from ..outside.handover import ROLES, kv_format, prepare_network
from ..outside.streams import Streams
from ..outside.terms import tokenizer_folder
from .adapters import TensorRtLoader
from .backend import TensorRtBackend
from .options import TRANSCEIVER, llm_arguments, with_grammars, with_role
from .requests import Requests
from .sampling import NO_END_ID

_STATS_TIMEOUT_S = 60.0
# What the engine takes when it is told nothing.
_DEFAULT_BATCH_SIZE = 2048
_ADAPTERS_KEPT = 8


def load_backend(spec: WorkerSpec, streams: Streams) -> TensorRtBackend:
    checkpoint = Path(spec.checkpoint)
    built = _uses_tensorrt(checkpoint, spec.options.get("backend"))
    known = (TrtLlmArgs if built else TorchLlmArgs).model_fields
    arguments = llm_arguments(spec.options, known, KvCacheConfig.model_fields, built)
    arguments = with_grammars(arguments, None if built else tokenizer_folder(spec))
    arguments = with_role(arguments, spec.role)
    if spec.role != "both":
        _prepare_network(spec)
    cache = KvCacheConfig(**arguments.pop("kv_cache_config"))
    # Makes objects of the nested configurations, as Triton's backend has it do.
    arguments = update_llm_args_with_extra_dict({}, arguments)
    arguments |= {"model": spec.checkpoint, "kv_cache_config": cache}
    llm = (TensorRtLlm if built else LLM)(**arguments)
    # With attention in data parallel, each rank has a cache of its own, and requests go to any.
    events = cache.enable_block_reuse and cache.event_buffer_max_size > 0
    events = events and not arguments.get("enable_attention_dp")
    full_sampler = built or arguments["sampler_type"] == "TRTLLMSampler"
    lora = None if built else arguments.get("lora_config")
    features = {
        pb.FEATURE_CACHE_EVENTS: events,
        pb.FEATURE_LOGIT_BIAS: full_sampler,
        pb.FEATURE_GRAMMAR: not built and arguments.get("guided_decoding_backend") == "llguidance",
        pb.FEATURE_ADAPTER: lora is not None,
        pb.FEATURE_KV_TRANSFER: spec.role != "both",
    }
    config = json.loads((checkpoint / "config.json").read_text())
    model = config.get("pretrained_config") or config.get("text_config") or config
    description = _describe(llm, spec, model, config.get("build_config", {}), built)
    description.features.extend(feature for feature, has in features.items() if has)
    adapters = AdapterCopies(
        scratch_folder(Path(spec.socket_path)) / "adapters",
        (lora and lora.max_cpu_loras) or _ADAPTERS_KEPT,
        TensorRtLoader(model, lora),
        streams,
    )
    return TensorRtBackend(llm, description, Requests(description, full_sampler, adapters), streams)


def _prepare_network(spec: WorkerSpec) -> None:
    """The engine takes the address that it gives its peers from an interface's name."""
    prepare_network(spec, TRANSCEIVER)
    ours = {found[4][0] for found in socket.getaddrinfo(spec.peer_host, None)}
    for interface, addresses in psutil.net_if_addrs().items():
        if any(each.address in ours for each in addresses):
            os.environ.setdefault("TRTLLM_UCX_INTERFACE", interface)
            os.environ.setdefault("TRTLLM_NIXL_INTERFACE", interface)
            return
    raise StartError(f"no interface has the address {spec.peer_host}: check --peer-host")


def _uses_tensorrt(checkpoint: Path, backend: object) -> bool:
    has_engine = any(checkpoint.glob("*.engine"))
    if backend not in (None, "pytorch", "tensorrt", "trt"):
        raise StartError(f"backend must be pytorch or tensorrt, not {json.dumps(backend)}")
    if has_engine and backend == "pytorch":
        raise StartError(f"{checkpoint} holds a built engine, which backend pytorch cannot load")
    return has_engine or backend in ("tensorrt", "trt")


def _describe(
    llm: LLM, spec: WorkerSpec, model: dict[str, Any], build: dict[str, Any], built: bool
) -> pb.Description:
    cache = _cache_stats(llm)
    contexts = (
        llm.args.max_seq_len or build.get("max_seq_len") or model.get("max_position_embeddings"),
        cache["maxNumBlocks"] * cache["tokensPerBlock"],
    )
    path = f"TensorRT-LLM {tensorrt_llm.__version__}, {'TensorRT' if built else 'PyTorch'} backend"
    # Its transceiver deals the heads and layers anew, so the ranks need not match.
    layout = path, llm.args.dtype, llm.args.kv_cache_config.dtype, cache["tokensPerBlock"]
    if (ranks := llm.args.tensor_parallel_size * llm.args.pipeline_parallel_size) > 1:
        path += f", {ranks} ranks"
    return pb.Description(
        contract_version=CONTRACT_VERSION,
        engine="tensorrtllm",
        compute_path=path,
        vocab_size=model["vocab_size"],
        max_model_len=min(filter(None, contexts)),
        max_num_seqs=llm.args.max_batch_size or build.get("max_batch_size", _DEFAULT_BATCH_SIZE),
        block_size=cache["tokensPerBlock"],
        total_blocks=cache["maxNumBlocks"],
        weight_bytes=weight_bytes(Path(spec.checkpoint)),
        role=ROLES[spec.role],
        kv_format="" if spec.role == "both" else kv_format("tensorrtllm", layout),
    )


def _cache_stats(llm: LLM) -> dict[str, Any]:
    """The engine tells the size of its cache only in the statistics of a step, so it takes one."""
    llm.generate_async([0], SamplingParams(max_tokens=2, end_id=NO_END_ID)).result()
    deadline = time.monotonic() + _STATS_TIMEOUT_S
    while time.monotonic() < deadline:
        for step in llm.get_stats(timeout=0.1):
            if cache := step.get("kvCacheStats"):
                return dict(cache)
    raise StartError("TensorRT-LLM has started, but gives no statistics of its KV cache")
