"""The DeviceRunner of the GPU path. With several ranks, it is one rank's."""

import gc
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ...contract.embedded_options import Options
from ...contract.launch import StartError
from ..draws import Draw, Drawn, Edits
from ..lora import read_adapter
from ..native.checkpoint import Checkpoint
from ..native.config import read_config
from ..native.tensors import LlamaTensors
from ..parallel.collective import Collective
from ..parallel.shard import Shard
from ..runner import BLOCK_SIZE, MAX_SCORED_ROWS, Chunk, ModelFacts, Progress
from . import rehearsing
from .adapters import Adapters
from .batch import Batcher
from .device import CudaDevice, HostDevice
from .kernels.attention import tile_tokens
from .llama import Llama
from .passes import Passes, graph_sizes
from .sampler import DeviceSampler
from .weights import STORED_DTYPES, Fill, Loader, read_into

# Blocks are moved this much at a time, since the cache has left the device little room.
_MOVED_BYTES = 64 << 20


class GpuRunner:
    def __init__(
        self,
        checkpoint: Path,
        options: Options,
        collective: Collective | None,
        device: HostDevice | None = None,
        fill: Fill = read_into,
    ) -> None:
        """Reads no weight yet. Raises NotTunedError or StartError."""
        shard = collective.shard if collective else Shard()
        tensors = LlamaTensors(read_config(checkpoint), Checkpoint(checkpoint), shard)
        self._tensors, self._options, self._collective = tensors, options, collective
        self._device = device or (HostDevice() if rehearsing() else CudaDevice(shard.rank))
        stored = STORED_DTYPES[tensors.embedding.weight.storage]
        dtype = getattr(torch, options.dtype) if options.dtype else stored
        self._loader = Loader(dtype, self._device.where, fill)

        shape, dtype_name = tensors.shape, str(dtype).removeprefix("torch.")
        elements = shape.rank_matrix_elements(shard.size)
        if options.enable_lora:
            sides = (len(c.inputs) + len(c.outputs) for c in tensors.adapter_targets().values())
            elements += sum(sides) * options.max_loras * options.max_lora_rank
        self.facts = ModelFacts(
            vocab_size=shape.vocab_size,
            max_positions=tensors.config.rope.max_positions,
            weight_bytes=elements * dtype.itemsize,
            block_bytes=shape.rank_token_elements(shard.size) * BLOCK_SIZE * dtype.itemsize,
            compute_path=f"GPU path, {self._device.name}, {dtype_name}",
            kv_format=f"gpu {dtype_name} {shape.layers}x{len(tensors.kv_heads)}x{shape.head_dim}",
            adapters=options.enable_lora,
        )

    def device_memory(self) -> tuple[int, int]:
        """Free and total bytes."""
        return self._device.memory()

    def load(
        self, blocks: int, max_batch_tokens: int, max_model_len: int, progress: Progress
    ) -> None:
        try:
            self._build(blocks, max_batch_tokens, max_model_len, progress)
            gc.collect()
            sizes = graph_sizes(min(self._options.max_num_seqs, max_batch_tokens))
            self._passes.capture(sizes, self.facts.vocab_size, progress)
            # Last, so that it runs in the memory that the graphs have left, as a request will.
            progress("compiling kernels", None)
            self._warm_up(max_batch_tokens, max_model_len)
        except torch.OutOfMemoryError as error:
            raise StartError(
                f"the {self._device.name} ran out of memory: lower gpu_memory_utilization, "
                "max_num_batched_tokens or max_num_seqs"
            ) from error
        # A full collection over torch's objects would stall every stream for dozens of steps.
        gc.freeze()

    def launch(self, chunks: Sequence[Chunk]) -> None:
        self._logits = self._passes.launch(chunks)

    def draw(self, draws: Sequence[Draw]) -> None:
        self._sampler.draw(self._logits, draws)

    def collect(self) -> Drawn:
        return self._sampler.collect()

    def forget(self, sequence_id: int) -> None:
        self._batcher.forget(sequence_id)

    def read_blocks(self, blocks: Sequence[int]) -> bytes:
        by_block = self._model.cache.view(torch.uint8).transpose(0, 1)
        return b"".join(by_block[some].cpu().numpy().tobytes() for some in self._groups(blocks))

    def write_blocks(self, blocks: Sequence[int], data: bytes) -> None:
        by_block = self._model.cache.view(torch.uint8).transpose(0, 1)
        given = np.frombuffer(data, np.uint8).reshape(len(blocks), *by_block.shape[1:])
        for some in self._groups(blocks):
            by_block[some] = torch.tensor(given[: len(some)], device=self._device.where)
            given = given[len(some) :]

    def add_adapter(self, digest: str, folder: Path) -> None:
        assert self._model.adapters
        targets, max_rank = self._tensors.adapter_targets(), self._options.max_lora_rank
        self._model.adapters.add(digest, read_adapter(folder, targets, max_rank))

    def remove_adapter(self, digest: str) -> None:
        assert self._model.adapters
        self._model.adapters.remove(digest)

    def _groups(self, blocks: Sequence[int]) -> Iterator[Tensor]:
        count = max(_MOVED_BYTES // self.facts.block_bytes, 1)
        for first in range(0, len(blocks), count):
            yield torch.tensor(blocks[first : first + count], device=self._device.where)

    def _build(self, blocks: int, rows: int, max_model_len: int, progress: Progress) -> None:
        tensors, options = self._tensors, self._options
        model = Llama(tensors, self._loader, self._collective, blocks, max_model_len, progress)
        if options.enable_lora:
            linears = itertools.chain.from_iterable(layer.linears for layer in model.layers)
            model.adapters = Adapters(
                linears, options.max_loras, options.max_lora_rank, model.cache
            )
        group = len(tensors.heads) // len(tensors.kv_heads)
        self._model = model
        self._batcher = Batcher(tile_tokens(group, tensors.shape.head_dim, self._loader.dtype))
        self._sampler = DeviceSampler(self._device, options.max_num_seqs + MAX_SCORED_ROWS)
        entries = options.max_num_seqs * -(-max_model_len // BLOCK_SIZE)
        self._passes = Passes(
            model, self._device, self._batcher, self._sampler.tokens, rows, entries
        )

    def _warm_up(self, rows: int, max_model_len: int) -> None:
        """The largest prefill and every kind of draw, so that no request waits for the compiler.

        Too little memory shows here too. All of it goes to block 0, which nobody holds yet.
        """
        streams, chunks, kept = self._options.max_num_seqs, [], 0
        for first in range(0, rows, max_model_len)[:streams]:
            count = min(rows - first, max_model_len)
            wanted = min(count, streams + MAX_SCORED_ROWS - kept)
            chunks.append(Chunk(first, [0] * count, 0, [0] * -(-count // BLOCK_SIZE), wanted))
            kept += wanted
        self.launch(chunks)
        for edits in (None, Edits()):
            self.draw([Draw(edits=edits, top_logprobs=0)] * kept)
            self.collect()
        for chunk in chunks:
            self.forget(chunk.sequence_id)
