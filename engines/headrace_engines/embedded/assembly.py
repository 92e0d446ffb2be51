"""Puts an engine together around a loaded runner, and says what it can do."""

from ..contract import CONTRACT_VERSION
from ..contract import engine_pb2 as pb
from ..contract.launch import WorkerSpec
from ..contract.sizing import Sizes
from .blocks import BlockPool
from .engine import EmbeddedEngine
from .options import Options
from .runner import BLOCK_SIZE, Runner
from .scheduler import Limits, Scheduler


def build_engine(
    spec: WorkerSpec, options: Options, runner: Runner, sizes: Sizes
) -> EmbeddedEngine:
    facts = runner.facts
    limits = Limits(
        BLOCK_SIZE,
        options.max_num_seqs,
        options.max_num_batched_tokens,
        prefix_caching=options.enable_prefix_caching and facts.paged,
    )
    description = pb.Description(
        contract_version=CONTRACT_VERSION,
        engine="embedded",
        compute_path=facts.compute_path,
        features=[pb.FEATURE_RESUME, *([pb.FEATURE_CACHE_EVENTS] if limits.prefix_caching else [])],
        vocab_size=facts.vocab_size,
        max_model_len=sizes.max_model_len,
        max_num_seqs=options.max_num_seqs,
        max_num_batched_tokens=options.max_num_batched_tokens,
        block_size=BLOCK_SIZE,
        total_blocks=sizes.blocks,
        weight_bytes=facts.weight_bytes,
        kv_cache_bytes=sizes.blocks * facts.block_bytes,
    )
    return EmbeddedEngine(runner, Scheduler(BlockPool(sizes.blocks), limits), description)
