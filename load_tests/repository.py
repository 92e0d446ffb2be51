"""A model repository that a load test writes, and the server on it."""

import contextlib
import sys
from collections.abc import AsyncIterator
from pathlib import Path

from load_tests.chat.process import ServerProcess
from load_tests.chat.servers import Launch
from load_tests.fleet.engine import running


def write_files(folder: Path, files: dict[str, str]) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@contextlib.asynccontextmanager
async def serving(arguments: list[object]) -> AsyncIterator[ServerProcess]:
    """The arguments are Python's. The ports are those of HTTP, metrics and gRPC."""
    ports = ("--http-port", "--metrics-port", "--grpc-port")
    launch = Launch(Path(sys.executable), arguments, [], "/v2/health/ready", ports)
    async with running([launch]) as [server]:
        yield server
