import base64
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest
import tritonclient.grpc
import tritonclient.http
from tritonclient.utils import InferenceServerException

from tests.requirements import require
from tests.server.running_server import eventually

VALUES = np.array([1, 2, 3, 4], np.float32).tobytes()


@pytest.fixture
def memory():
    """An input of 16 bytes, and room for an output."""
    path = Path(f"/dev/shm/headrace-test-{os.getpid()}")
    path.write_bytes(VALUES + bytes(16))
    yield path
    path.unlink()


@pytest.fixture
def region(v2, memory):
    v2.triton_http.register_system_shared_memory("r", f"/{memory.name}", 32)
    yield memory
    v2.triton_http.unregister_system_shared_memory()


def infer(client, module, given=(16, 0), wanted=(16, 16), name="r"):
    tensor = module.InferInput("INPUT0", [4], "FP32").set_shared_memory(name, *given)
    output = module.InferRequestedOutput("OUTPUT0")
    output.set_shared_memory(name, *wanted)
    return client.infer("echo", [tensor], outputs=[output])


@pytest.mark.parametrize("module", [tritonclient.http, tritonclient.grpc])
def test_a_request_that_repeats_the_last_uses_its_region_as_it_is_now(v2, region, module):
    client = v2.triton_http if module is tritonclient.http else v2.triton_grpc
    with region.open("r+b", buffering=0) as file:
        for number in range(6):
            os.pwrite(file.fileno(), values := bytes([number]) * 16, 0)
            infer(client, module)
            assert region.read_bytes() == 2 * values
    v2.http.post("/v2/systemsharedmemory/unregister").raise_for_status()
    with pytest.raises(InferenceServerException, match="region"):
        infer(client, module)


@pytest.mark.parametrize("module", [tritonclient.http, tritonclient.grpc])
def test_a_request_stays_inside_its_region(v2, region, module):
    client = v2.triton_http if module is tritonclient.http else v2.triton_grpc
    for places, words in (
        ({"given": (16, 20)}, "has 32 bytes"),
        ({"given": (16, -1)}, "from 0 up"),
        ({"given": (12, 0)}, "must have 16 bytes"),
        ({"wanted": (16, 2**62)}, "has 32 bytes"),
        ({"wanted": (8, 16)}, "needs 16 bytes"),
        ({"name": "other"}, "named 'other'"),
    ):
        with pytest.raises(InferenceServerException, match=words):
            infer(client, module, **places)
    assert region.read_bytes() == VALUES + bytes(16)
    infer(client, module)
    assert region.read_bytes() == VALUES * 2


def test_memory_that_has_shrunk_fails_only_its_request(v2, region):
    os.truncate(region, 4)
    with pytest.raises(InferenceServerException, match="must have 16 bytes"):
        infer(v2.triton_http, tritonclient.http)
    assert v2.triton_http.is_server_ready()


def test_a_region_that_is_unregistered_while_in_use_fails_only_its_request(v2, region, gate):
    tensor = tritonclient.grpc.InferInput("INPUT0", [4], "FP32").set_shared_memory("r", 16)
    output = tritonclient.grpc.InferRequestedOutput("OUTPUT0")
    output.set_shared_memory("r", 16, 16)
    with ThreadPoolExecutor() as threads:
        answer = threads.submit(v2.triton_grpc.infer, "gated", [tensor], outputs=[output])
        execution = gate.arrival()
        v2.triton_grpc.unregister_system_shared_memory("r")
        execution.release()
        assert "has been unregistered" in answer.exception().message()
    assert region.read_bytes() == VALUES + bytes(16)


def test_only_a_clients_own_memory_can_be_registered(v2, region, tmp_path):
    (outside := tmp_path / "file").write_bytes(bytes(64))
    (link := region.with_suffix(".link")).symlink_to(outside)
    try:
        for name, key, size, words in (
            ("a", f"/../..{outside}", 4, "no slash"),
            ("a", "/psm_1234", 4, "psm_"),
            ("a", link.name, 4, "cannot be opened"),
            ("a", f"{region.name}-missing", 4, "cannot be opened"),
            ("a", region.name, 33, "has 32 bytes"),
            ("r", region.name, 4, "already registered"),
        ):
            with pytest.raises(InferenceServerException, match=words):
                v2.triton_grpc.register_system_shared_memory(name, key, size)
    finally:
        link.unlink()


def test_a_region_that_is_dropped_is_closed(v2, region):
    def is_open():
        return str(region) in [file.path for file in psutil.Process(v2.process.pid).open_files()]

    infer(v2.triton_grpc, tritonclient.grpc)
    assert is_open()
    v2.triton_grpc.unregister_system_shared_memory("r")
    eventually(lambda: not is_open())


def test_cuda_memory_goes_through_a_stand_in_for_the_driver(start_echo, memory, tmp_path):
    require(shutil.which("g++"), "g++")
    source = Path(__file__).with_name("stand_in_libcuda.cpp")
    subprocess.run(["g++", "-shared", "-fPIC", source, "-o", tmp_path / "libcuda.so.1"], check=True)
    server = start_echo("--allow-client-shm", env={"LD_LIBRARY_PATH": str(tmp_path)})
    handle = base64.b64encode(memory.name.encode().ljust(64, b"\0"))
    for module, client in (
        (tritonclient.http, server.triton_http),
        (tritonclient.grpc, server.triton_grpc),
    ):
        memory.write_bytes(VALUES + bytes(16))
        given = handle.decode() if module is tritonclient.http else handle
        for device, size, words in ((1, 32, "cuDeviceGet: stand-in"), (0, 33, "has 32 bytes")):
            with pytest.raises(InferenceServerException, match=words):
                client.register_cuda_shared_memory("r", given, device, size)
        client.register_cuda_shared_memory("r", given, 0, 32)
        infer(client, module)
        assert memory.read_bytes() == VALUES * 2
        status = [{"name": "r", "device_id": 0, "byte_size": 32}]
        assert server.triton_http.get_cuda_shared_memory_status() == status
        client.unregister_cuda_shared_memory()
        assert memory.name not in Path(f"/proc/{server.process.pid}/maps").read_text()
