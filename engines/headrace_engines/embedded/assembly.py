"""Puts an engine together around a loaded runner, and says what it can do."""

import logging
import time
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from ..contract import CONTRACT_VERSION
from ..contract import engine_pb2 as pb
from ..contract.embedded_options import Options, refuse_split
from ..contract.launch import StartError, WorkerSpec
from ..contract.sizing import Sizes
from .adapters import Adapters
from .blocks import BlockPool
from .engine import EmbeddedEngine, Parts
from .inbox import Inbox
from .preparation import Preparation
from .runner import BLOCK_SIZE, AdapterHolder, BlockMover, DeviceRunner, MediaReader, Runner
from .scheduler import Limits, Scheduler
from .speculation.checking import Speculation
from .speculation.guesser import Guesser
from .stream import Gate
from .transfer.fetching import Fetching
from .transfer.offers import Offers

if TYPE_CHECKING:
    from .grammar import Grammars

_ALWAYS = (
    pb.FEATURE_RESUME,
    pb.FEATURE_LOGPROBS,
    pb.FEATURE_PROMPT_LOGPROBS,
    pb.FEATURE_LOGIT_BIAS,
)

log = logging.getLogger(__name__)


def build_engine(
    spec: WorkerSpec,
    options: Options,
    runner: Runner | DeviceRunner,
    sizes: Sizes,
    guesser: Guesser | None = None,
) -> EmbeddedEngine:
    """Raises StartError."""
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
        features=_ALWAYS,
        vocab_size=facts.vocab_size,
        max_model_len=sizes.max_model_len,
        max_num_seqs=options.max_num_seqs,
        max_num_batched_tokens=options.max_num_batched_tokens,
        block_size=BLOCK_SIZE,
        total_blocks=sizes.blocks,
        weight_bytes=facts.weight_bytes,
        kv_cache_bytes=sizes.blocks * facts.block_bytes,
    )
    inbox, pool, features = Inbox(), BlockPool(sizes.blocks), description.features
    if limits.prefix_caching:
        features.append(pb.FEATURE_CACHE_EVENTS)
    if grammars := _grammars(spec, facts.vocab_size):
        features.append(pb.FEATURE_GRAMMAR)
    if reader := runner if facts.media and isinstance(runner, MediaReader) else None:
        features.append(pb.FEATURE_MEDIA)
    gates: list[Gate] = []
    offer = None
    if spec.role != "both":
        mover = _mover(runner, options)
        features.append(pb.FEATURE_KV_TRANSFER)
        description.kv_format = f"embedded, {BLOCK_SIZE} tokens, {facts.kv_format}"
        if spec.role == "prefill":
            description.role = pb.ROLE_PREFILL
            offer = Offers(spec, description, inbox, pool, mover).offer
        else:
            description.role = pb.ROLE_DECODE
            gates.append(Fetching(spec, description, inbox, pool, mover))
    if facts.adapters and isinstance(runner, AdapterHolder):
        features.append(pb.FEATURE_ADAPTER)
        gates.append(Adapters(inbox, runner, options.max_loras, options.max_cpu_loras))
    scheduler, speculation = Scheduler(pool, limits), None
    if guesser and options.speculative_config and not isinstance(runner, DeviceRunner):
        most = options.speculative_config.num_speculative_tokens
        speculation = Speculation(runner, scheduler, guesser, most, time.perf_counter)
    preparation = Preparation(inbox, description, grammars, reader)
    parts = Parts(inbox, preparation, tuple(gates), offer, speculation)
    return EmbeddedEngine(runner, scheduler, description, parts)


def _grammars(spec: WorkerSpec, vocab_size: int) -> "Grammars | None":
    tokenizer = Path(spec.tokenizer or spec.checkpoint) / "tokenizer.json"
    if not (tokenizer.exists() and find_spec("llguidance")):
        return None
    from .grammar import Grammars

    try:
        return Grammars(tokenizer, vocab_size)
    except (OSError, ValueError, KeyError) as error:
        log.warning("grammars are off, as llguidance cannot use the tokenizer: %s", error)
        return None


def _mover(runner: Runner | DeviceRunner, options: Options) -> BlockMover:
    if not (runner.facts.kv_format and runner.facts.paged and isinstance(runner, BlockMover)):
        raise StartError("prefill cannot be split off, as this model's state is not in KV blocks")
    refuse_split(options)
    return runner
