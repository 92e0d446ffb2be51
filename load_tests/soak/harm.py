"""What is done to the server while it serves: kills, reloads, and keys that come and go."""

import asyncio
import contextlib
import itertools
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from functools import partial

import psutil

from headrace.access.key_file import remove_key
from load_tests.chat.local import fetch
from load_tests.chat.results import BenchmarkError
from load_tests.soak.ledger import Ledger, Outage
from load_tests.soak.models import CHAIN, CHAT, DOUBLE, TALLY, add_version, twin
from load_tests.soak.server import Server, new_key, until


class Harm:
    def __init__(self, server: Server, ledger: Ledger) -> None:
        self.done: Counter[str] = Counter()
        self._server, self._ledger = server, ledger
        self._numbers = itertools.count()
        self._guest: tuple[str, str] | None = None
        """The name and key of the latest."""
        self._lent: Counter[str] = Counter()

    @property
    def round(self) -> list[Callable[[], Awaitable[None]]]:
        return [
            self._change_keys,
            *(partial(self._kill, model) for model in (CHAT, DOUBLE, TALLY)),
            self._change_keys,
            *(partial(self._reload, twin(model)) for model in (CHAT, DOUBLE, TALLY)),
            *(partial(self._kill, twin(model)) for model in (CHAT, DOUBLE)),
        ]

    @contextlib.contextmanager
    def guest_key(self) -> Iterator[str]:
        """It is not revoked within the block."""
        key = self._guest[1] if self._guest else self._server.key
        self._lent[key] += 1
        try:
            yield key
        finally:
            self._lent[key] -= 1

    async def _kill(self, model: str) -> None:
        """Always its last worker, so that the first lives through the whole soak."""
        server = self._server
        pid = (await server.pids(model))[-1]
        (victim,) = (each for each in server.process.children() if each.pid == pid)
        outage = Outage((model, CHAIN) if model == twin(DOUBLE) else (model,))
        # An LLM's streams go on elsewhere, so they have no excuse.
        if not model.startswith(CHAT):
            self._ledger.outages.append(outage)
        else:
            await self._stop_in_mid_answer(model, victim)
        # Requests gather on it, so that the kill finds some.
        victim.suspend()
        await asyncio.sleep(0.3)
        victim.kill()

        async def is_replaced() -> bool:
            return (await server.pids(model))[-1] not in (pid, None)

        await until(f"the worker of {model} is replaced", is_replaced)
        outage.ended_at = time.monotonic()
        self.done[f"kills of {model}"] += 1

    async def _stop_in_mid_answer(self, model: str, victim: psutil.Process) -> None:
        async def has_begun_one() -> bool:
            workers = (await self._server.call(f"/admin/models/{model}/workers"))["workers"]
            return workers[-1]["used_blocks"] > 0

        await until(f"the worker of {model} is busy", has_begun_one, poll_s=0.02)
        victim.suspend()

    async def _reload(self, model: str) -> None:
        version = add_version(self._server.folder, model)
        await self._server.call(f"/v2/repository/models/{model}/load", b"{}")
        await self._server.call(f"/v2/models/{model}/versions/{version}/ready")
        self.done["reloads of a model"] += 1

    async def _change_keys(self) -> None:
        folder, name, old = self._server.folder, f"guest-{next(self._numbers)}", self._guest
        key = new_key(folder, name, requests_per_minute=10**9, tokens_per_minute=10**12)
        await until("a new key opens", partial(self._answers, key, 200))
        self._guest = name, key
        self.done["reloads of the key file"] += 1
        if old is not None:
            await until("a key is out of use", lambda: asyncio.sleep(0, not self._lent[old[1]]))
            remove_key(folder / "keys.toml", old[0])
            await until("a revoked key is refused", partial(self._answers, old[1], 401))
            self.done["reloads of the key file"] += 1

    async def _answers(self, key: str, status: int) -> bool:
        try:
            await fetch(self._server.port, "/v1/models", key=key)
        except BenchmarkError as error:
            return str(status) in str(error)
        return status == 200
