"""python -m load_tests.embeddings: clients of single texts, against sentence-transformers."""

import argparse
import base64
import math
import random
import statistics
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import uvloop
from huggingface_hub import snapshot_download

from headrace.bench.http import HttpClient
from headrace_engines.contract.machine import usable_cores
from load_tests.chat.loads import post_all
from load_tests.chat.process import foreign_cpu_s, spawn
from load_tests.chat.results import BenchmarkError
from load_tests.chat.servers import Launch
from load_tests.fleet.tables import table, verdict, with_disturbances
from load_tests.terminal import positive, print_outcome, say

GOAL = 1.5
LEAST_COSINE = 0.9999
SERVER, ALONE = "Headrace", "sentence-transformers, one text a call"
BATCHED = "sentence-transformers, batches in arrival order"
_FILES = ["*.json", "*.txt", "model.safetensors", "*_Dense/model.safetensors"]
# Of the cores' time. More than this for other work spoils a run.
_DISTURBED = 0.1


@dataclass
class Result:
    texts_per_s: dict[str, list[float]] = field(default_factory=dict)
    tokens: list[int] = field(default_factory=list)
    least_cosine: float = 1.0
    disturbed: list[str] = field(default_factory=list)

    def render(self) -> str:
        rates = {name: statistics.median(runs) for name, runs in self.texts_per_s.items()}
        rows = [
            [name, f"{rates[name]:.1f}", f"{min(runs):.1f} to {max(runs):.1f}", f"{ratio:.2f}x"]
            for name, runs in self.texts_per_s.items()
            for ratio in [rates[SERVER] / rates[name]]
        ]
        lines = [
            table(["", "texts/s", "range", "Headrace's ratio"], rows),
            f"Texts of {min(self.tokens)} to {max(self.tokens)} tokens, "
            f"with a median of {statistics.median(self.tokens):.0f} "
            f"and a mean of {statistics.mean(self.tokens):.0f}.",
            verdict(f"Least cosine {self.least_cosine:.7f}", self.least_cosine >= LEAST_COSINE),
            *(
                verdict(f"{GOAL}x of {name}", rates[SERVER] >= GOAL * rates[name])
                for name in (ALONE, BATCHED)
            ),
        ]
        return with_disturbances("\n\n".join(lines), self.disturbed)


def mixed_texts(library: Any, count: int, median_words: int, run: int) -> list[str]:
    """Lengths are log-normal, from queries to passages, and within what the model takes."""
    chance = random.Random(run)
    whole = (word for word in library.tokenizer.get_vocab() if word.isascii() and word.isalpha())
    words = sorted(whole)
    lengths = (round(chance.lognormvariate(math.log(median_words), 1)) for _ in range(count))
    most = library.max_seq_length - 2
    return [" ".join(chance.choices(words, k=min(max(length, 1), most))) for length in lengths]


async def served(http: HttpClient, texts: Sequence[str], clients: int) -> tuple[Any, list[int]]:
    # It truncates as the library does.
    fields = {"model": "embed", "encoding_format": "base64", "truncate_prompt_tokens": -1}
    bodies = [msgspec.json.encode(fields | {"input": text}) for text in texts]
    answers = [each.json(dict) for each in await post_all(http, "/v1/embeddings", bodies, clients)]
    vectors = [np.frombuffer(base64.b64decode(a["data"][0]["embedding"]), "<f4") for a in answers]
    return np.stack(vectors), [each["usage"]["prompt_tokens"] for each in answers]


async def measure(folder: Path, count: int, median_words: int, clients: int, runs: int) -> Result:
    import torch
    from sentence_transformers import SentenceTransformer

    # The threads that the server gives its one instance.
    torch.set_num_threads(threads := usable_cores())
    library = SentenceTransformer(str(folder), device="cpu").float()
    launch = Launch(
        Path(sys.executable).with_name("headrace"),
        ["serve", folder, "--served-model-name=embed", "--device=cpu", "--dtype=float32"],
        list(folder.glob("*.safetensors")),
        "/v2/health/ready",
        port_flags=("--http-port", "--metrics-port", "--grpc-port"),
    )
    result = Result()
    with spawn(launch, ()) as server:
        await server.seconds_to_ready(launch.ready_path)
        # Run 0 warms both up.
        for run in range(runs + 1):
            texts, found = mixed_texts(library, count if run else clients, median_words, run), {}
            for name, size in ((SERVER, 0), (ALONE, 1), (BATCHED, clients)):
                say(f"run {run}: {name}")
                began, foreign_s = time.perf_counter(), foreign_cpu_s(server)
                if size:
                    batches = (texts[at : at + size] for at in range(0, len(texts), size))
                    found[name] = np.concatenate(
                        [library.encode(each, batch_size=size) for each in batches]
                    )
                else:
                    found[name], tokens = await served(server.http, texts, clients)
                taken_s = time.perf_counter() - began
                if run:
                    result.texts_per_s.setdefault(name, []).append(count / taken_s)
                    if foreign_cpu_s(server) - foreign_s > _DISTURBED * threads * taken_s:
                        result.disturbed.append(f"{name}, run {run}")
            result.tokens += tokens if run else []
            ours, theirs = (found[name].astype(np.float64) for name in (SERVER, ALONE))
            if ours.shape != theirs.shape:
                raise BenchmarkError(f"the embeddings are {ours.shape}, not {theirs.shape}")
            lengths = np.linalg.norm(ours, axis=1) * np.linalg.norm(theirs, axis=1)
            result.least_cosine = min(result.least_cosine, *((ours * theirs).sum(1) / lengths))
    return result


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m load_tests.embeddings",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    add("--model", default="sentence-transformers/all-MiniLM-L6-v2", help="a hub name or a folder")
    add("--texts", type=positive, default=512, help="in a run")
    add("--words", type=positive, default=32, help="the median of a text's")
    add("--clients", type=positive, default=32, help="and the size of the library's batches")
    add("--runs", type=positive, default=3, help="each with other texts")
    options = parser.parse_args()

    def benchmark() -> str:
        if not (folder := Path(options.model)).is_dir():
            folder = Path(snapshot_download(options.model, allow_patterns=_FILES))
        sizes = options.texts, options.words, options.clients, options.runs
        return uvloop.run(measure(folder, *sizes)).render()

    print_outcome(benchmark)


if __name__ == "__main__":
    main()
