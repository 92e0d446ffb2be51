"""Measures this machine's limits with limits.c."""

import json
import os
import platform
import re
import subprocess
import tempfile
from pathlib import Path

from load_tests.chat.results import BenchmarkError, Machine

SOURCE = Path(__file__).parents[1] / "limits.c"


def allowed_cores() -> list[int]:
    return sorted(os.sched_getaffinity(0))


def cpu_name() -> str:
    name = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return name[1] if name else platform.machine()


def measure_machine(only_avx2: bool = False) -> Machine:
    cores = len(allowed_cores())
    native = "-mcpu=native" if platform.machine() == "aarch64" else "-march=native"
    target = ["-mavx2", "-mfma"] if only_avx2 else [native]
    threads = {"OMP_NUM_THREADS": str(cores), "OMP_PROC_BIND": "true"}
    with tempfile.TemporaryDirectory() as folder:
        program = f"{folder}/limits"
        _run([os.environ.get("CC", "cc"), "-O2", "-fopenmp", *target, str(SOURCE), "-o", program])
        limits = json.loads(_run([program], os.environ | threads))
    return Machine(cpu_name(), cores, **limits)


def _run(command: list[str], environment: dict[str, str] | None = None) -> str:
    try:
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
    except OSError as error:
        raise BenchmarkError(f"cannot measure the machine's limits: {error}") from error
    if done.returncode:
        raise BenchmarkError(f"cannot measure the machine's limits: {done.stderr.strip()}")
    return done.stdout
