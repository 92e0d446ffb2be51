"""python -m load_tests.tensors.bare: a served model beside a bare loop over its framework."""

import argparse
import itertools
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import onnxruntime as ort
import torch
import uvloop
from transformers import AutoModelForImageClassification

from headrace.bench.connections import Endpoint
from headrace.bench.loops import closed_loop
from headrace.bench.subject import v2_client
from load_tests.chat.machine import allowed_cores
from load_tests.chat.process import ServerProcess
from load_tests.chat.results import Run
from load_tests.tensors.models import IMAGE, MODELS, Model
from load_tests.tensors.report import table
from load_tests.tensors.servers import address, headrace, rows_and_batches
from load_tests.terminal import positive, print_outcome, say

GOAL = 0.9
WARM_UP_CALLS = 3
WARM_UP_S = 0.5


class TracedResNet(Model):
    """`microsoft/resnet-18` in TorchScript."""

    def write(self, repository: Path, batching: bool, has_onnx_backend: bool) -> None:
        network = AutoModelForImageClassification.from_pretrained("microsoft/resnet-18").eval()
        network.config.return_dict = False
        (repository / self.name / "1").mkdir(parents=True)
        traced = torch.jit.trace(network, torch.zeros(2, *IMAGE))
        traced.save(repository / self.name / "1" / "model.pt")
        (repository / self.name / "config.pbtxt").write_text(self._config("pytorch", batching))


def bare_call(model: Model, repository: Path) -> Callable[[], object]:
    """On a full batch that is made once, with the framework's defaults but for its threads."""
    feed = {name: np.stack([row] * model.max_batch_size) for name, row in model.inputs.items()}
    if model.onnx_file is None:
        torch.set_num_threads(len(allowed_cores()))
        network = torch.jit.load(repository / model.name / "1" / "model.pt")
        return torch.inference_mode()(partial(network, *map(torch.from_numpy, feed.values())))
    ort.disable_telemetry_events()
    options = ort.SessionOptions()
    options.intra_op_num_threads = len(allowed_cores())
    return partial(ort.InferenceSession(model.onnx_file(), options).run, [model.output], feed)


def calls_s(call: Callable[[], object], seconds: float) -> float:
    for _ in range(WARM_UP_CALLS):
        call()
    began, calls = time.perf_counter(), 0
    while (took_s := time.perf_counter() - began) < seconds:
        call()
        calls += 1
    return calls / took_s


async def served(server: ServerProcess, model: Model, seconds: float) -> tuple[float, float]:
    """Rows a second, and in a batch. Two batches are in flight, so that a full one always waits."""
    rows_before, batches_before = rows_and_batches(server, model.name)
    with v2_client(Endpoint.parse(f"grpc://{address(server, 'grpc')}")) as client:
        sessions = itertools.repeat([client.infer(model.name, model.tensors)])
        await closed_loop(sessions, 2 * model.max_batch_size, seconds, run := Run())
    rows, batches = rows_and_batches(server, model.name)
    mean_batch = (rows - rows_before) / (batches - batches_before)
    return len(run.checked().replies) / run.wall_s, mean_batch


def compare(model: Model, options: argparse.Namespace) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as folder:
        model.write(Path(folder), batching=True, has_onnx_backend=True)
        call = bare_call(model, Path(folder))
        with headrace().serving(Path(folder)) as server:
            uvloop.run(served(server, model, WARM_UP_S))
            runs = []
            for _ in range(options.runs):
                rows_s = model.max_batch_size * calls_s(call, options.seconds)
                runs.append((rows_s, *uvloop.run(served(server, model, options.seconds))))
                say(f"{model.name}: bare {runs[-1][0]:.1f}, served {runs[-1][1]:.1f}")
    bare_rates, served_rates, batches = zip(*runs, strict=True)
    shares = [served_rate / bare_rate for bare_rate, served_rate, _ in runs]
    return {
        "model": model.name,
        "batch": str(model.max_batch_size),
        "mean served batch": f"{median(batches):.1f}",
        "bare, rows/s": f"{median(bare_rates):.1f}",
        "served": f"{median(served_rates):.1f}",
        "share (range)": f"{median(shares):.0%} ({min(shares):.0%} to {max(shares):.0%})",
        "goal": f"{GOAL:.0%}: {'met' if median(shares) >= GOAL else '**missed**'}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m load_tests.tensors.bare")
    parser.add_argument("--seconds", type=positive, default=4)
    parser.add_argument("--runs", type=positive, default=5)
    options = parser.parse_args()
    models = [model for model in MODELS.values() if model.onnx_file]
    image = {"INPUT__0": MODELS["resnet18"].inputs["image"]}
    models.append(TracedResNet("resnet18_pytorch", image, "OUTPUT__0", (1000,), 4))
    print_outcome(lambda: table([compare(model, options) for model in models]))


if __name__ == "__main__":
    main()
