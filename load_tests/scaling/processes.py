"""More models and more workers, each of which is a real process."""

import asyncio
import itertools
import json
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from headrace.bench.http import HttpClient
from headrace.bench.loops import closed_loop
from headrace.bench.openai import OpenAi
from headrace.bench.run import Request
from load_tests.chat.loads import ask_all
from load_tests.chat.local import client_at
from load_tests.chat.process import ServerProcess
from load_tests.chat.results import Run
from load_tests.repository import serving, write_files
from load_tests.scaling import tiny
from load_tests.scaling.growth import Costs
from load_tests.scaling.meter import Meter, spend
from load_tests.tensors.models import PYTHON_MODELS

_REQUESTS = 200
_LOOKS = 10
_IDLE_S = 1
_ECHO_CONFIG = """backend: "python"
input { name: "INPUT" data_type: TYPE_FP32 dims: 1 }
output { name: "OUTPUT" data_type: TYPE_FP32 dims: 1 }
"""
_ECHO_BODY = b'{"inputs": [{"name": "INPUT", "datatype": "FP32", "shape": [1], "data": [1]}]}'


async def workers(folder: Path, count: int) -> Costs:
    steps = 200
    async with tiny.served(tiny.checkpoint_in(folder), "--replicas", count) as server:
        costs = await _standing_costs(server, count, "worker")
        client, meter = await server.openai(), Meter.of_server(server)
        [routing] = await spend(
            lambda: ask_all(client, map(tiny.new_text, [100] * _REQUESTS), 1, 1), meter
        )
        # One stream for each worker, so that a token is a step.
        [stepping] = await spend(
            lambda: ask_all(client, map(tiny.new_text, [1] * count), count, steps), meter
        )
    return costs | {
        "server, µs for a request": routing.cpu_us(_REQUESTS),
        "server, µs for a step": stepping.cpu_us(count * steps),
    }


async def models(folder: Path, count: int) -> Costs:
    """Half are LLMs, and half Python models. The repository is polled every second."""
    llms = [f"llm{number}" for number in range(0, count, 2)]
    echoes = [f"echo{number}" for number in range(1, count, 2)]
    repository = _write_repository(folder, llms, echoes)
    flags = "--model-control-mode", "poll", "--repository-poll-secs", _IDLE_S
    async with serving(
        ["-m", "headrace", "serve", "--model-repository", repository, *flags]
    ) as server:
        costs = await _standing_costs(server, count, "model")
        http, meter = server.http, Meter.of_server(server)
        chats = [OpenAi(http, name).chat(tiny.new_chat(10), 1) for name in llms]
        infers = [http.request(f"/v2/models/{name}/infer", _ECHO_BODY) for name in echoes]
        with client_at(server.ports[1]) as metrics:
            for name, requests, times, units in (
                ("a chat request", chats, _REQUESTS, 1),
                ("a tensor request", infers, _REQUESTS, 1),
                ("a model in /metrics", [metrics.request("/metrics")], _LOOKS, count),
                ("a model in the index", [_post(http, "/v2/repository/index")], _LOOKS, count),
                ("a model in the console", [http.request("/ui/data/models")], _LOOKS, count),
            ):
                await _in_turn(requests, len(requests))
                [spent] = await spend(partial(_in_turn, requests, times), meter)
                costs[f"server, µs for {name}"] = spent.cpu_us(times * units)
    return costs


async def reload(folder: Path, count: int) -> Costs:
    """One model is loaded again on request. The others are only in the repository."""
    names = [f"echo{number}" for number in range(count)]
    flags = "--model-control-mode", "explicit", "--load-model", names[0]
    repository = _write_repository(folder, [], names)
    async with serving(
        ["-m", "headrace", "serve", "--model-repository", repository, *flags]
    ) as server:

        async def change_and_load() -> None:
            (repository / names[0] / "1" / "model.py").touch()
            await _in_turn([_post(server.http, f"/v2/repository/models/{names[0]}/load")], 1)

        await change_and_load()
        [spent] = await spend(change_and_load, Meter.of_server(server))
    return {"server, µs for a reload of one": spent.cpu_us(1)}


async def _standing_costs(server: ServerProcess, count: int, unit: str) -> Costs:
    """Of starting, and of doing nothing."""
    costs, meters = {}, {"server": Meter.of_server(server), "workers": Meter.of_workers(server)}
    for whose, meter in meters.items():
        costs[f"{whose}, ms to start, for a {unit}"] = [1e3 * meter.cpu_s() / count]
        costs[f"{whose}, MB for a {unit}"] = [meter.held_bytes() / 1e6 / count]
    [idle] = await spend(lambda: asyncio.sleep(_IDLE_S), meters["server"])
    return costs | {f"server, µs in an idle second, for a {unit}": idle.cpu_us(_IDLE_S * count)}


def _write_repository(folder: Path, llms: Iterable[str], echoes: Iterable[str]) -> Path:
    options = {"model": str(tiny.checkpoint_in(folder)), **tiny.OPTIONS}
    files, echo = {}, (PYTHON_MODELS / "echo.py").read_text()
    for name in llms:
        files[f"{name}/config.pbtxt"] = 'backend: "embedded"'
        files[f"{name}/1/model.json"] = json.dumps(options)
    for name in echoes:
        files |= {f"{name}/config.pbtxt": _ECHO_CONFIG, f"{name}/1/model.py": echo}
    write_files(folder / "repository", files)
    return folder / "repository"


def _post(http: HttpClient, path: str) -> Request:
    return http.request(path, b"{}")


async def _in_turn(requests: list[Request], times: int) -> None:
    await closed_loop([itertools.islice(itertools.cycle(requests), times)], 1, run=(run := Run()))
    run.checked()
