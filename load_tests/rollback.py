"""python -m load_tests.rollback: a bad version arrives under load, and is rolled back."""

import argparse
import asyncio
import itertools
import tempfile
from pathlib import Path

import uvloop

from headrace.bench.connections import Endpoint
from headrace.bench.http import HttpClient
from headrace.bench.loops import closed_loop
from headrace.bench.v2 import V2Http
from headrace.core.inference import Tensor
from load_tests.chat.results import BenchmarkError
from load_tests.fleet.tables import table
from load_tests.tensors.servers import address, headrace
from load_tests.terminal import positive, print_outcome, say

CONFIG = """
backend: "python"
input { name: "IN" data_type: TYPE_FP32 dims: [1] }
output { name: "OUT" data_type: TYPE_FP32 dims: [1] }
"""
SERVING = "[rollout]\npercent = 20\n[objectives]\nerror_rate = 0.01\nlatency_ms = 50\n"
# A stand-in for a model. A bad version notes the time of each request that it runs.
MODEL = """
import time
import triton_python_backend_utils as pb_utils

class TritonPythonModel:
    def execute(self, requests):
        {fault}
        outputs = (pb_utils.Tensor("OUT", each.inputs()[0].as_numpy()) for each in requests)
        return [pb_utils.InferenceResponse([each]) for each in outputs]
"""
NOTE = "with open({path!r}, 'a') as notes: print(time.time(), file=notes)\n        "
FAULTS = {"fails every request": "raise ValueError('bad')", "takes 100 ms": "time.sleep(0.1)"}
_ROUND_S, _MOST_ROUNDS = 1.0, 120


async def _load_until_rolled_back(url: str, clients: int, state: Path) -> int:
    """Gives the number of requests. A last round shows that none fails afterwards."""
    sent = 0
    with HttpClient(Endpoint.parse(url)) as http:
        request = V2Http(http).infer("m", [Tensor("IN", "FP32", (1,), bytes(4))])
        for _ in range(_MOST_ROUNDS):
            is_over = '"ending":"rolled_back"' in await asyncio.to_thread(state.read_text)
            run = await closed_loop(itertools.repeat([request]), clients, _ROUND_S)
            sent += len(run.replies) + len(run.failures)
            if is_over and run.failures:
                raise BenchmarkError("requests failed after the rollback")
            if is_over:
                return sent
    raise BenchmarkError("the bad version was not rolled back")


def measure(fault: str, clients: int) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        model, notes = home / "models/m", home / "notes"
        for version, code in ("1", "pass"), (".2", NOTE.format(path=str(notes)) + fault):
            (model / version).mkdir(parents=True)
            (model / version / "model.py").write_text(MODEL.format(fault=code))
        (model / "config.pbtxt").write_text(CONFIG)
        (model / "serving.toml").write_text(SERVING)
        flags = "--model-control-mode=poll", "--repository-poll-secs=1", f"--state-directory={home}"
        with headrace(flags).serving(model.parent) as server:
            (model / ".2").rename(model / "2")
            url = f"http://{address(server, 'http')}"
            sent = uvloop.run(_load_until_rolled_back(url, clients, home / "m/rollout.json"))
        times = [*map(float, notes.read_text().split())]
    return [str(len(times)), str(sent), f"{1000 * (times[-1] - times[0]):.0f} ms"]


def main() -> str:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=positive, default=16)
    clients, rows = parser.parse_args().clients, []
    for name, fault in FAULTS.items():
        say(f"a candidate that {name}")
        rows.append([name, *measure(fault, clients)])
    return table(["The candidate", "Requests that met it", "Of all that were sent", "Time"], rows)


if __name__ == "__main__":
    print_outcome(main)
