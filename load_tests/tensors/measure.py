"""Starts the servers, checks their answers, and lets them take turns under each load."""

import contextlib
import os
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from load_tests.chat.process import ServerProcess, foreign_cpu_s
from load_tests.chat.results import DISTURBING_CORES, BenchmarkError
from load_tests.tensors.models import MODELS, Model
from load_tests.tensors.outputs import check_outputs, fetch_output
from load_tests.tensors.perf_analyzer import PerfAnalyzer
from load_tests.tensors.results import Load, Protocol, Run
from load_tests.tensors.servers import Server, address, headrace_with_keys, triton
from load_tests.terminal import say

SERVERS = ("headrace", "triton")
CLIENTS = (1, 8, 64)
SECONDS = 2.4
RUNS = 3


def compare(
    installation: Path | None,
    *,
    models: Sequence[str] = tuple(MODELS),
    protocols: Sequence[Protocol] = ("http", "grpc"),
    clients: Sequence[int] = CLIENTS,
    seconds: float = SECONDS,
    runs: int = RUNS,
    unbatched: bool = True,
    servers: Mapping[str, Sequence[str]] | None = None,
) -> Iterator[Run]:
    """Every run as it ends. `installation` is Triton's, and `servers` has each one's own flags.

    Headrace checks a key on every request, and both servers keep their metrics.
    """
    if not installation or not (client := installation / "bin" / "perf_analyzer").is_file():
        raise BenchmarkError("run `.ci/install-triton DIR`, and give that folder as --triton DIR")
    # A missing file should show now, not minutes in.
    for name in models:
        if fetch := MODELS[name].onnx_file:
            fetch()
    flags = servers or dict.fromkeys(SERVERS, ())
    with headrace_with_keys(flags.get("headrace", ())) as ours:
        known = {"headrace": ours, "triton": triton(installation, flags.get("triton", ()))}
        for name in models:
            loads = [Load(name, protocol, count) for protocol in protocols for count in clients]
            if unbatched and not MODELS[name].has_steps and max(clients) > 1:
                loads.append(Load(name, protocols[0], max(clients), batching=False))
            yield from measure([known[each] for each in flags], client, loads, seconds, runs)


def measure(
    servers: Sequence[Server], perf_analyzer: Path, loads: list[Load], seconds: float, runs: int
) -> Iterator[Run]:
    """`loads` are of one model. Every server stays up meanwhile, and all but one are idle."""
    model = MODELS[loads[0].model]
    with _serving(servers, model, {load.batching for load in loads}) as processes:
        for load in loads:
            outputs = {
                name: fetch_output(address(process, load.protocol), model, load)
                for name, process in processes.items()
            }
            check_outputs(model, outputs)
        clients = {
            name: PerfAnalyzer(perf_analyzer, process, model) for name, process in processes.items()
        }
        for client in clients.values():
            client.warm_up(loads[0].protocol)

        turns = list(processes)
        for _ in range(runs):
            for load in loads:
                for name in turns:
                    began_at, foreign_s = time.perf_counter(), _foreign_cpu_s(processes)
                    figures = clients[name].measure(load, seconds)
                    allowed_s = DISTURBING_CORES * (time.perf_counter() - began_at)
                    run = Run(
                        name, load, figures, _foreign_cpu_s(processes) - foreign_s > allowed_s
                    )
                    say(_describe(run))
                    yield run
            turns.reverse()


@contextlib.contextmanager
def _serving(
    servers: Sequence[Server], model: Model, batchings: set[bool]
) -> Iterator[dict[str, ServerProcess]]:
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as running:
        processes = {}
        for server in servers:
            repository = Path(folder, server.name)
            for batching in batchings:
                model.write(repository, batching, server.has_onnx_backend)
            processes[server.name] = running.enter_context(server.serving(repository))
        yield processes


def _foreign_cpu_s(processes: dict[str, ServerProcess]) -> float:
    # The children that have ended are the runs of perf_analyzer.
    times = os.times()
    return foreign_cpu_s(*processes.values()) - times.children_user - times.children_system


def _describe(run: Run) -> str:
    load, figures = run.load, run.figures
    return (
        f"{MODELS[load.model].served_name(load.batching)}, {load.protocol}, {load.clients} at once,"
        f" {run.server}: {figures.requests_s:,.0f} requests/s, p99 {figures.p99_ms:.2f} ms,"
        f" batches of {figures.mean_batch:.1f}{' (disturbed)' if run.disturbed else ''}"
    )
