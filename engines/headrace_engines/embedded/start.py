"""From a worker's specification to a loaded engine."""

import logging
from importlib.util import find_spec
from pathlib import Path

from ..contract.launch import Progress, StartError, WorkerSpec
from ..contract.machine import available_memory_bytes, usable_cores
from ..contract.sizing import Demand, cpu_room, plan_sizes
from .assembly import build_engine
from .engine import EmbeddedEngine
from .native import NotTunedError
from .native.runner import NativeRunner
from .options import Options, parse_options
from .runner import Runner

log = logging.getLogger(__name__)


def start_engine(spec: WorkerSpec, progress: Progress) -> EmbeddedEngine:
    options = parse_options(spec.options)
    threads = options.num_threads or usable_cores(spec.replicas)
    runner = _choose_runner(Path(spec.checkpoint), options, threads, progress)
    facts = runner.facts
    together = 1 if spec.alone else spec.replicas
    available_bytes = available_memory_bytes() // together
    demand = Demand(
        facts.weight_bytes,
        facts.block_bytes,
        facts.max_positions,
        options.max_num_seqs,
        options.max_model_len,
        options.kv_cache_memory_bytes,
    )
    sizes = plan_sizes(demand, cpu_room(available_bytes, spec.memory_share * together))
    runner.load(sizes.blocks, options.max_num_batched_tokens, sizes.max_model_len, progress)
    if options.max_model_len is None and sizes.max_model_len < facts.max_positions:
        log.warning(
            "the KV cache holds %d tokens, so the context is that and not the model's %d",
            sizes.max_model_len,
            facts.max_positions,
        )
    return build_engine(spec, options, runner, sizes)


def _choose_runner(checkpoint: Path, options: Options, threads: int, progress: Progress) -> Runner:
    try:
        return NativeRunner(checkpoint, options.dtype, options.quantization, threads)
    except NotTunedError as error:
        reason = str(error)
    if options.quantization:
        raise StartError(f"{options.quantization} needs the tuned path, but {reason}")
    if not (find_spec("torch") and find_spec("transformers")):
        raise StartError(
            f"{reason}, and the general path needs torch and transformers: "
            "in Headrace's folder, run pip install '.[transformers]'"
        )
    progress(f"taking the general path, as {reason}", None)
    from .general import GeneralRunner

    return GeneralRunner(checkpoint, options.dtype, threads, options.trust_remote_code)
