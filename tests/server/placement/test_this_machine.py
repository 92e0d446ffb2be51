"""Finding the machine and serving on it. The real pynvml talks to a stand-in: there is no GPU."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pynvml
import pytest

from headrace.workers.devices import cores_by_node
from headrace.workers.hardware import Link
from headrace.workers.nvml import VisibleGpus
from tests.requirements import require
from tests.server.placement.shapes import LLAMA_70B, write_config
from tests.server.running_server import ADMIN_FLAG, run_headrace
from tests.tensor_models import ECHO, echo_config, write_model

GIB = 1 << 30


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    require(shutil.which("g++"), "g++")
    folder = tmp_path_factory.mktemp("libraries")
    source = Path(__file__).with_name("stand_in_libnvidia_ml.cpp")
    subprocess.run(
        ["g++", "-shared", "-fPIC", source, "-o", folder / "libnvidia-ml.so.1"], check=True
    )
    (folder / "libcuda.so.1").symlink_to("libnvidia-ml.so.1")
    return folder


@pytest.fixture
def find(libraries, monkeypatch):
    monkeypatch.setattr(pynvml, "nvmlLib", pynvml.CDLL(str(libraries / "libnvidia-ml.so.1")))
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
    monkeypatch.setenv("LD_LIBRARY_PATH", str(libraries))

    def visible_gpus(visible=None, order="PCI_BUS_ID"):
        for name, value in (("CUDA_VISIBLE_DEVICES", visible), ("CUDA_DEVICE_ORDER", order)):
            monkeypatch.delenv(name, raising=False) if value is None else monkeypatch.setenv(
                name, value
            )
        return VisibleGpus()

    return visible_gpus


def on_stand_in(libraries, visible):
    return {
        "LD_LIBRARY_PATH": str(libraries),
        "CUDA_VISIBLE_DEVICES": visible,
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
    }


def short(uuids):
    return " ".join(uuid[4:6] for uuid in uuids if uuid)


def test_gpus_are_found_with_their_memory_nodes_and_links(find):
    found = find()
    facts = [(g.memory_bytes / GIB, g.used_bytes / GIB, g.node, g.is_mig) for g in found.now()]
    assert facts == [
        *((80, 0, 0, False), (80, 10, 0, False), (80, 0, 0, False), (80, 0, 1, False)),
        *((20, 0, 1, True), (10, 0, 1, True)),
    ]
    links = [found.links.get(frozenset(pair)) for pair in ((0, 2), (1, 2), (0, 1), (0, 3), (3, 4))]
    assert links == [Link.NVLINK, Link.PCIE_SWITCH, Link.PCIE, Link.ACROSS_NODES, None]


@pytest.mark.parametrize(
    ("visible", "seen"),
    [
        ("2, 0", "b2 a0"),
        ("GPU-c3,GPU-a1000000-0000-0000-0000-000000000000", "c3 a1"),
        ("MIG-f1", "f1"),
        ("4", "f0 f1"),
        ("1,9,2", "a1"),
        ("3,-1,2", "c3"),
        ("0,GPU-a", "a0"),
        ("1,1", ""),
        ("", ""),
    ],
)
def test_cuda_visible_devices_is_read_as_cuda_reads_it(find, visible, seen):
    assert short(gpu.uuid for gpu in find(visible).now()) == seen


def test_among_unlike_gpus_a_number_is_cudas_and_not_nvmls(find):
    found = find("0,1,3", order=None)
    assert short(gpu.uuid for gpu in found.now()) == "c3 a0 b2"
    assert found.links[frozenset((1, 2))] is Link.NVLINK


def test_cores_are_grouped_by_node_and_by_their_threads(tmp_path):
    for cpu in range(8):
        (tmp_path / f"cpu{cpu}/node{cpu % 2}").mkdir(parents=True)
        (topology := tmp_path / f"cpu{cpu}/topology").mkdir()
        (topology / "thread_siblings_list").write_text(f"{cpu % 4},{cpu % 4 + 4}")
    assert cores_by_node(tmp_path, frozenset(range(7))) == {0: ((0, 4), (2, 6)), 1: ((1, 5), (3,))}


def test_each_worker_of_a_repository_is_started_on_its_gpus(
    libraries, start_server, tiny_checkpoint, tmp_path
):
    # An interpreter of its own is taken to have CUDA. It has not, so the engine takes the CPU.
    options = {"model": str(tiny_checkpoint), "kv_cache_memory_bytes": 1 << 26, "num_threads": 1}
    files = {"1/model.json": json.dumps(options), "serving.toml": f'python = "{sys.executable}"'}
    for name in ("one", "two"):
        write_model(tmp_path, name, 'backend: "embedded"', files)
    write_model(
        tmp_path, "echo", echo_config() + "instance_group { gpus: 1 }", {"1/model.py": ECHO}
    )
    server = start_server(
        f"--model-repository={tmp_path}", ADMIN_FLAG, env=on_stand_in(libraries, "3,2")
    )
    seen = {
        child.pid: short(child.environ()["CUDA_VISIBLE_DEVICES"].split(","))
        for child in psutil.Process(server.process.pid).children()
    }
    one, two = (server.admin("GET", model=name).json()["workers"][0] for name in ("one", "two"))
    assert (seen.pop(one["pid"]), seen.pop(two["pid"]), *seen.values()) == ("c3", "b2", "c3 b2")
    assert server.complete(model="two", max_tokens=1).status_code == 200


@pytest.mark.parametrize("command", ["serve", "check", "plan"])
def test_every_command_refuses_a_model_that_cannot_fit_before_it_has_weights(
    libraries, tmp_path, command
):
    write_config(tmp_path / "large/1", LLAMA_70B)
    (tmp_path / "large/1/model.json").write_text('{"device": "cuda"}')
    (tmp_path / "large/config.pbtxt").write_text('backend: "embedded"')
    env = on_stand_in(libraries, "0,2")
    result = run_headrace(command, f"--model-repository={tmp_path}", env=env)
    assert result.returncode == 1
    said = result.stdout + result.stderr
    assert "141.1 GB for the weights" in said
    assert "has 85.9 GB free, of 85.9 GB; it would fit with tensor_parallel_size 2" in said
