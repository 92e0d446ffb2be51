"""Runs every GPU test and benchmark that can run on this machine, within ten minutes."""

import argparse
import contextlib
import os
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from importlib.util import find_spec

from headrace_engines.embedded.gpu import REHEARSAL_VARIABLE, gpu_obstacle

_ALL_SECONDS = 580
_BENCHMARK_SECONDS = 180
_PYTEST = ("-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider")
# The tests' own conftest.py starts servers, whose packages a bare machine lacks.
_BARE_PYTEST = (*_PYTEST, "--confcutdir=tests/gpu", "-o", "python_files=check_*.py")
_SERVER = ("fastapi", "httptools", "msgspec")


@dataclass(frozen=True)
class Part:
    name: str
    arguments: tuple[str, ...]
    packages: tuple[str, ...] = ()
    variable: str = ""
    can_rehearse: bool = True

    def obstacle(self, rehearse: bool) -> str | None:
        if missing := [name for name in self.packages if not find_spec(name)]:
            return f"it needs {', '.join(missing)}"
        if self.variable and not os.environ.get(self.variable):
            return f"it needs {self.variable}"
        return "it needs a real GPU" if rehearse and not self.can_rehearse else None


_OTHERS = (
    Part(
        "TensorRT backend",
        (*_PYTEST, "tests/backends/test_tensorrt.py", "-k", "gpu"),
        (*_SERVER, "onnx", "tensorrt"),
        can_rehearse=False,
    ),
    Part(
        "TensorRT-LLM worker",
        (*_PYTEST, "tests/engines/conformance", "-k", "tensorrtllm and not stand-in"),
        _SERVER,
        "TEST_TENSORRT_LLM_PYTHON",
        can_rehearse=False,
    ),
)


def run(part: Part, environment: dict[str, str], deadline: float) -> str:
    print(f"\n== {part.name}", flush=True)
    began, command = time.monotonic(), [sys.executable, *part.arguments]
    # In a group of its own, so that its workers end with it, and free the GPU.
    with subprocess.Popen(command, env=environment, process_group=0) as process:
        try:
            verdict = "FAILED" if process.wait(deadline - began) else "passed"
        except subprocess.TimeoutExpired:
            verdict = "FAILED, as its time ran out"
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    return f"{verdict} ({time.monotonic() - began:.0f} s)"


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/gpu", description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="run on the CPU, at tiny sizes")
    parser.add_argument("--only", choices=["tests", "benchmark"])
    parser.add_argument("-k", default="", metavar="WORDS", help="only these tests, as in pytest")
    arguments = parser.parse_args()
    if not arguments.rehearse and (obstacle := gpu_obstacle()):
        sys.exit(f"error: {obstacle}. With --rehearse, this runs on the CPU.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    switch = str(int(arguments.rehearse))
    environment = os.environ | {REHEARSAL_VARIABLE: switch, "TRITON_INTERPRET": switch}

    parts = []
    if arguments.only != "benchmark":
        parts.append(Part("tests", (*_BARE_PYTEST, "tests/gpu", "-k", arguments.k)))
    if arguments.only != "tests":
        parts.append(Part("benchmark", ("-m", "load_tests.gpu.benchmark")))
    if arguments.only != "benchmark" and not arguments.k:
        parts += _OTHERS
    end, verdicts = time.monotonic() + _ALL_SECONDS, {}
    for part in parts:
        reserved = _BENCHMARK_SECONDS if part is parts[0] and not arguments.only else 0
        if obstacle := part.obstacle(arguments.rehearse):
            verdicts[part.name] = f"not run, as {obstacle}"
        else:
            verdicts[part.name] = run(part, environment, end - reserved)
    print("\n== summary", *(f"{name}: {verdict}" for name, verdict in verdicts.items()), sep="\n")
    sys.exit(any(verdict.startswith("FAILED") for verdict in verdicts.values()))


main()
