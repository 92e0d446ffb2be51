"""The real engine on a model whose random weights are made on the device."""

import json
import math
from pathlib import Path

import torch

from headrace_engines.contract.embedded_options import parse_options
from headrace_engines.contract.launch import WorkerSpec
from headrace_engines.contract.shards import Shape
from headrace_engines.contract.sizing import BLOCK_SIZE, Sizes
from headrace_engines.embedded.assembly import build_engine
from headrace_engines.embedded.engine import EmbeddedEngine
from headrace_engines.embedded.gpu.device import HostDevice
from headrace_engines.embedded.gpu.runner import GpuRunner
from headrace_engines.embedded.parallel.shard import Shard

LLAMA_8B = Shape(32, 32, 8, 128, 4096, 14336, 128256, tied_embeddings=False)
TINY = Shape(2, 4, 2, 16, 64, 96, 500, tied_embeddings=False)


def random_engine(
    folder: Path,
    shape: Shape,
    context: int,
    streams: int,
    device: HostDevice | None = None,
    **given: object,
) -> EmbeddedEngine:
    """Its cache holds that many streams of that length."""
    _write_hollow_checkpoint(folder, shape, context)
    options = parse_options({"max_num_seqs": streams} | given, on_gpu=True)
    runner = GpuRunner(folder, options, None, device, _fill_at_random)
    sizes = Sizes(streams * math.ceil(context / BLOCK_SIZE), context)
    runner.load(sizes.blocks, options.max_num_batched_tokens, context, lambda *_: None)
    return build_engine(WorkerSpec("", str(folder), {}), options, runner, sizes)


def _fill_at_random(target: torch.Tensor, _: object) -> None:
    """Logits then spread about as a trained model's do."""
    if target.ndim == 1:
        target.normal_(2, 0.1)
    else:
        target.normal_(0, target.shape[1] ** -0.5)


def _write_hollow_checkpoint(folder: Path, shape: Shape, context: int) -> None:
    """The weights' file is a header and a hole, which takes no disk and is never read."""
    config = {
        "model_type": "llama",
        "num_hidden_layers": shape.layers,
        "num_attention_heads": shape.heads,
        "num_key_value_heads": shape.kv_heads,
        "head_dim": shape.head_dim,
        "hidden_size": shape.hidden_size,
        "intermediate_size": shape.intermediate_size,
        "vocab_size": shape.vocab_size,
        "max_position_embeddings": context,
        "rope_theta": 500_000,
    }
    (folder / "config.json").write_text(json.dumps(config))
    table, norm = (shape.vocab_size, shape.hidden_size), (shape.hidden_size,)
    layer = {name: cut.shape for name, cut in Shard().layer_cuts(shape).items()}
    layer |= {"input_layernorm": norm, "post_attention_layernorm": norm}
    sizes = {"model.embed_tokens": table, "lm_head": table, "model.norm": norm}
    for index in range(shape.layers):
        sizes |= {f"model.layers.{index}.{name}": size for name, size in layer.items()}
    header, end = {}, 0
    for name, size in sizes.items():
        start, end = end, end + 2 * math.prod(size)
        header[f"{name}.weight"] = {"dtype": "BF16", "shape": size, "data_offsets": [start, end]}
    encoded = json.dumps(header).encode()
    with (folder / "model.safetensors").open("wb") as file:
        file.write(len(encoded).to_bytes(8, "little") + encoded)
        file.truncate(file.tell() + end)
