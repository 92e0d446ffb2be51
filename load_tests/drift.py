"""What watching for drift costs, in throughput and in the server's CPU time.

    python -m load_tests.drift

One server has a model twice, with and without `[drift]`. The two take many short turns, so that the
machine's changes of speed fall on both.
"""

import argparse
import itertools
import math
import statistics
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

import uvloop

from headrace.bench.connections import Endpoint
from headrace.bench.http import HttpClient
from headrace.bench.loops import closed_loop
from headrace.bench.run import Request
from headrace.bench.v2 import V2Http
from headrace.core.inference import Tensor
from load_tests.chat.process import ServerProcess
from load_tests.chat.results import BenchmarkError
from load_tests.tensors.models import MODELS, Model
from load_tests.tensors.servers import address, headrace
from load_tests.terminal import positive, print_outcome, say

CLIENTS = {"tiny": 64, "echo": 8}
TURN_S = 0.25
# It has half the turns and saves up between them, so this is the default rate while it is loaded.
# The window is a tenth of the default, so that a short run pays for scoring too.
SERVING = "[drift]\nsamples_per_sec = 10\nwindow = 100\n"
HEAD = """\
| Model | Requests/s without | With | Cost, ± 95% | Server's µs a request, without | With | Samples/s |
|---|---|---|---|---|---|---|"""  # noqa: E501


@dataclass
class Contestant:
    request: Request
    rates: list[float] = field(default_factory=list)
    answered: int = 0
    wall_s: float = 0
    server_cpu_s: float = 0

    async def take_turn(self, server: ServerProcess, clients: int) -> None:
        self.server_cpu_s -= server.cpu_s(with_children=False)
        run = await closed_loop(itertools.repeat([self.request]), clients, TURN_S)
        self.server_cpu_s += server.cpu_s(with_children=False)
        if run.failures:
            raise BenchmarkError(f"a request failed: {run.failures[0].message}")
        self.rates.append(len(run.replies) / run.wall_s)
        self.answered += len(run.replies)
        self.wall_s += run.wall_s


async def compare(server: ServerProcess, model: Model, rounds: int) -> str:
    array, clients = model.inputs["INPUT"], CLIENTS[model.name]
    tensors = [Tensor("INPUT", "FP32", (1, *array.shape), array.tobytes())]
    with HttpClient(Endpoint.parse(f"http://{address(server, 'http')}")) as http:
        both = [Contestant(V2Http(http).infer(name, tensors)) for name in ("without", "watched")]
        for each in both:
            await Contestant(each.request).take_turn(server, clients)
        samples = -await _samples(http)
        for number in range(rounds):
            for each in reversed(both) if number % 2 else both:
                await each.take_turn(server, clients)
        samples += await _samples(http)
    without, watched = both
    costs = [1 - ours / theirs for theirs, ours in zip(without.rates, watched.rates, strict=True)]
    margin = 1.96 * statistics.stdev(costs) / math.sqrt(rounds)
    rates = [each.answered / each.wall_s for each in both]
    cells = [
        f"{array.nbytes:,} bytes, {clients} clients",
        *(f"{rate:,.0f}" for rate in rates),
        f"{1 - rates[1] / rates[0]:.1%} ± {margin:.1%}",
        *(f"{each.server_cpu_s / each.answered * 1e6:.1f}" for each in both),
        f"{samples / watched.wall_s:.0f}",
    ]
    return f"| {' | '.join(cells)} |"


async def _samples(http: HttpClient) -> int:
    for line in (await http.fetch("/metrics")).body.splitlines():
        if line.startswith(b"headrace_drift_samples_total"):
            return int(line.split()[-1])
    raise BenchmarkError("the model is not being watched")


def measure(model: Model, rounds: int) -> str:
    say(f"{model.name}: {2 * rounds * TURN_S:.0f} s")
    with tempfile.TemporaryDirectory() as folder:
        repository = Path(folder, "models")
        for name in ("without", "watched"):
            replace(model, name=name).write(repository, batching=True, has_onnx_backend=False)
        (repository / "watched" / "serving.toml").write_text(SERVING)
        with headrace([f"--state-directory={folder}/state"]).serving(repository) as server:
            return uvloop.run(compare(server, model, rounds))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=positive, default=160, help="at least 2")
    rounds = max(2, parser.parse_args().rounds)
    print_outcome(lambda: "\n".join([HEAD, *(measure(MODELS[name], rounds) for name in CLIENTS)]))
