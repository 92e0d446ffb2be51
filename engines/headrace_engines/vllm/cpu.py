"""Threads and memory for vLLM's CPU build, which by default takes most of a host for itself."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..contract.launch import StartError
from ..contract.machine import core_of

_BINDING = "VLLM_CPU_OMP_THREADS_BIND"
_OWN_PROCESS = "VLLM_ENABLE_V1_MULTIPROCESSING"
# vLLM keeps a core back for its scheduler. Only a host larger than this can spare one.
_SMALL_HOST_CPUS = 8
# For three interpreters with torch, activations and logits.
_WORKING_BYTES = 2 << 30
# Other programs live on a CPU host too.
_SHARE_OF_SPARE = 0.5


def thread_variables(
    environment: Mapping[str, str], cpus: Sequence[int], pinned: bool, ranks: int
) -> dict[str, str]:
    """What to add to the environment of vLLM's processes, for them to compute on `cpus`."""
    variables = {}
    preloaded = environment.get("LD_PRELOAD", "")
    intel_openmp = Path(sys.prefix, "lib/libiomp5.so")
    if "omp" not in preloaded and intel_openmp.exists():
        variables["LD_PRELOAD"] = preloaded = f"{intel_openmp}:{preloaded}".rstrip(":")
    if not pinned and (_BINDING in environment or len(cpus) > _SMALL_HOST_CPUS):
        return variables
    cores = _one_thread_of_each_core(cpus)
    each = len(cores) // ranks
    if not each:
        raise StartError(f"{ranks} ranks need a core each, and this worker has {len(cores)}")
    groups = [",".join(map(str, cores[rank * each : (rank + 1) * each])) for rank in range(ranks)]
    variables[_BINDING] = "|".join(groups)
    if ranks == 1 and "iomp" in preloaded and _OWN_PROCESS not in environment:
        # vLLM gives even a lone rank a process of its own, only to set these for it, and then the
        # scheduler spins on a core while it waits for each step.
        variables |= {
            _OWN_PROCESS: "0",
            "OMP_NUM_THREADS": str(len(cores)),
            "KMP_AFFINITY": f"granularity=fine,explicit,proclist=[{groups[0]}]",
            "KMP_BLOCKTIME": "5",
            "KMP_TPAUSE": "0",
        }
    return variables


def cache_bytes(
    available_bytes: int, weight_bytes: int, share: float, one_context_bytes: int, sequences: int
) -> int:
    """At least one context, and no more than all sequences could fill."""
    spare = available_bytes - weight_bytes - _WORKING_BYTES
    wanted = min(int(spare * share * _SHARE_OF_SPARE), one_context_bytes * sequences)
    return max(wanted, one_context_bytes)


def _one_thread_of_each_core(cpus: Sequence[int]) -> list[int]:
    """Hyper-threads of one core share the units that the kernels saturate."""
    cores: dict[str, int] = {}
    for cpu in sorted(cpus):
        cores.setdefault(core_of(cpu), cpu)
    return list(cores.values())
