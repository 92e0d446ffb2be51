"""Which device a model runs on, and which runner a rank gets."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from ..contract.embedded_options import Options, parse_options
from ..contract.launch import Progress, StartError
from .gpu import choose_device, rehearsing
from .native import NotTunedError
from .native.checkpoint import Checkpoint
from .native.config import read_config
from .native.runner import NativeRunner
from .parallel.shard import Shard
from .runner import DeviceRunner, Runner

if TYPE_CHECKING:
    from .parallel.collective import Collective

_INSTALL = "in Headrace's folder, run pip install '.[transformers]'"

log = logging.getLogger(__name__)


def settle_options(checkpoint: Path, given: Mapping[str, object]) -> Options:
    """With the device chosen, and the defaults that go with it."""
    asked = parse_options(given)
    device = choose_device(asked.device)
    if device == "cuda" and (reason := _not_for_gpu(checkpoint, asked)):
        if asked.device:
            raise StartError(f"device is cuda, but {reason}: set device to cpu, or use vLLM")
        log.warning("running on the CPU, as %s", reason)
        device = "cpu"
    return replace(parse_options(given, on_gpu=device == "cuda"), device=device)


def _not_for_gpu(checkpoint: Path, options: Options) -> str | None:
    try:
        read_config(checkpoint)
        Checkpoint(checkpoint)
    except NotTunedError as error:
        return str(error)
    return (narrow := _only_tuned(options)) and f"{narrow} is only for the CPU"


def _only_tuned(options: Options) -> str | None:
    """What is asked for that only the CPU's own kernels can do."""
    cache = options.kv_cache_dtype
    return options.quantization or (cache and f"kv_cache_dtype {cache}")


def collective_of(rank: int, options: Options) -> Collective | None:
    if options.tensor_parallel_size == 1:
        return None
    if not find_spec("torch"):
        raise StartError(f"tensor_parallel_size needs torch: {_INSTALL}")
    from .parallel.collective import Collective

    on_gpu = options.device == "cuda" and not rehearsing()
    return Collective(Shard(rank, options.tensor_parallel_size), "cuda" if on_gpu else "cpu")


def build_runner(
    checkpoint: Path,
    options: Options,
    threads: int,
    collective: Collective | None,
    progress: Progress,
) -> Runner | DeviceRunner:
    if options.device == "cuda":
        from .gpu.runner import GpuRunner

        return GpuRunner(checkpoint, options, collective)
    max_lora_rank = options.max_lora_rank if options.enable_lora else 0
    try:
        return NativeRunner(
            checkpoint,
            options.dtype,
            options.quantization,
            threads,
            kv_cache_dtype=options.kv_cache_dtype,
            max_lora_rank=max_lora_rank,
            collective=collective,
        )
    except NotTunedError as error:
        reason = str(error)
    if narrow := _only_tuned(options):
        raise StartError(f"{narrow} needs the tuned path, but {reason}")
    if collective:
        raise StartError(f"tensor_parallel_size needs the tuned path, but {reason}")
    if not (find_spec("torch") and find_spec("transformers")):
        raise StartError(f"{reason}, and the general path needs torch and transformers: {_INSTALL}")
    progress(f"taking the general path, as {reason}", None)
    from .general import GeneralRunner

    return GeneralRunner(
        checkpoint, options.dtype, threads, options.trust_remote_code, max_lora_rank
    )
