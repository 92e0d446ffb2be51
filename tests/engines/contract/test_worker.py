"""A real worker process, over its socket."""

import contextlib
import queue
import subprocess
import sys
import tempfile
from pathlib import Path

import grpc
import pytest

from headrace_engines import contract
from headrace_engines.contract import engine_pb2 as pb
from headrace_engines.contract.launch import Status, WorkerSpec
from tests.engines.driver import submit, unpacked
from tests.tiny_models import greedy_reference, save_tiny_model


@contextlib.contextmanager
def worker(checkpoint, **options):
    command = [sys.executable, "-m", "headrace_engines.embedded"]
    with (
        tempfile.TemporaryDirectory() as private,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process,
    ):
        socket = Path(private, "worker.sock")
        process.stdin.write(WorkerSpec(str(socket), str(checkpoint), options).to_line())
        process.stdin.flush()
        status = next(s for s in map(Status.from_line, process.stdout) if s.state != "loading")
        yield process, socket, status


def generate(channel, *submits):
    commands = queue.SimpleQueue()
    commands.put(pb.Commands(submits=submits))
    method = channel.stream_stream(
        contract.GENERATE_METHOD, pb.Commands.SerializeToString, pb.Step.FromString
    )
    return method(iter(commands.get, None))


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    return folder, save_tiny_model(folder, max_position_embeddings=1 << 20)


def test_calls_keep_their_streams_apart_and_a_hang_up_frees_them(tiny):
    folder, model = tiny
    with worker(folder) as (_, socket, _), grpc.insecure_channel(f"unix:{socket}") as channel:
        endless = generate(channel, submit(1, [9, 9], 1 << 19))
        assert next(endless).load.running == 1
        other, tokens = generate(channel, submit(1, [4, 5, 6], 12)), []
        while len(tokens) < 12:
            tokens += [token for delta in unpacked(next(other)).deltas for token in delta.token_ids]
        assert tokens == greedy_reference(model, [4, 5, 6], 12)
        endless.cancel()
        assert next(step for step in other if not step.load.running).load.used_blocks == 0


def test_the_worker_ends_and_tidies_up_when_its_input_closes(tiny):
    with worker(tiny[0]) as (process, socket, status):
        assert (status.state, socket.exists()) == ("ready", True)
        process.stdin.close()
        assert process.wait() == 0
        assert not socket.parent.exists()


def test_a_failed_start_gives_its_reason(tiny):
    with worker(tiny[0], dtyp="auto") as (process, _, status):
        assert status.state == "failed"
        assert "did you mean 'dtype'" in status.message
        assert process.wait() == 1


def test_the_tuned_path_imports_no_torch():
    check = "import sys, headrace_engines.embedded.start; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
