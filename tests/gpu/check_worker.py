"""Real worker processes on GPUs, over gRPC."""

import contextlib
import subprocess
import sys
import tempfile

import grpc
import pytest
import torch

from headrace_engines.contract.launch import Status, WorkerSpec
from headrace_engines.embedded.gpu import rehearsing
from tests.engines.conformance.workers import Client
from tests.gpu.models import ANSWER_TOKENS, OPTIONS, answers, prompts, save_adapter
from tests.tiny_models import save_tiny_model


@contextlib.contextmanager
def worker(checkpoint, **options):
    command = [sys.executable, "-m", "headrace_engines.embedded"]
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process,
    ):
        spec = WorkerSpec(f"{folder}/socket", str(checkpoint), OPTIONS | options)
        process.stdin.write(spec.to_line())
        process.stdin.flush()
        statuses = map(Status.from_line, process.stdout)
        status = next(each for each in statuses if each.state != "loading")
        assert status.state == "ready", status.message
        with grpc.insecure_channel(f"unix:{spec.socket_path}") as channel:
            yield Client(channel)


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_worker_gives_transformers_greedy_tokens_with_and_without_an_adapter(ranks, tmp_path):
    if not rehearsing() and torch.cuda.device_count() < ranks:
        pytest.skip("two ranks need two GPUs")
    model = save_tiny_model(tmp_path, attention_bias=True)
    adapter, merged = save_adapter(tmp_path / "adapter", model, 4, ["k_proj", "down_proj"])
    batch = prompts(40, 2, 17)
    with worker(tmp_path, tensor_parallel_size=ranks, enable_lora=True) as client:
        assert client.description.compute_path.startswith("GPU path")
        submits = [client.request(prompt, ANSWER_TOKENS) for prompt in batch]
        submits[0].adapter.CopyFrom(adapter)
        assert client.run(*submits) == answers(merged, batch[:1]) + answers(model, batch[1:])
