"""The server's side of Ray: it keeps a driver running, and gives it orders."""

import asyncio
import contextlib
import logging
import os
import subprocess
import sys
from collections.abc import Callable

import msgspec

from headrace.core.errors import OperatorError
from headrace.core.tasks import in_background
from headrace.repository.ray.bundles import Resources, placeable
from headrace.repository.ray.messages import Cancel, Nodes, Order, Setup, Trouble, line_of
from headrace.workers.environments import SERVER_KEYS
from headrace.workers.join.port import JoinPort
from headrace.workers.process import lines_of
from headrace.workers.restarts import how_it_ended, restart_delay_s

log = logging.getLogger(__name__)

_QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Despite its name, on any system this keeps Ray from finding its address by way of 8.8.8.8.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}
_EXIT_GRACE_S = 5.0


class RayCluster:
    def __init__(self, address: str, port: JoinPort) -> None:
        settings = port.settings
        self._setup = Setup(
            address, settings.secret, settings.tls.files, settings.peer_host, port.address.port
        )
        self._nodes: list[Resources] = []
        self._failure: str | None = None
        self._has_news = asyncio.Event()
        self._orders: dict[str, tuple[Order, Callable[[str], None]]] = {}
        self._driver: subprocess.Popen[bytes] | None = None

    def open(self) -> contextlib.AbstractAsyncContextManager[None]:
        return in_background(self._keep_driver)

    async def nodes(self) -> list[Resources]:
        """Raises OperatorError if the cluster cannot be used."""
        await self._has_news.wait()
        if self._failure is not None:
            raise OperatorError(self._failure)
        return self._nodes

    def has_room_for_twice(self, model: str) -> bool:
        """For as many workers again as the model has, judged by this server's alone."""
        orders = [order for order, _ in self._orders.values()]
        bundles = [each.bundle for each in (*orders, *(o for o in orders if o.model == model))]
        return placeable(bundles, self._nodes) == len(bundles)

    def place(self, order: Order, on_trouble: Callable[[str], None]) -> None:
        self._orders[order.worker_id] = order, on_trouble
        self._send(order)

    def cancel(self, worker_id: str) -> None:
        if self._orders.pop(worker_id, None):
            self._send(Cancel(worker_id))

    def _send(self, message: msgspec.Struct) -> None:
        # The driver reads on a thread of its own, so this does not wait for Ray.
        if self._driver is not None and self._driver.stdin is not None:
            with contextlib.suppress(BrokenPipeError):
                self._driver.stdin.write(line_of(message))

    async def _keep_driver(self) -> None:
        failures = 0
        while True:
            said = self._failure
            cause, was_connected = await self._run_driver()
            failures = 0 if was_connected else failures + 1
            if self._has_news.is_set() and (was_connected or cause != said):
                log.error("%s; trying again", cause)
            self._failure = cause
            self._has_news.set()
            await asyncio.sleep(restart_delay_s(failures + 2))

    async def _run_driver(self) -> tuple[str, bool]:
        """Gives why it ended, and whether it had reached the cluster."""
        inherited = {name: value for name, value in os.environ.items() if name not in SERVER_KEYS}
        driver = self._driver = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.driver"],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=_QUIET | inherited,
            start_new_session=True,
        )
        assert driver.stdin is not None
        assert driver.stdout is not None
        last_words, was_connected = None, False
        try:
            for message in (self._setup, *(order for order, _ in self._orders.values())):
                self._send(message)
            async with contextlib.aclosing(lines_of(driver.stdout)) as lines:
                async for line in lines:
                    news = msgspec.json.decode(line, type=Nodes | Trouble)
                    if isinstance(news, Nodes):
                        self._nodes, self._failure, was_connected = news.nodes, None, True
                        self._has_news.set()
                    elif news.worker_id is None:
                        last_words = news.cause
                    elif news.worker_id in self._orders:
                        self._orders[news.worker_id][1](news.cause)
        finally:
            self._driver = None
            driver.stdin.close()
            with contextlib.suppress(subprocess.TimeoutExpired):
                await asyncio.to_thread(driver.wait, _EXIT_GRACE_S)
            driver.kill()
        return last_words or f"the Ray driver {how_it_ended(driver.wait())}", was_connected
