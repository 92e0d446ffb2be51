"""From `speculative_config` to a guesser. All that can be refused is, before any weight is read."""

import sys
import time
from pathlib import Path

from ...contract.embedded_options import Options
from ...contract.launch import Progress, StartError
from ...contract.sizing import Sizes
from ..native import NotTunedError
from ..native.library import best_kernels
from ..native.runner import NativeRunner
from ..runner import DeviceRunner, Runner
from .draft import Draft
from .guesser import Guesser
from .lookup import PromptLookup

# Checkpoints of one family pad their vocabularies to other sizes, by less than this.
_MOST_PADDING = 1024


def unloaded_draft(options: Options, runner: Runner | DeviceRunner, threads: int) -> Runner | None:
    """None if there is to be none. Raises StartError."""
    facts, config = runner.facts, options.speculative_config
    if config is None:
        return None
    if isinstance(runner, DeviceRunner):
        raise StartError("speculative_config is only for the CPU: remove it, or use vLLM")
    if not facts.paged or facts.vocab_size > sys.maxunicode:
        raise StartError("speculative_config cannot be used: this model cannot take back a token")
    if config.model is None:
        return None
    # One pool of threads, or the idle one would spin beside the other.
    kernels = (lambda _: runner.kernels) if isinstance(runner, NativeRunner) else best_kernels
    try:
        draft = NativeRunner(
            Path(config.model), "bfloat16", config.quantization, threads, find_kernels=kernels
        )
    except NotTunedError as error:
        raise StartError(f"a draft model needs the tuned path, but {error}") from None
    if abs(draft.facts.vocab_size - facts.vocab_size) > _MOST_PADDING:
        raise StartError(
            f"the draft model has {draft.facts.vocab_size} tokens, and the model "
            f"{facts.vocab_size}: take one with the same tokenizer"
        )
    return draft


def load_guesser(
    options: Options, draft: Runner | None, vocab_size: int, sizes: Sizes, progress: Progress
) -> Guesser | None:
    config, max_batch_tokens = options.speculative_config, options.max_num_batched_tokens
    if config is None:
        return None
    if draft is None:
        return PromptLookup(config.prompt_lookup_min, config.prompt_lookup_max)
    progress("loading the draft model", None)
    draft.load(sizes.blocks, max_batch_tokens, sizes.max_model_len, lambda *_: None)
    return Draft(draft, vocab_size, max_batch_tokens, time.perf_counter)
