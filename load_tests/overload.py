"""Goodput and health under overload. It exits with 1 if either misses its goal.

python -m load_tests.overload
"""

import argparse
import asyncio
import contextlib
import gc
import itertools
import multiprocessing
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from random import Random

import uvloop

from headrace.bench.connections import Endpoint, Pool
from headrace.bench.grpc import GrpcClient
from headrace.bench.http import HttpClient
from headrace.bench.loops import closed_loop, open_loop, poisson
from headrace.bench.openai import OpenAi
from headrace.bench.run import Run, Session
from headrace.bench.v2 import V2Grpc, V2Http
from headrace.core.inference import Tensor
from load_tests.chat.local import HOST
from load_tests.chat.process import ServerProcess
from load_tests.chat.results import BenchmarkError
from load_tests.fleet.tables import table, verdict
from load_tests.random_llama import WORDS, save_random_llama
from load_tests.repository import serving, write_files
from load_tests.terminal import positive, print_outcome, say

GOODPUT_GOAL = 0.9
HEALTH_GOAL_MS = 100
_BATCH = 8
_PROBES_PER_S = 20
_ROW = [Tensor("IN", "FP32", (1, 256), bytes(1024))]

_TENSOR_CONFIG = f"""backend: "python" max_batch_size: {_BATCH} dynamic_batching {{}}
input {{ name: "IN" data_type: TYPE_FP32 dims: [256] }}
output {{ name: "OUT" data_type: TYPE_FP32 dims: [256] }}"""
# It stands in for a model whose batch takes 80 ms of a core.
_TENSOR_MODEL = """
import time
import triton_python_backend_utils as pb_utils

class TritonPythonModel:
    def execute(self, requests):
        done_at = time.thread_time() + 0.08
        while time.thread_time() < done_at:
            pass
        outputs = (pb_utils.Tensor("OUT", each.inputs()[0].as_numpy()) for each in requests)
        return [pb_utils.InferenceResponse([each]) for each in outputs]
"""


@dataclass(frozen=True)
class Plan:
    timeout_s: float
    """Clients give up after this, and a later answer would not be good."""

    measured_s: float
    factors: list[int]

    @property
    def duration_s(self) -> float:
        """Measuring begins once clients are giving up, as until then any server does well."""
        return 2 * self.timeout_s + self.measured_s

    def endpoint(self, scheme: str, port: int, headers: dict[str, str]) -> Endpoint:
        """An HTTP client can give up only by closing its connection. A gRPC client sends its
        timeout with the call, and keeps the connection."""
        if scheme == "http":
            return Endpoint(scheme, HOST, port, timeout_s=self.timeout_s, headers=headers)
        headers = headers | {"grpc-timeout": f"{1000 * self.timeout_s:.0f}m"}
        return Endpoint(scheme, HOST, port, timeout_s=2 * self.timeout_s, headers=headers)

    def goodput(self, run: Run) -> float:
        end = run.began_at + self.duration_s
        good = (each for each in run.replies if each.total_s <= self.timeout_s)
        count = sum(end - self.measured_s < each.sent_at + each.total_s <= end for each in good)
        return count / self.measured_s


@dataclass(frozen=True)
class Result:
    name: str
    factor: int
    is_stated: bool
    offered_per_s: float
    peak: float
    goodput: float
    worst_health_ms: float
    server_us: float
    """The server's own CPU time for each request offered."""

    @property
    def row(self) -> list[str]:
        share = self.goodput / self.peak
        return [
            *(self.name, "stated" if self.is_stated else "not stated", f"{self.factor}x"),
            *(f"{each:,.1f}" for each in (self.offered_per_s, self.peak, self.goodput)),
            *(f"{share:.0%}", verdict(f"{GOODPUT_GOAL:.0%}", share >= GOODPUT_GOAL)),
            f"{self.worst_health_ms:,.0f}",
            verdict(f"{HEALTH_GOAL_MS}", self.worst_health_ms <= HEALTH_GOAL_MS),
            f"{self.server_us:,.0f}",
        ]


def _chats(http: HttpClient) -> Iterator[Session]:
    """No prompt is cached. Lengths differ, so that streams do not all end together."""
    api, chance = OpenAi(http, "llm"), Random()
    while True:
        question = {"role": "user", "content": " ".join(chance.choices(WORDS, k=32))}
        yield [api.chat([question], chance.randint(12, 20))]


@dataclass(frozen=True)
class Target:
    model: str
    scheme: str
    client: Callable[[Endpoint], Pool]
    sessions: Callable[[Pool], Iterator[Session]]


TARGETS = {
    "llm": Target("llm", "http", HttpClient, _chats),
    "tensors-http": Target(
        "tensors",
        "http",
        HttpClient,
        lambda http: itertools.repeat([V2Http(http).infer("tensors", _ROW)]),
    ),
    "tensors-grpc": Target(
        "tensors",
        "grpc",
        GrpcClient,
        lambda grpc: itertools.repeat([V2Grpc(grpc).infer("tensors", _ROW)]),
    ),
}


async def measure(folder: Path, names: list[str], plan: Plan) -> list[Result]:
    save_random_llama(folder / "llama", width=768, layers=4)
    # One thread, as the clients share the machine.
    options = f'{{"model": "{folder}/llama", "num_threads": 1, "max_num_seqs": {_BATCH}}}'
    files = {"llm/config.pbtxt": 'backend: "embedded"', "llm/1/model.json": options}
    files |= {"tensors/config.pbtxt": _TENSOR_CONFIG, "tensors/1/model.py": _TENSOR_MODEL}
    write_files(folder / "models", files)
    # Health is asked from a process of its own, so that the load's client cannot delay it.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as prober:
        async with serving(
            ["-m", "headrace", "serve", "--model-store", folder / "models"]
        ) as server:
            prober.submit(int).result()
            return [each for n in names for each in await _overload(n, server, plan, prober)]


async def _overload(name: str, server: ServerProcess, plan: Plan, prober: Executor) -> list[Result]:
    target, ports, results = TARGETS[name], server.ports, []
    port = ports[2 if target.scheme == "grpc" else 0]
    # The peak: a full batch always waits, and nothing is refused or wasted.
    with target.client(plan.endpoint(target.scheme, port, {})) as client:
        peak = plan.goodput(await closed_loop(target.sessions(client), 2 * _BATCH, plan.duration_s))
    if not peak:
        raise BenchmarkError(f"{name} answered nothing within {plan.timeout_s:g} s")
    deadline = {"x-headrace-deadline-ms": f"{1000 * plan.timeout_s / 3:.0f}"}
    for headers, factor in itertools.product(({}, deadline), plan.factors):
        health = asyncio.wrap_future(prober.submit(worst_health_ms, ports[0], plan.duration_s))
        cpu_s = server.cpu_s(with_children=False)
        with _never_pausing(), target.client(plan.endpoint(target.scheme, port, headers)) as client:
            run = await open_loop(target.sessions(client), poisson(factor * peak), plan.duration_s)
        offered, goodput = run.ended / plan.duration_s, plan.goodput(run)
        server_us = 1e6 * (server.cpu_s(with_children=False) - cpu_s) / run.ended
        figures = offered, peak, goodput, await health, server_us
        results.append(Result(name, factor, bool(headers), *figures))
        say(" ".join(results[-1].row))
        if offered < 0.9 * factor * peak:
            raise BenchmarkError(f"the client could not offer {factor * peak:,.0f} a second")
    return results


def worst_health_ms(port: int, duration_s: float) -> float:
    """Each probe connects anew, as Kubernetes's do."""

    async def probe() -> Run:
        with HttpClient(Endpoint("http", HOST, port, headers={"connection": "close"})) as http:
            sessions = itertools.repeat([http.request("/v2/health/ready")])
            return await open_loop(sessions, poisson(_PROBES_PER_S), duration_s)

    with _never_pausing():
        run = uvloop.run(probe())
    return float("inf") if run.failures else 1000 * max(each.total_s for each in run.replies)


@contextlib.contextmanager
def _never_pausing() -> Iterator[None]:
    """A client's collection would pass for the server's delay, or end in a burst of requests."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
        gc.collect()


def render(results: list[Result]) -> str:
    head = ["", "deadline", "load", "offered/s", "peak/s", "good/s", "of the peak", "goal"]
    return table(
        [*head, "worst health, ms", "goal", "server µs a request"], [each.row for each in results]
    )


def main() -> str:
    parser = argparse.ArgumentParser(prog="python -m load_tests.overload", description=__doc__)
    parser.add_argument("--targets", nargs="+", choices=TARGETS, default=list(TARGETS))
    parser.add_argument("--factors", nargs="+", type=positive, default=[10])
    parser.add_argument("--timeout-ms", type=positive, default=2000)
    parser.add_argument("--seconds", type=positive, default=12, help="measured, for each load")
    options = parser.parse_args()
    plan = Plan(options.timeout_ms / 1000, options.seconds, options.factors)
    with tempfile.TemporaryDirectory() as folder:
        report = render(uvloop.run(measure(Path(folder), options.targets, plan)))
    if "missed" in report:
        print(report)
        sys.exit(1)
    return report


if __name__ == "__main__":
    print_outcome(main)
