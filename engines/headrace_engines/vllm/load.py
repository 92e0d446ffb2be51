"""Configures vLLM's engine, and starts it."""

import dataclasses
import logging
import os
from pathlib import Path
from typing import Any

from vllm.config import KVEventsConfig, VllmConfig
from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.platforms import current_platform
from vllm.utils.argparse_utils import FlexibleArgumentParser
from vllm.utils.cpu_resource_utils import get_allowed_cpu_list, get_memory_node_info
from vllm.v1.engine.async_llm import AsyncLLM

from ..contract.launch import Progress, StartError, WorkerSpec
from ..contract.weights import weight_bytes
from ..outside.adapter_copies import AdapterCopies
from ..outside.streams import Streams
from ..outside.terms import tokenizer_folder
from . import cpu, ranks
from .adapters import VllmLoader
from .backend import VllmBackend
from .connector import with_connector
from .description import SCHEDULER, describe, describe_installation, token_bytes
from .options import engine_arguments
from .subscriber import Subscriber

_DEFAULTS = {
    "use_tqdm_on_load": False,
    "worker_extension_cls": ranks.EXTENSION,
    # vLLM would keep memory back for them, and the contract carries only images.
    "limit_mm_per_prompt": {"video": 0, "audio": 0},
}
_WITHOUT_TOKENIZER = {"skip_tokenizer_init": True, "language_model_only": True}
_NEEDED = {
    # These put the load and the size of the batch in the engine's message for each step. Nothing
    # reaches a log, for vLLM's loggers are in the front end that this worker stands in for.
    "disable_log_stats": False,
    "enable_logging_iteration_details": True,
    # That cache takes each image that was processed as sent, which one of an aborted stream is not.
    "mm_processor_cache_gb": 0,
}

log = logging.getLogger(__name__)


def load_backend(
    spec: WorkerSpec, scratch: Path, streams: Streams, progress: Progress
) -> VllmBackend:
    installed = describe_installation()
    arguments = _arguments(spec)
    endpoint = f"ipc://{scratch / 'cache-events'}"
    own_events = arguments.get("kv_events_config") is None
    if own_events:
        arguments["kv_events_config"] = KVEventsConfig(
            enable_kv_cache_events=True, endpoint=endpoint, buffer_steps=1
        )
    else:
        log.warning("kv_events_config sends vLLM's cache events elsewhere, so routing lacks them")
    config = _configure(AsyncEngineArgs(**arguments), spec, arguments)
    _configure_grammars(config)

    progress(f"starting {installed}", None)
    # Made outside an event loop, it leaves its own output handler unstarted.
    llm = AsyncLLM.from_vllm_config(config)
    subscriber = None
    if own_events and config.cache_config.enable_prefix_caching:
        subscriber = Subscriber(endpoint, config.cache_config.block_size, streams)
    kept = config.lora_config.max_cpu_loras if config.lora_config else 0
    adapters = AdapterCopies(scratch / "adapters", kept, VllmLoader(llm), streams)
    description = describe(llm, spec, subscriber is not None)
    return VllmBackend(llm, description, streams, adapters, subscriber)


def _arguments(spec: WorkerSpec) -> dict[str, Any]:
    parser = AsyncEngineArgs.add_cli_args(FlexibleArgumentParser())
    flags = {action.dest: action for action in parser._actions}
    known = [field.name for field in dataclasses.fields(AsyncEngineArgs)]
    given = engine_arguments(with_connector(spec), known, flags)
    if (given.get("data_parallel_size") or 1) > 1:
        raise StartError(
            "data_parallel_size would hide several engines behind one worker: use --replicas "
            "or instance_group, so that each is routed to by its own cache and load"
        )
    # Only grammars and the placeholders of images need it.
    tokenizer = None if given.get("skip_tokenizer_init") else tokenizer_folder(spec)
    text = {"tokenizer": tokenizer} if tokenizer else _WITHOUT_TOKENIZER
    return {**_DEFAULTS, **text, **given, **_NEEDED, "model": spec.checkpoint}


def _configure_grammars(config: VllmConfig) -> None:
    grammars = config.structured_outputs_config
    # The server's grammar has the reasoning in it.
    grammars.backend, grammars.enable_in_reasoning = "guidance", True
    if not (config.model_config.skip_tokenizer_init or config.scheduler_config.scheduler_cls):
        config.scheduler_config.scheduler_cls = SCHEDULER


def _configure(args: AsyncEngineArgs, spec: WorkerSpec, given: dict[str, Any]) -> VllmConfig:
    if current_platform.is_cpu():
        count = args.tensor_parallel_size * args.pipeline_parallel_size
        cpus = sorted(os.sched_getaffinity(0))
        os.environ.update(cpu.thread_variables(os.environ, cpus, bool(spec.cores), count))
        if args.enforce_eager:
            # Even so, the first request for logprobs would stop all others for a C++ compiler.
            os.environ.setdefault("TORCH_COMPILE_DISABLE", "1")
    config = args.create_engine_config()
    if (runner := config.model_config.runner_type) != "generate":
        raise StartError(f"vLLM takes this for a {runner} model, which generates no text")
    cache = config.cache_config
    sized = cache.kv_cache_memory_bytes or given.get("gpu_memory_utilization")
    if current_platform.is_cpu() and not sized:
        # A block for the part-filled end, and the one that vLLM keeps empty.
        context = config.model_config.max_model_len + 2 * cache.block_size
        cache.kv_cache_memory_bytes = (
            cpu.cache_bytes(
                get_memory_node_info(get_allowed_cpu_list()[0].numa_node).available_memory,
                weight_bytes(Path(spec.checkpoint)),
                spec.memory_share,
                context * token_bytes(config),
                config.scheduler_config.max_num_seqs,
            )
            // config.parallel_config.world_size
        )
    return config
