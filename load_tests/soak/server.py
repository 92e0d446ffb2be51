"""The server under the soak, and what can be read from it."""

import asyncio
import contextlib
import json
import secrets
import signal
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from headrace.access.key_file import add_key, digest_of
from headrace.api import stream_processes
from load_tests.chat.local import fetch
from load_tests.chat.process import ServerProcess
from load_tests.chat.results import BenchmarkError
from load_tests.fleet.scrape import counter
from load_tests.repository import serving
from load_tests.soak.models import CHAT, instance_pids, write_repository

# The soak asserts no speed, so only what never happens may run into this.
PATIENCE_S = 120


@dataclass(frozen=True)
class Server:
    folder: Path
    spawned: ServerProcess
    key: str
    """It has every right, and is never revoked."""

    @property
    def port(self) -> int:
        return self.spawned.port

    @property
    def process(self) -> psutil.Process:
        return psutil.Process(self.spawned.pid)

    @property
    def stream_process(self) -> psutil.Process:
        children = self.process.children()
        (found,) = (each for each in children if stream_processes.__name__ in each.cmdline())
        return found

    async def call(self, path: str, body: bytes = b"") -> Any:
        return json.loads((await fetch(self.port, path, body, self.key)).body or "null")

    async def metric(self, name: str, **labels: str) -> int:
        return await counter(self.spawned, name, self.key, **labels)

    async def pids(self, model: str) -> list[int | None]:
        """None for a worker that is not ready."""
        if not model.startswith(CHAT):
            return list(instance_pids(self.folder, model))
        workers = (await self.call(f"/admin/models/{model}/workers"))["workers"]
        return [each["pid"] if each["state"] == "ready" else None for each in workers]

    async def probe(self) -> dict[str, int]:
        (file := self.folder / "probe.json").unlink(missing_ok=True)
        self.process.send_signal(signal.SIGUSR1)
        await until("the probe answers", lambda: asyncio.to_thread(file.exists))
        return json.loads(file.read_bytes())


def new_key(folder: Path, name: str, **fields: object) -> str:
    key = secrets.token_hex()
    add_key(folder / "keys.toml", name, {"sha256": digest_of(key.encode())} | fields)
    return key


async def until(what: str, holds: Callable[[], Awaitable[object]], poll_s: float = 0.1) -> None:
    give_up_at = time.monotonic() + PATIENCE_S
    while not await holds():
        if time.monotonic() > give_up_at:
            raise BenchmarkError(f"waited {PATIENCE_S} s until {what}, in vain")
        await asyncio.sleep(poll_s)


@contextlib.asynccontextmanager
async def soaked_server(folder: Path) -> AsyncIterator[Server]:
    write_repository(folder)
    key = new_key(folder, "operator", rights=["inference", "admin"])
    arguments = [
        *("-P", Path(__file__).with_name("probed_server.py"), folder, "serve"),
        *("--model-repository", folder / "models", "--key-file", folder / "keys.toml"),
        *("--model-control-mode=explicit", "--load-model=*", "--audit-log", folder / "audit.jsonl"),
        "--stream-processes=1",
    ]
    async with serving(arguments) as spawned:
        yield Server(folder, spawned, key)
