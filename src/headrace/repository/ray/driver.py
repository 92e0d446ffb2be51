"""The process that holds a server's Ray job. It ends when its standard input closes."""

import asyncio
import contextlib
import logging
import os
import socket
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, NoReturn

import msgspec
import psutil
import ray
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from headrace.core.errors import OperatorError
from headrace.repository.ray.actor import Actor, node_address, seal
from headrace.repository.ray.bundles import Resources
from headrace.repository.ray.messages import Cancel, Nodes, Order, Setup, Trouble, line_of
from headrace.workers.join.settings import Address
from headrace.workers.restarts import STABLE_AFTER_S, restart_delay_s
from headrace_engines.contract.peers import is_loopback

_LOOK_S = 1.0
_CONNECT_TIMEOUT_S = 5.0

Report = Callable[[msgspec.Struct], object]


class _Driver:
    def __init__(self, setup: Setup, report: Report) -> None:
        self._setup = setup
        self._report = report
        self._tasks: dict[str, asyncio.Task[NoReturn]] = {}

    async def run(self) -> NoReturn:
        commands: asyncio.Queue[Order | Cancel] = asyncio.Queue()
        loop = asyncio.get_running_loop()
        threading.Thread(target=_read_commands, args=(loop, commands), daemon=True).start()
        self._connect()
        watching = asyncio.create_task(self._watch_nodes())
        watching.add_done_callback(lambda _: os._exit(1))
        while True:
            command = await commands.get()
            if isinstance(command, Order):
                self._tasks[command.worker_id] = asyncio.create_task(self._keep(command))
            else:
                self._tasks.pop(command.worker_id).cancel()

    def _connect(self) -> None:
        setup = self._setup
        # Left to itself, Ray takes minutes to give up in either case.
        if setup.ray_address != "auto":
            try:
                head = Address.parse(setup.ray_address, "--ray-address")
                socket.create_connection(head, _CONNECT_TIMEOUT_S).close()
            except (OSError, UnicodeError) as error:
                raise OperatorError(f"cannot reach Ray at {setup.ray_address}: {error}") from None
        if not any(each.info["name"] == "raylet" for each in psutil.process_iter(["name"])):
            raise OperatorError(
                "the server must run on a node of the Ray cluster: `ray start --num-cpus=0 "
                "--num-gpus=0 --address=HOST:PORT` makes this machine one that takes no work"
            )
        try:
            ray.init(setup.ray_address, include_dashboard=False, logging_level=logging.ERROR)
        except (ConnectionError, RuntimeError, ValueError) as error:
            raise OperatorError(f"cannot use Ray: {' '.join(str(error).split())}") from None
        own_host = node_address()
        setup.join_host = setup.join_host or own_host
        is_alone = all(node["NodeManagerAddress"] == own_host for node in _live_nodes())
        if is_loopback(setup.join_host) and not is_alone:
            raise OperatorError(
                "workers on the Ray cluster's other nodes cannot reach this server's loopback: "
                f"add --join-host {own_host}"
            )

    async def _watch_nodes(self) -> NoReturn:
        told = None
        while True:
            nodes = sorted(map(_resources_of, await asyncio.to_thread(_live_nodes)))
            if nodes != told:
                self._report(Nodes(told := nodes))
            await asyncio.sleep(_LOOK_S)

    async def _keep(self, order: Order) -> NoReturn:
        failures = 0
        while True:
            began = time.monotonic()
            try:
                cause = await self._run_worker(order)
            except Exception as error:  # whatever it was, the server must hear of it
                last_line = str(error).strip().rpartition("\n")[2]
                cause = f"Ray lost it: {last_line or type(error).__name__}"
            failures = 0 if time.monotonic() - began > STABLE_AFTER_S else failures + 1
            self._report(Trouble(cause, order.worker_id))
            await asyncio.sleep(restart_delay_s(failures))

    async def _run_worker(self, order: Order) -> str:
        """Gives why it cannot run."""
        cpus, gpus = order.bundle
        group = ray.util.placement_group([{"CPU": cpus} | ({"GPU": gpus} if gpus else {})])
        ready = asyncio.ensure_future(group.ready())
        try:
            if not (await asyncio.wait([ready], timeout=order.patience_s))[0]:
                waited = f"no node has had {order.bundle} free for {order.patience_s:g} s"
                self._report(Trouble(waited, order.worker_id))
            await ready
            strategy = PlacementGroupSchedulingStrategy(group, placement_group_bundle_index=0)
            remote: Any = ray.remote(num_cpus=cpus, num_gpus=gpus, scheduling_strategy=strategy)
            actor = remote(Actor).remote()
            node_id, public_key = await actor.introduce.remote()
            node = next((each for each in _live_nodes() if each["NodeID"] == node_id), None)
            node_cpus = _resources_of(node).cpus if node else cpus
            setup = seal(line_of(self._setup), public_key)
            return str(await actor.run.remote(setup, line_of(order), cpus / node_cpus))
        finally:
            ready.cancel()
            # This ends the actor too.
            ray.util.remove_placement_group(group)


def _live_nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]


def _resources_of(node: dict[str, Any]) -> Resources:
    return Resources(*(int(node["Resources"].get(name, 0)) for name in ("CPU", "GPU")))


def _read_commands(loop: asyncio.AbstractEventLoop, queue: asyncio.Queue[Order | Cancel]) -> None:
    for line in sys.stdin.buffer:
        loop.call_soon_threadsafe(queue.put_nowait, msgspec.json.decode(line, type=Order | Cancel))
    # The server is gone. Ray clears away all that a job has made when its driver ends.
    os._exit(0)


def main() -> NoReturn:
    # Ray prints its workers' logs, which belong with the server's.
    reports = os.fdopen(os.dup(sys.stdout.fileno()), "wb", buffering=0)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    def report(message: msgspec.Struct) -> None:
        with contextlib.suppress(BrokenPipeError):
            reports.write(line_of(message))

    try:
        setup = msgspec.json.decode(sys.stdin.buffer.readline(), type=Setup)
        asyncio.run(_Driver(setup, report).run())
    except OperatorError as error:
        report(Trouble(str(error)))
    os._exit(1)


if __name__ == "__main__":
    main()
