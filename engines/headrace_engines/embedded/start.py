"""From a worker's specification to a loaded engine."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, cast

from ..contract.embedded_options import Options
from ..contract.launch import Progress, WorkerSpec
from ..contract.machine import available_memory_bytes, usable_cores
from ..contract.sizing import Demand, Sizes, cpu_room, gpu_room, plan_sizes
from .assembly import build_engine
from .choice import build_runner, collective_of, settle_options
from .engine import EmbeddedEngine
from .parallel.followers import Followers
from .parallel.runner import ParallelDeviceRunner, ParallelRunner
from .runner import DeviceRunner, Runner
from .speculation.guesser import Guesser
from .speculation.setup import load_guesser, unloaded_draft

if TYPE_CHECKING:
    from .gpu.runner import GpuRunner

log = logging.getLogger(__name__)


def start_engine(spec: WorkerSpec, progress: Progress) -> EmbeddedEngine:
    options = settle_options(Path(spec.checkpoint), spec.options)
    runner, sizes, guesser = load_models(spec, options, progress)
    if options.max_model_len is None and sizes.max_model_len < runner.facts.max_positions:
        log.warning(
            "the KV cache holds %d tokens, so the context is that and not the model's %d",
            sizes.max_model_len,
            runner.facts.max_positions,
        )
    return build_engine(spec, options, runner, sizes, guesser)


def load_models(
    spec: WorkerSpec, options: Options, progress: Progress
) -> tuple[Runner | DeviceRunner, Sizes, Guesser | None]:
    """All that can be refused is, before a weight is read or another rank started."""
    checkpoint, ranks = Path(spec.checkpoint), options.tensor_parallel_size
    threads = max(1, (options.num_threads or usable_cores(spec.replicas)) // ranks)
    collective = collective_of(0, options)
    runner = build_runner(checkpoint, options, threads, collective, progress)
    draft = unloaded_draft(options, runner, threads)
    sizes = _sizes(spec, options, runner, draft)
    if collective:
        progress(f"starting {ranks} ranks", None)
        group = ParallelDeviceRunner if isinstance(runner, DeviceRunner) else ParallelRunner
        runner = group(runner, Followers(checkpoint, options, threads), collective)
    runner.load(sizes.blocks, options.max_num_batched_tokens, sizes.max_model_len, progress)
    return runner, sizes, load_guesser(options, draft, runner.facts.vocab_size, sizes, progress)


def _sizes(
    spec: WorkerSpec, options: Options, rank: Runner | DeviceRunner, draft: Runner | None
) -> Sizes:
    together = 1 if spec.alone else spec.replicas
    models = [rank.facts, draft.facts] if draft else [rank.facts]
    demand = Demand(
        sum(each.weight_bytes for each in models),
        sum(each.block_bytes for each in models),
        rank.facts.max_positions,
        options.max_num_seqs,
        options.max_model_len,
        options.kv_cache_memory_bytes,
    )
    if options.device == "cuda":
        free_bytes, total_bytes = cast("GpuRunner", rank).device_memory()
        room = gpu_room(total_bytes, options.gpu_memory_utilization)
        # Others on the GPU may have left less than this model's part.
        room = replace(room, available_bytes=min(room.available_bytes, free_bytes))
        return plan_sizes(demand, room)
    available_bytes, share = available_memory_bytes() // together, spec.memory_share * together
    return plan_sizes(demand, cpu_room(available_bytes, share, options.tensor_parallel_size))
