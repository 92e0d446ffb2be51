"""The memory that one rank of an LLM's worker needs, by its engine and its options."""

from collections.abc import Mapping
from dataclasses import dataclass

from headrace.repository.placement.outline import Outline
from headrace.repository.source import EMBEDDED, WorkerGroup
from headrace_engines.contract import sizing
from headrace_engines.contract.embedded_options import parse_options
from headrace_engines.contract.shards import Shape
from headrace_engines.contract.sizing import BLOCK_SIZE, Demand

UTILIZATION = "gpu_memory_utilization"
CACHE_BYTES = "kv_cache_memory_bytes"
_SIZES = (
    *("max_model_len", "max_num_seqs", CACHE_BYTES),
    *("tensor_parallel_size", "pipeline_parallel_size"),
)
# Any other option of vLLM's or TensorRT-LLM's may make a model smaller than we can tell.
_FOLLOWED = {
    *(*_SIZES, UTILIZATION, "dtype", "device", "max_num_batched_tokens", "enable_prefix_caching"),
    *("enforce_eager", "trust_remote_code", "disable_log_requests", "enable_chunked_prefill"),
    *("enable_lora", "max_loras", "max_cpu_loras", "max_lora_rank", "block_size", "seed"),
    "allow_pickle",
}
# A checkpoint may hold layers that are not loaded, such as those for speculation.
_SURELY_LOADED = 0.9


@dataclass(frozen=True)
class Footprint:
    floor_bytes: int = 0
    """With less, it certainly cannot start. Only this is ever a reason to refuse."""

    least_bytes: int = 0
    """What it should have: its weights, its work and one full context."""

    most_bytes: int | None = None
    """What it can use. None is all that it gets."""

    utilization: float | None = None
    """The operator's."""

    demand: Demand | None = None
    is_exact: bool = False
    """The engine sizes its cache by `demand`, and by the same function."""


def count_of(options: Mapping[str, object], name: str) -> int | None:
    """The engine reports a value that is no count."""
    value = options.get(name)
    is_count = isinstance(value, int | float) and value is not True and 1 <= value < 1 << 62
    return int(value) if is_count and isinstance(value, int | float) else None


def ranks_of(options: Mapping[str, object]) -> int:
    sizes = [count_of(options, f"{way}_parallel_size") or 1 for way in ("tensor", "pipeline")]
    return sizes[0] * sizes[1]


def footprint_of(group: WorkerGroup, outline: Outline, *, on_gpu: bool) -> Footprint:
    options, is_embedded = group.options, group.engine == EMBEDDED
    demand = _demand(group, outline, on_gpu=on_gpu)
    working = sizing.GPU_WORKING_BYTES if on_gpu else sizing.cpu_room(0, 1).working_bytes
    context = demand.max_model_len or demand.max_positions
    context_bytes = -(-context // BLOCK_SIZE) * demand.block_bytes
    cache_bytes = demand.kv_cache_memory_bytes
    fixed = demand.weight_bytes + working
    is_followed = all(count_of(options, name) for name in _SIZES if name in options) and (
        is_embedded or options.keys() <= _FOLLOWED
    )
    is_exact = is_followed and is_embedded and outline.is_llama and group.draft is None
    if is_exact:
        floor = fixed + demand.least_cache_bytes
    elif not (is_followed and outline.is_text_only and (on_gpu or is_embedded)):
        floor = 0
    elif outline.is_llama:
        # vLLM wants room for one full context.
        is_sized = group.engine == "vllm" and not outline.has_windows
        floor = demand.weight_bytes + (cache_bytes or context_bytes) * is_sized
    else:
        floor = int(demand.weight_bytes * _SURELY_LOADED) if outline.stored_bytes else 0
    most_cache = cache_bytes or (demand.max_num_seqs * context_bytes if is_exact else None)
    given = options.get(UTILIZATION)
    # TensorRT-LLM's is of the free memory, and vLLM lets a cache's size override it.
    binds = is_embedded or (group.engine == "vllm" and not cache_bytes)
    return Footprint(
        floor,
        max(floor, fixed + (cache_bytes or context_bytes)),
        None if most_cache is None else fixed + most_cache,
        float(given) if binds and isinstance(given, int | float) and 0 < given <= 1 else None,
        demand,
        is_exact,
    )


def _adapter_elements(shape: Shape, options: Mapping[str, object], ranks: int) -> int:
    """On a GPU, the embedded engine keeps room for both factors of each layer's seven matrices."""
    heads = -(-shape.heads // ranks) + -(-shape.kv_heads // ranks)
    inner = -(-shape.intermediate_size // ranks)
    sides = 7 * shape.hidden_size + 2 * heads * shape.head_dim + 3 * inner
    settled = parse_options(options, on_gpu=True)
    return shape.layers * sides * settled.max_loras * settled.max_lora_rank


def _demand(group: WorkerGroup, outline: Outline, *, on_gpu: bool) -> Demand:
    options, shape = group.options, outline.shape
    ranks, stages = (
        count_of(options, f"{way}_parallel_size") or 1 for way in ("tensor", "pipeline")
    )
    dtype = options.get("dtype") or "auto"
    # The other engines halve a float32 checkpoint.
    stays_wide = dtype == "auto" and outline.is_float32 and group.engine == EMBEDDED
    width = 4 if stays_wide or dtype in ("float32", "float") else 2
    if shape is None or (outline.stored_bytes and not outline.is_llama):
        weights = outline.stored_bytes * min(width / 4 if outline.is_float32 else 1, 1) / ranks
    else:
        weights = shape.rank_weight_bytes(ranks, width, options.get("quantization"))
    if shape and on_gpu and group.engine == EMBEDDED and options.get("enable_lora") is True:
        weights += _adapter_elements(shape, options, ranks) * width
    token_bytes = shape.rank_token_elements(ranks) * width // stages if shape else 0
    is_tuned = group.engine == EMBEDDED and outline.is_llama and dtype not in ("float16", "half")
    if shape and is_tuned and not on_gpu:
        is_narrow = options.get("kv_cache_dtype") == "int8"
        token_bytes = shape.rank_tuned_token_bytes(ranks, 1 if is_narrow else width)
    return Demand(
        int(weights / stages),
        token_bytes * BLOCK_SIZE,
        outline.max_positions,
        count_of(options, "max_num_seqs") or sizing.default_max_num_seqs(on_gpu=on_gpu),
        count_of(options, "max_model_len"),
        count_of(options, CACHE_BYTES),
    )
