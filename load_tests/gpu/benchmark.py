"""Decode speed through the real engine loop, with Llama-8B's shapes in bf16."""

import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import torch
from torch.profiler import ProfilerActivity, profile

from headrace_engines.contract.shards import Shape
from headrace_engines.embedded.engine import EmbeddedEngine
from headrace_engines.embedded.gpu import rehearsing

from .load import Load
from .model import LLAMA_8B, TINY, random_engine

_SAMPLINGS = {"greedy": {}, "top_p 0.9": {"temperature": 1, "top_p": 0.9}}
_PROFILED_STEPS = 4
_KERNELS_SHOWN = 12


@dataclass(frozen=True)
class Size:
    shape: Shape
    streams: int
    prompt_tokens: int
    steps: int
    copied_bytes: int

    @property
    def context(self) -> int:
        """With room for the tokens that early streams get while later ones are prefilled."""
        return self.prompt_tokens + self.steps + _PROFILED_STEPS + self.streams // 2 + 16

    def step_bytes(self, context: float) -> float:
        """The least that a step of one stream reads: of the embedding, that is only one row."""
        shape = self.shape
        matrices = shape.rank_matrix_elements(1) - shape.vocab_size * shape.hidden_size
        return 2 * (matrices + context * shape.rank_token_elements(1))


FULL = Size(LLAMA_8B, streams=256, prompt_tokens=512, steps=256, copied_bytes=1 << 30)
REHEARSED = Size(TINY, streams=3, prompt_tokens=20, steps=4, copied_bytes=1 << 20)


def copy_bandwidth(size: int, device: torch.device) -> float:
    """Bytes read and written in a second, by the best of several rounds of copies."""
    source = torch.randint(256, (size,), dtype=torch.uint8, device=device)
    target, rounds = torch.empty_like(source), []
    for _ in range(5):
        began = time.perf_counter()
        for _ in range(20):
            target.copy_(source)
        target[0].item()
        rounds.append(time.perf_counter() - began)
    return 2 * 20 * size / min(rounds)


def rated_bandwidth() -> float:
    """The data sheet's figure: two transfers in each cycle of the memory's clock."""
    gpu = torch.cuda.get_device_properties(0)
    return 2e3 * getattr(gpu, "memory_clock_rate", 0) * getattr(gpu, "memory_bus_width", 0) / 8


def kernel_times(load: Load) -> str:
    activity = ProfilerActivity.CPU if rehearsing() else ProfilerActivity.CUDA
    with profile(activities=[activity]) as profiler:
        load.run(_PROFILED_STEPS)
    rows = [
        (event.self_device_time_total or event.self_cpu_time_total, event.count, event.key)
        for event in profiler.key_averages()
        if rehearsing() or event.self_device_time_total
    ]
    lines = [
        f"{total / _PROFILED_STEPS:10.0f} {total / count:9.1f}  {name[:70]}"
        for total, count, name in sorted(rows, reverse=True)[:_KERNELS_SHOWN]
    ]
    return "\n".join(["   us/step   us/call", *lines])


def measure(engine: EmbeddedEngine, size: Size, bandwidths: dict[str, float]) -> None:
    for streams in (1, size.streams):
        for name, sampling in _SAMPLINGS.items():
            began = time.perf_counter()
            with Load(engine, streams, size.prompt_tokens, **sampling) as load:
                prefilled, before = time.perf_counter(), load.tokens
                load.run(size.steps)
                ended = time.perf_counter()
                rate = (load.tokens - before) / (ended - prefilled)
                line = f"{streams} x {name}: {rate:.0f} output tokens/s"
                if streams == 1:
                    moved = rate * size.step_bytes(size.prompt_tokens + size.steps / 2)
                    for kind, bandwidth in bandwidths.items():
                        line += f", {moved / bandwidth:.0%} of the {kind} bandwidth"
                else:
                    line += f", {load.tokens / (ended - began):.0f} with the prefill"
                print(f"{line}; the prefill took {prefilled - began:.3f} s", flush=True)
    # Once it has run, the profiler slows every launch. So it comes last.
    for streams in (1, size.streams):
        with Load(engine, streams, size.prompt_tokens, **_SAMPLINGS["top_p 0.9"]) as load:
            print(f"\n{streams} x top_p 0.9, by kernel\n{kernel_times(load)}", flush=True)


def main() -> None:
    size, device = (REHEARSED, "cpu") if rehearsing() else (FULL, "cuda")
    bandwidths = {"copy": copy_bandwidth(size.copied_bytes, torch.device(device))}
    if not rehearsing() and (rated := rated_bandwidth()):
        bandwidths["rated"] = rated
    with tempfile.TemporaryDirectory() as folder:
        engine = random_engine(Path(folder), size.shape, size.context, size.streams)
    print(engine.describe().compute_path)
    print(", ".join(f"{kind} bandwidth {rate / 1e9:.0f} GB/s" for kind, rate in bandwidths.items()))
    print(f"prompts of {size.prompt_tokens} tokens, then {size.steps} steps", flush=True)
    measure(engine, size, bandwidths)


if __name__ == "__main__":
    main()
