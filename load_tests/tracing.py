"""What traces and the request log cost a model that does nothing, whatever the collector does.

python -m load_tests.tracing
"""

import argparse
import contextlib
import http.server
import itertools
import socket
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

import uvloop

from headrace.bench.loops import closed_loop
from headrace.bench.v2 import V2Http
from headrace.core.inference import Tensor
from load_tests.chat.local import HOST
from load_tests.chat.process import ServerProcess
from load_tests.chat.results import BenchmarkError
from load_tests.fleet.tables import table
from load_tests.tensors.models import MODELS
from load_tests.tensors.servers import headrace
from load_tests.terminal import positive, print_outcome, say

_CLIENTS = 64
_MODEL = MODELS["tiny"]


class _Discard(http.server.BaseHTTPRequestHandler):
    """It stands in for a collector, and reads no span."""

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["content-length"]))
        self.send_response_only(200)
        self.end_headers()


@contextlib.contextmanager
def _collectors() -> Iterator[dict[str, int]]:
    """Their ports."""
    with (
        http.server.HTTPServer((HOST, 0), _Discard) as live,
        socket.create_server((HOST, 0)) as hung,
        socket.socket() as dead,
    ):
        dead.bind((HOST, 0))
        threading.Thread(target=live.serve_forever, daemon=True).start()
        ends = {"live": live.socket, "dead": dead, "hung": hung}
        yield {name: each.getsockname()[1] for name, each in ends.items()}
        live.shutdown()


def _tracing(port: int, rate: int) -> list[str]:
    settings = "mode=opentelemetry", f"opentelemetry,url={HOST}:{port}/v1/traces", f"rate={rate}"
    return [f"--trace-config={each}" for each in (*settings, "level=TIMESTAMPS")]


async def _figures(server: ServerProcess, seconds: int) -> list[str]:
    array = _MODEL.inputs["INPUT"]
    tensors = [Tensor("INPUT", "FP32", (1, *array.shape), array.tobytes())]
    with server.http as client:
        sessions = itertools.repeat([V2Http(client).infer(_MODEL.name, tensors)])
        await closed_loop(sessions, _CLIENTS, seconds / 5)
        before_s = server.cpu_s(with_children=False)
        run = await closed_loop(sessions, _CLIENTS, seconds)
    if run.failures:
        raise BenchmarkError(f"{len(run.failures)} requests failed")
    cpu_s, count = server.cpu_s(with_children=False) - before_s, len(run.replies)
    return [f"{count / run.wall_s:,.0f}", f"{cpu_s / count * 1e6:.0f}"]


def measure(seconds: int) -> str:
    rows = []
    with tempfile.TemporaryDirectory() as folder, _collectors() as ports:
        repository = Path(folder, "models")
        _MODEL.write(repository, batching=True, has_onnx_backend=False)
        cases = {
            "Nothing": [],
            "Request log": ["--log-requests", "--log-format=json", f"--log-file={folder}/log"],
            "One in 1,000 traced": _tracing(ports["live"], 1000),
            **{f"All traced, {name} collector": _tracing(port, 1) for name, port in ports.items()},
        }
        for name, flags in cases.items():
            say(name)
            with headrace(flags).serving(repository) as server:
                rows.append([name, *uvloop.run(_figures(server, seconds))])
    return table(["On", "Requests/s", "Server's CPU µs a request"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=positive, default=10, help="for each case")
    print_outcome(lambda: measure(parser.parse_args().seconds))
