"""A server whose disk and shared memory are small file systems, in a mount namespace of its own."""

import contextlib
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tritonclient.grpc

from tests.backends.served_models import Model, floats, python_model, refusal
from tests.requirements import require
from tests.server.running_server import RunningServer, eventually
from tests.tensor_models import echo_config, write_model

MOUNTED = (
    'for at in /dev/shm "$TMPDIR"; do mount -t tmpfs -o size=1m none "$at" || exit; done; exec "$@"'
)
# As on a Python that lacks it, so that the workers' memory is in the small /dev/shm too.
WITHOUT_MEMFD = """import os, runpy
vars(os).pop("memfd_create", None)
runpy.run_module("headrace", run_name="__main__")"""
ZEROS = """
    def execute(self, requests):
        pb_utils.Logger.log_info("x" * 9000)
        zeros_for = lambda given: np.zeros((*given.shape[:-1], int(given.flat[0])), np.float32)
        return [answer(zeros_for(first(each))) for each in requests]
"""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    private = "unshare", "--map-root-user", "--mount"
    require(not subprocess.run([*private, "true"], check=False).returncode, "mount namespaces")
    repository, disk = tmp_path_factory.mktemp("models"), tmp_path_factory.mktemp("disk")
    folder = write_model(repository, "zeros", echo_config(), python_model(ZEROS))
    with RunningServer(
        *("--model-store", repository, "--model-control-mode=explicit", "--load-model=zeros"),
        *("--allow-model-upload", "--allow-client-shm", f"--log-file={disk}/log"),
        f"--trace-config=triton,file={disk}/trace",
        env={"TMPDIR": str(disk)},
        program=(*private, "sh", "-c", MOUNTED, "sh", sys.executable, "-c", WITHOUT_MEMFD),
    ) as server:
        server.wait_until_ready()
        root = f"/proc/{server.process.pid}/root"
        server.disk, server.shm = Path(f"{root}{disk}"), Path(f"{root}/dev/shm")
        log = (server.disk / "log").read_text()
        server.url, server.grpc_address = (
            log.partition(words)[2].split()[0] for words in ("listening on", "gRPC is on")
        )
        yield Model(server, "zeros", folder)


@contextlib.contextmanager
def full(folder):
    with pytest.raises(OSError, match="No space"):
        (folder / "filler").write_bytes(bytes(2 << 20))
    yield
    (folder / "filler").unlink()


def test_an_upload_that_does_not_fit_fails_and_leaves_nothing(model):
    files = {"file:1/model.py": bytes(2 << 20)}
    error = refusal(model.client.load_model, "large", config="{}", files=files)
    assert error.status() == "StatusCode.UNAVAILABLE"
    assert "No space left" in error.message()
    assert not list(model.server.disk.glob("headrace-upload-*"))


def test_requests_are_answered_though_the_log_and_traces_cannot_be_written(model):
    server = model.server
    server.triton_http.update_trace_settings("", {"trace_level": ["TIMESTAMPS"], "trace_rate": "1"})
    model(floats(1), request_id="kept")
    assert model.is_ready()
    with full(server.disk):
        for _ in range(40):
            assert len(model(floats(2), request_id="x" * 256)) == 2
        assert server.triton_http.get_trace_settings()["trace_level"] == ["OFF"]
    assert json.loads((server.disk / "trace").read_text())[0]["request_id"] == "kept"


def test_tensors_that_find_no_shared_memory_fail_alone(model):
    worker = model.server.worker
    for inputs in (np.ones(1 << 20, np.float32), floats(1 << 20)):
        error = refusal(model, inputs)
        assert error.status() == "StatusCode.UNAVAILABLE"
        assert "no room" in error.message()
    assert len(model(np.full(10_000, 10_000, np.float32))) == 10_000
    assert model.server.worker == worker


@pytest.fixture
def batched(model):
    config = model.config() | {"max_batch_size": 8, "dynamic_batching": {}}
    config["input"][0]["allow_ragged_batch"] = True
    model.client.load_model(model.name, config=json.dumps(config))
    yield model
    model.client.load_model(model.name)


@pytest.mark.parametrize("side", ["input", "output"])
def test_only_the_request_that_finds_no_shared_memory_fails_in_its_batch(batched, side):
    def given(size):
        return np.ones((1, size), np.float32) if side == "input" else floats([size])

    # The small ones do not fit all together, but each does.
    small, large = 70_000, 1 << 20
    with batched.server.worker_paused():
        eventually(lambda: batched.start(given(1)) and batched.pending())
        answers = [batched.enqueue(given(size)) for size in (small, large, *[small] * 4)]
    assert "no room" in answers.pop(1).error().message()
    assert {each.output().size for each in answers} == {given(small)[0, 0]}


def test_an_output_that_finds_no_room_in_a_clients_region_fails_alone(model):
    with (model.server.shm / "sparse").open("wb") as region:
        region.truncate(4000)
    model.client.register_system_shared_memory("r", "/sparse", 4000)
    given = tritonclient.grpc.InferInput("INPUT0", [1], "FP32").set_data_from_numpy(floats(1000))
    wanted = tritonclient.grpc.InferRequestedOutput("OUTPUT0")
    wanted.set_shared_memory("r", 4000)
    with full(model.server.shm):
        assert (
            "no room" in refusal(model.client.infer, "zeros", [given], outputs=[wanted]).message()
        )
    model.client.infer("zeros", [given], outputs=[wanted])


def test_the_workers_memory_has_no_name_to_register(model):
    assert {each.name for each in model.server.shm.iterdir()} <= {"sparse"}
