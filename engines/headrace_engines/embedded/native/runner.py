"""The Runner of the tuned path."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ...contract.embedded_options import Dtype, KvCacheDtype, Quantization
from ..block_bytes import read_blocks, write_blocks
from ..lora import read_adapter
from ..parallel.shard import Shard
from ..runner import BLOCK_SIZE, Chunk, Logits, ModelFacts, Progress
from . import NotTunedError
from .abi import Storage
from .adapters import PackedAdapter
from .batch import FlatBatch
from .checkpoint import Checkpoint
from .config import read_config
from .library import Kernels, best_kernels
from .llama import Llama
from .program import Capacity, Program
from .tensors import LlamaTensors
from .weights import Packer

if TYPE_CHECKING:
    from ..parallel.collective import Collective


class NativeRunner:
    """With a collective, it is one rank: its facts and blocks are its own share's."""

    def __init__(
        self,
        checkpoint: Path,
        dtype: Dtype | None,
        quantization: Quantization | None,
        threads: int,
        *,
        kv_cache_dtype: KvCacheDtype | None = None,
        max_lora_rank: int = 0,
        collective: Collective | None = None,
        find_kernels: Callable[[int], Kernels] = best_kernels,
    ) -> None:
        """Reads no weight yet. Raises NotTunedError or StartError."""
        config = read_config(checkpoint)
        if dtype == "float16":
            raise NotTunedError("the kernels do not compute in float16")
        shard = collective.shard if collective else Shard()
        self._tensors = tensors = LlamaTensors(config, Checkpoint(checkpoint), shard)
        self.kernels = find_kernels(threads)
        self._collective = collective
        self._max_lora_rank = max_lora_rank
        self._adapters: dict[str, PackedAdapter] = {}
        stored_wide = tensors.embedding.weight.storage is Storage.float32
        wide = dtype == "float32" or (dtype is None and stored_wide)
        self._unquantised = Storage.float32 if wide else Storage.bfloat16
        storage = Storage[quantization] if quantization else self._unquantised
        cache = np.dtype(kv_cache_dtype or ("float32" if wide else "int16"))
        self._cache_element_bytes = cache.itemsize
        self._packer = Packer(self.kernels, storage)
        shape = tensors.shape
        self.facts = ModelFacts(
            vocab_size=config.vocab_size,
            max_positions=config.rope.max_positions,
            weight_bytes=shape.rank_weight_bytes(shard.size, 4 if wide else 2, quantization),
            block_bytes=shape.rank_tuned_token_bytes(shard.size, cache.itemsize) * BLOCK_SIZE,
            compute_path=f"tuned path, {self.kernels.label} kernels, {storage.name}, "
            f"{'int8 KV cache, ' * bool(kv_cache_dtype)}{threads} thread{'s' * (threads > 1)}",
            kv_format=f"tuned {cache.name} {shape.layers}x{len(tensors.kv_heads)}x{shape.head_dim} "
            f"from {storage.name}",
            adapters=max_lora_rank > 0,
        )

    def load(
        self, blocks: int, max_batch_tokens: int, max_model_len: int, progress: Progress
    ) -> None:
        config = self._tensors.config
        capacity = Capacity(max_batch_tokens, max_model_len, blocks, self._max_lora_rank)
        self._program = Program(self.kernels, capacity, config.rope, config.norm_epsilon)
        model = Llama(
            self._tensors, self._program, self._packer, self._cache_element_bytes, self._collective
        )
        self._logits = model.build(progress)

    def forward(self, chunks: Sequence[Chunk]) -> Logits:
        if not self._adapters:
            return self._pass(FlatBatch(chunks))
        # Rows of one adapter go together, so that its weights are read once.
        order = sorted(range(len(chunks)), key=lambda index: chunks[index].adapter)
        factors = {digest: adapter.factors for digest, adapter in self._adapters.items()}
        logits = self._pass(FlatBatch([chunks[index] for index in order], factors))
        if order == sorted(order):
            return logits
        owners = np.repeat(order, [chunks[index].logit_count for index in order])
        return logits[owners.argsort(kind="stable")]

    def forget(self, sequence_id: int) -> None:
        """Nothing to do: all of a sequence's state is in its blocks."""

    def read_blocks(self, blocks: Sequence[int]) -> bytes:
        return read_blocks(self._program.caches, blocks)

    def write_blocks(self, blocks: Sequence[int], data: bytes) -> None:
        write_blocks(self._program.caches, blocks, data)

    def add_adapter(self, digest: str, folder: Path) -> None:
        deltas = read_adapter(folder, self._tensors.adapter_targets(), self._max_lora_rank)
        # An adapter is too thin to gain from quantisation.
        packer = Packer(self.kernels, self._unquantised)
        self._adapters[digest] = PackedAdapter(deltas, self._program.sites, packer)

    def remove_adapter(self, digest: str) -> None:
        del self._adapters[digest]

    def _pass(self, batch: FlatBatch) -> Logits:
        if self._collective:
            batch.narrow_to(self._tensors.vocabulary)
        self._program.run(batch)
        logits = self._logits[: len(batch.kept_rows)]
        if self._collective:
            return self._collective.join_on_first(logits)[:, : self.facts.vocab_size]
        return logits
