"""The general path's Runner."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy.typing import NDArray
from transformers.utils.logging import disable_progress_bar

from headrace_engines.contract.embedded_options import Dtype
from headrace_engines.contract.launch import StartError
from headrace_engines.contract.refusal import RefusedError
from headrace_engines.embedded.block_bytes import read_blocks, write_blocks
from headrace_engines.embedded.general.adapters import Adapters
from headrace_engines.embedded.general.checkpoint import Checkpoint, explained
from headrace_engines.embedded.general.model import CausalModel
from headrace_engines.embedded.general.paged import PagedPasses, is_pageable
from headrace_engines.embedded.general.unpaged import UnpagedPasses
from headrace_engines.embedded.runner import (
    BLOCK_SIZE,
    Chunk,
    Expanded,
    Logits,
    ModelFacts,
    Progress,
)

if TYPE_CHECKING:
    from headrace_engines.embedded.general.images import Images

# A recurrent state has one size at any length, but memory is planned in blocks. Its cost is
# spread over a sequence of this many.
BLOCKS_PER_STATE = 16

log = logging.getLogger(__name__)


class GeneralRunner:
    _passes: PagedPasses | UnpagedPasses
    _caches: list[NDArray[np.uint8]]

    def __init__(
        self,
        checkpoint: Path,
        dtype: Dtype | None,
        threads: int,
        trust_remote_code: bool,
        max_lora_rank: int = 0,
    ) -> None:
        disable_progress_bar()  # type: ignore[no-untyped-call]
        torch.set_num_threads(threads)
        self._checkpoint = Checkpoint(checkpoint, dtype, trust_remote_code)
        self._max_lora_rank = max_lora_rank
        self._model_type = self._checkpoint.config.model_type
        with explained(f"run a model of type {self._model_type}"), torch.no_grad():
            self.facts = self._measure()

    def load(
        self, blocks: int, max_batch_tokens: int, max_model_len: int, progress: Progress
    ) -> None:
        progress("reading the weights", None)
        with explained("load the weights"):
            module = self._checkpoint.load_model()
            model = CausalModel(module, self._model_type)
        progress("reserving the cache", None)
        with explained("reserve the cache"), torch.inference_mode():
            probe = partial(model, [[0]], [0], None, 1)
            self._adapters = Adapters(module, probe, self._max_lora_rank)
            if self.facts.paged:
                self._passes = PagedPasses(model, probe().cache, blocks)
                self._caches = self._passes.caches
            else:
                self._passes = UnpagedPasses(model)
        if self.facts.media:
            self._images = self._load_images(module, max_model_len)

    def forward(self, chunks: Sequence[Chunk]) -> Logits:
        parts: dict[int, torch.Tensor] = {}
        with torch.inference_mode():
            # A model may reshape its batch as it likes, so a pass has one adapter for all its rows.
            for adapter in dict.fromkeys(chunk.adapter for chunk in chunks):
                own = {i: chunk for i, chunk in enumerate(chunks) if chunk.adapter == adapter}
                with self._adapters.applied(adapter):
                    parts.update(zip(own, self._passes.run(list(own.values())), strict=True))
            logits = torch.cat([parts[index] for index in range(len(chunks))])
            return logits[:, : self.facts.vocab_size].float().contiguous().numpy()

    def forget(self, sequence_id: int) -> None:
        self._passes.forget(sequence_id)

    def read_blocks(self, blocks: Sequence[int]) -> bytes:
        return read_blocks(self._caches, blocks)

    def write_blocks(self, blocks: Sequence[int], data: bytes) -> None:
        write_blocks(self._caches, blocks, data)

    def add_adapter(self, digest: str, folder: Path) -> None:
        self._adapters.add(digest, folder)

    def remove_adapter(self, digest: str) -> None:
        self._adapters.remove(digest)

    def expand(
        self, token_ids: Sequence[int], media: Sequence[bytes], between: Callable[[], None]
    ) -> Expanded:
        if isinstance(self._images, str):
            raise RefusedError(self._images)
        return self._images.expand(token_ids, media, between)

    def _load_images(self, module: torch.nn.Module, max_model_len: int) -> "Images | str":
        """If the model can serve only text, the reason, which clients see."""
        try:
            processor = self._checkpoint.load_processor()
        except StartError as error:
            log.warning("images will be refused: %s", error)
            # What transformers has to add may hold a path.
            return str(error).partition(": ")[0]
        from headrace_engines.embedded.general.images import Images

        return Images(module, processor, max_model_len)

    def _measure(self) -> ModelFacts:
        """Watches the model cache two tokens, as configurations name their sizes in many ways."""
        module = self._checkpoint.hollow_model()
        model = CausalModel(module, self._model_type)
        first = model([[0]], [0], None, 1)
        first_bytes = _tensor_bytes(first.cache)
        token_bytes = _tensor_bytes(model([[0]], [1], first.cache, 1).cache) - first_bytes
        paged = is_pageable(first.cache)
        state_bytes = 0 if paged else first_bytes - token_bytes
        config = self._checkpoint.config.get_text_config(decoder=True)
        dtype = str(self._checkpoint.dtype).removeprefix("torch.")
        block_bytes = max(1, token_bytes * BLOCK_SIZE + state_bytes // BLOCKS_PER_STATE)
        return ModelFacts(
            # A sampled token is fed back, so it needs an embedding as well as a logit.
            vocab_size=min(first.logits.shape[-1], config.vocab_size),
            max_positions=self._checkpoint.max_positions,
            weight_bytes=sum(weight.nbytes for weight in module.parameters()),
            block_bytes=block_bytes,
            compute_path=f"general (transformers on the CPU, {dtype})",
            paged=paged,
            ragged=False,
            kv_format=f"general {self._model_type} {dtype} {block_bytes}" if paged else "",
            adapters=self._max_lora_rank > 0,
            media=self._checkpoint.has_vision,
        )


def _tensor_bytes(holder: object) -> int:
    if isinstance(holder, torch.Tensor):
        return holder.nbytes
    if isinstance(holder, list | tuple):
        return sum(map(_tensor_bytes, holder))
    parts = holder if isinstance(holder, dict) else getattr(holder, "__dict__", {})
    # A cache also refers to classes and to the configuration, which hold no state.
    return 0 if isinstance(holder, type) else sum(map(_tensor_bytes, parts.values()))
