"""Which runner a rank gets."""

from __future__ import annotations

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from ..contract.launch import Progress, StartError
from .native import NotTunedError
from .native.runner import NativeRunner
from .options import Options
from .parallel.shard import Shard
from .runner import DeviceRunner, Runner

if TYPE_CHECKING:
    from .parallel.collective import Collective

_INSTALL = "in Headrace's folder, run pip install '.[transformers]'"


def collective_of(rank: int, options: Options) -> Collective | None:
    if options.tensor_parallel_size == 1:
        return None
    if not find_spec("torch"):
        raise StartError(f"tensor_parallel_size needs torch: {_INSTALL}")
    from .parallel.collective import Collective

    return Collective(Shard(rank, options.tensor_parallel_size), "cpu")


def build_runner(
    checkpoint: Path,
    options: Options,
    threads: int,
    collective: Collective | None,
    progress: Progress,
) -> Runner | DeviceRunner:
    max_lora_rank = options.max_lora_rank if options.enable_lora else 0
    try:
        return NativeRunner(
            checkpoint,
            options.dtype,
            options.quantization,
            threads,
            max_lora_rank=max_lora_rank,
            collective=collective,
        )
    except NotTunedError as error:
        reason = str(error)
    if options.quantization:
        raise StartError(f"{options.quantization} needs the tuned path, but {reason}")
    if collective:
        raise StartError(f"tensor_parallel_size needs the tuned path, but {reason}")
    if not (find_spec("torch") and find_spec("transformers")):
        raise StartError(f"{reason}, and the general path needs torch and transformers: {_INSTALL}")
    progress(f"taking the general path, as {reason}", None)
    from .general import GeneralRunner

    return GeneralRunner(
        checkpoint, options.dtype, threads, options.trust_remote_code, max_lora_rank
    )
