"""What adapters and ranks add to a step of the tuned path: `python -m load_tests.steps [MODEL]`.

It times the runner alone, with no server and no sampling. The adapters are random, of rank 16, and
change every linear layer of the decoder.
"""

import argparse
import json
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
from huggingface_hub import snapshot_download
from safetensors.numpy import save_file

from headrace_engines.contract.adapters import CONFIG_FILE, WEIGHTS_FILE
from headrace_engines.contract.launch import WorkerSpec
from headrace_engines.embedded.choice import settle_options
from headrace_engines.embedded.native.checkpoint import Checkpoint
from headrace_engines.embedded.native.config import read_config
from headrace_engines.embedded.native.runner import NativeRunner
from headrace_engines.embedded.native.tensors import LlamaTensors
from headrace_engines.embedded.parallel.runner import ParallelRunner
from headrace_engines.embedded.parallel.shard import Shard
from headrace_engines.embedded.runner import BLOCK_SIZE, Chunk
from headrace_engines.embedded.start import load_models

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
RANK = 16
STREAMS = 16
PROMPT = list(range(127))
BLOCKS = len(PROMPT) // BLOCK_SIZE + 1

CpuRunner = NativeRunner | ParallelRunner


def loaded(checkpoint: Path, ranks: int) -> CpuRunner:
    given = {"device": "cpu", "tensor_parallel_size": ranks, "max_model_len": 256}
    spec = WorkerSpec("", str(checkpoint), given)
    runner, *_ = load_models(spec, settle_options(checkpoint, given), lambda *_: None)
    assert isinstance(runner, CpuRunner), "the model is not on the tuned path"
    return runner


def save_random_adapter(folder: Path, checkpoint: Path) -> None:
    tensors = LlamaTensors(read_config(checkpoint), Checkpoint(checkpoint), Shard())
    random, factors = np.random.default_rng(0), {}
    for name, cut in tensors.adapter_targets().items():
        for half, shape in (("A", (RANK, cut.shape[1])), ("B", (cut.shape[0], RANK))):
            factors[f"{name}.lora_{half}.weight"] = random.normal(0, 0.01, shape).astype(np.float32)
    save_file(factors, folder / WEIGHTS_FILE)
    (folder / CONFIG_FILE).write_text(json.dumps({"r": RANK, "lora_alpha": RANK}))


def report(label: str, runner: CpuRunner, adapters: list[str], repeats: int) -> None:
    def chunk(stream: int, tokens: list[int], start: int) -> Chunk:
        blocks = list(range(stream * BLOCKS, (stream + 1) * BLOCKS))
        return Chunk(stream, tokens, start, blocks, 1, adapters[stream % len(adapters)])

    def median_ms(batches: list[list[Chunk]]) -> str:
        times = []
        for chunks in batches:
            began = time.perf_counter()
            runner.forward(chunks)
            times.append(time.perf_counter() - began)
        return f"{1000 * statistics.median(times):.1f}"

    prompts = [[chunk(stream, PROMPT, 0)] for stream in range(STREAMS)]
    answers = [chunk(stream, [1], len(PROMPT)) for stream in range(STREAMS)]
    cells = map(median_ms, (prompts, [answers[:1]] * repeats, [answers] * repeats))
    print(f"| {label} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default=MODEL)
    parser.add_argument("--ranks", type=int, default=3)
    parser.add_argument("--repeats", type=int, default=50)
    arguments = parser.parse_args()
    name, files = arguments.model, ["*.json", "model*.safetensors"]
    checkpoint = Path(
        name if Path(name).is_dir() else snapshot_download(name, allow_patterns=files)
    )

    print(f"| ms a step | a prompt of {len(PROMPT)} | 1 stream | {STREAMS} streams |")
    print("|---|---|---|---|")
    runner, digests = loaded(checkpoint, 1), list("abcd")
    report("no adapter", runner, [""], arguments.repeats)
    with tempfile.TemporaryDirectory() as folder:
        save_random_adapter(Path(folder), checkpoint)
        for digest in digests:
            runner.add_adapter(digest, Path(folder))
    report("one adapter", runner, digests[:1], arguments.repeats)
    report("four adapters", runner, digests, arguments.repeats)
    report(f"{arguments.ranks} ranks", loaded(checkpoint, arguments.ranks), [""], arguments.repeats)


if __name__ == "__main__":
    main()
