"""How each server is started: the same models, on loopback."""

import asyncio
import contextlib
import http.client
import json
import secrets
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from headrace.access.key_file import add_key, digest_of
from load_tests.chat.local import HOST
from load_tests.chat.process import ServerProcess, spawn
from load_tests.chat.servers import Launch
from load_tests.tensors.results import Protocol

_KEY = secrets.token_urlsafe(32)
KEY_HEADER = {"authorization": f"Bearer {_KEY}"}
"""Every server is sent it, whether or not it looks."""


@dataclass(frozen=True)
class Server:
    name: str
    program: Path
    arguments: tuple[str, ...]
    has_onnx_backend: bool

    @contextlib.contextmanager
    def serving(self, repository: Path) -> Iterator[ServerProcess]:
        launch = Launch(
            self.program,
            [*self.arguments, "--model-repository", repository],
            weights=[],
            ready_path="/v2/health/ready",
            port_flags=("--http-port", "--grpc-port", "--metrics-port"),
        )
        with spawn(launch, []) as process:
            asyncio.run(process.seconds_to_ready(launch.ready_path))
            yield process


def headrace(flags: Sequence[str] = ()) -> Server:
    return Server("Headrace", Path(sys.executable).with_name("headrace"), ("serve", *flags), True)


@contextlib.contextmanager
def headrace_with_keys(flags: Sequence[str] = ()) -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as folder:
        add_key(file := Path(folder, "keys.toml"), "client", {"sha256": digest_of(_KEY.encode())})
        yield headrace(["--key-file", str(file), *flags])


def triton(installation: Path, flags: Sequence[str] = ()) -> Server:
    loopback = (f"--{service}-address={HOST}" for service in ("http", "grpc", "metrics"))
    return Server("Triton", installation / "bin" / "tritonserver", (*loopback, *flags), False)


def address(process: ServerProcess, protocol: Protocol) -> str:
    return f"{HOST}:{process.ports[0 if protocol == 'http' else 1]}"


def rows_and_batches(process: ServerProcess, model: str) -> tuple[int, int]:
    """How many of each the model has run."""
    with contextlib.closing(http.client.HTTPConnection(address(process, "http"))) as connection:
        connection.request("GET", f"/v2/models/{model}/stats", headers=KEY_HEADER)
        (statistics,) = json.load(connection.getresponse())["model_stats"]
    return statistics["inference_count"], statistics["execution_count"]
