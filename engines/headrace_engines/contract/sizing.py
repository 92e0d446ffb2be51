"""How large the embedded engine's KV cache and context can be. All bytes are of one rank.

The engine allocates by this, and the server plans and refuses by it before anything loads.
"""

from dataclasses import dataclass

from .launch import StartError

BLOCK_SIZE = 16
GPU_MEMORY_UTILIZATION = 0.9

# For the interpreter, activations and logits; on a GPU, for CUDA's context and graphs too.
_CPU_WORKING_BYTES = 256 << 20
GPU_WORKING_BYTES = 2 << 30
# Other programs live on a CPU host too.
_SHARE_OF_SPARE = 0.5
_LEAST_CONTEXT = 256


@dataclass(frozen=True)
class Demand:
    weight_bytes: int
    block_bytes: int
    max_positions: int
    max_num_seqs: int
    max_model_len: int | None = None
    kv_cache_memory_bytes: int | None = None

    @property
    def least_cache_bytes(self) -> int:
        least_context = self.max_model_len or min(self.max_positions, _LEAST_CONTEXT)
        return self.kv_cache_memory_bytes or _blocks_for(least_context) * self.block_bytes


@dataclass(frozen=True)
class Room:
    available_bytes: int
    working_bytes: int
    cache_share: float
    """Of what the weights and the work leave."""

    remedy: str = "use int8 quantization"
    """For weights that do not fit."""


@dataclass(frozen=True)
class Sizes:
    blocks: int
    max_model_len: int


def default_max_num_seqs(*, on_gpu: bool) -> int:
    return 256 if on_gpu else 64


def cpu_room(available_bytes: int, share: float, ranks: int = 1) -> Room:
    """`share` is this worker's part of the spare memory."""
    return Room(available_bytes // ranks, _CPU_WORKING_BYTES, share * _SHARE_OF_SPARE)


def gpu_room(total_bytes: int, utilization: float | None) -> Room:
    """As in vLLM, the utilization is of all the device's memory, whoever else is on it."""
    available_bytes = int(total_bytes * (utilization or GPU_MEMORY_UTILIZATION))
    remedy = "raise gpu_memory_utilization or tensor_parallel_size"
    return Room(available_bytes, GPU_WORKING_BYTES, 1, remedy)


def plan_sizes(demand: Demand, room: Room) -> Sizes:
    """Raises StartError. Any one sequence fits in the result."""
    context = demand.max_model_len or demand.max_positions
    if context > demand.max_positions:
        raise StartError(
            f"max_model_len is {context}, but the model has only {demand.max_positions} positions"
        )
    cache_bytes = demand.least_cache_bytes
    spare = room.available_bytes - demand.weight_bytes - room.working_bytes
    if cache_bytes > spare:
        raise StartError(
            f"too little memory: {size_text(room.available_bytes)} is available, but the weights "
            f"need {size_text(demand.weight_bytes)}, the KV cache {size_text(cache_bytes)} and "
            f"the engine {size_text(room.working_bytes)}; lower kv_cache_memory_bytes or "
            f"max_model_len, or {room.remedy}"
        )
    if demand.kv_cache_memory_bytes is None:
        most_useful = demand.max_num_seqs * _blocks_for(context) * demand.block_bytes
        cache_bytes = max(cache_bytes, min(int(spare * room.cache_share), most_useful))
    blocks = cache_bytes // demand.block_bytes
    if blocks < (least := _blocks_for(demand.max_model_len or 1)):
        raise StartError(
            f"kv_cache_memory_bytes is {cache_bytes}, which holds {blocks * BLOCK_SIZE} tokens; "
            f"a context of {demand.max_model_len or BLOCK_SIZE} needs {least * demand.block_bytes}"
        )
    return Sizes(blocks, min(context, blocks * BLOCK_SIZE))


def size_text(count: float) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"


def _blocks_for(tokens: int) -> int:
    return -(-tokens // BLOCK_SIZE)
