"""What can be known of the GPU path on any machine. Each part needs a process of its own."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from headrace_engines.contract.launch import StartError
from headrace_engines.embedded import gpu

ROOT = Path(__file__).parents[4]
# The server's packages and the tests', which a bare GPU machine lacks.
ABSENT = ["fastapi", "hpack", "httptools", "llguidance", "msgspec", "openai", "peft"]
ABSENT += ["anthropic", "cryptography", "jsonschema", "ray", "starlette", "tritonclient", "trustme"]
SMALLEST_SHARED_BYTES = 99 << 10


def run(*command, **variables):
    environment = os.environ | {"PYTHON": sys.executable, "OMP_NUM_THREADS": "1"} | variables
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_the_gpu_command_passes_its_rehearsal_with_only_a_bare_machines_packages(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        f"import sys\nsys.modules.update(dict.fromkeys({ABSENT}))"
    )
    done = run("scripts/gpu", "--rehearse", PYTHONPATH=str(tmp_path))
    assert done.returncode == 0, done.stdout + done.stderr
    summary = done.stdout.partition("== summary")[2]
    assert "tests: passed" in summary
    assert "benchmark: passed" in summary
    assert "TensorRT backend: not run, as it needs fastapi" in summary


def test_the_gpu_command_fails_plainly_without_a_gpu():
    done = run("scripts/gpu", CUDA_VISIBLE_DEVICES="")
    assert done.returncode == 1
    assert done.stderr.startswith("error: no GPU is visible")


@pytest.mark.slow
def test_llama_8b_compiles_for_sm_90_without_spills_and_before_the_first_request(tmp_path):
    done = run(sys.executable, "-m", "load_tests.gpu.dry_run", TRITON_CACHE_DIR=str(tmp_path))
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert report["compiled_while_serving"] == 0
    for kernel in report["kernels"]:
        assert kernel["spilled_bytes"] == 0, kernel
        assert kernel["shared_bytes"] <= SMALLEST_SHARED_BYTES, kernel
        assert kernel["widest_load_bytes"] == 16 or kernel["name"] == "_edit_row", kernel
    attention = [kernel for kernel in report["kernels"] if kernel["name"] == "_attend_tile"]
    assert [each["matrix_instruction"] for each in attention] == ["mma.sync", "mma.sync", "wgmma"]


def test_without_triton_a_gpu_is_refused_by_naming_the_extra_and_auto_takes_the_cpu(monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)
    assert gpu.choose_device(None) == "cpu"
    with pytest.raises(StartError, match=r"pip install '\.\[gpu\]'"):
        gpu.choose_device("cuda")
