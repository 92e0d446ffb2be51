"""Starts the stream processes, replaces those that are lost, and chooses one for a stream."""

import asyncio
import contextlib
import logging
import socket
import subprocess
import sys
import time
from collections.abc import AsyncIterator
from functools import partial

from headrace.api.stream_processes.loans import Borrower, Loan
from headrace.core.tasks import in_background
from headrace.telemetry.worker_lines import relay, worker_output
from headrace.workers.environments import without_secrets
from headrace.workers.restarts import STABLE_AFTER_S, how_it_ended, restart_delay_s

log = logging.getLogger(__name__)

# A batch takes a fraction of a second, as no write waits.
STALL_S = 15


class StreamProcesses:
    def __init__(self, count: int) -> None:
        self.count = count
        self._borrowers: list[Borrower] = []

    def lend(self, transport: asyncio.Transport) -> Loan | None:
        """None if that cannot be done just now."""
        able = [each for each in self._borrowers if each.takes_loans]
        if not able or transport.get_write_buffer_size():
            return None
        return min(able, key=lambda each: len(each.loans)).lend(transport)

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with contextlib.AsyncExitStack() as held:
            for number in range(self.count):
                await held.enter_async_context(in_background(partial(self._keep, number)))
            yield

    async def _keep(self, number: int) -> None:
        failures = 0
        while True:
            began = time.monotonic()
            try:
                ending = await self._run_one()
            except OSError as error:
                ending = f"cannot start: {error.strerror}"
            log.error("stream process %d %s", number, ending)
            failures = failures + 1 if time.monotonic() - began < STABLE_AFTER_S else 0
            await asyncio.sleep(restart_delay_s(failures))

    async def _run_one(self) -> str:
        """Says how it ended."""
        with contextlib.ExitStack() as held:
            batches, their_batches = map(held.enter_context, socket.socketpair())
            sockets, their_sockets = map(held.enter_context, socket.socketpair())
            with their_batches, their_sockets:
                process = _launch(their_batches.fileno(), their_sockets.fileno())
            held.callback(process.wait)
            held.callback(process.kill)
            sockets.setblocking(False)
            channel, borrower = await asyncio.get_running_loop().connect_accepted_socket(
                lambda: Borrower(sockets), batches
            )
            held.callback(channel.abort)
            self._borrowers.append(borrower)
            held.callback(self._borrowers.remove, borrower)
            has_stalled = await _watch(borrower, process)
        if has_stalled:
            return f"made no progress for {STALL_S} s, and was killed"
        return how_it_ended(process.returncode)


def _launch(*descriptors: int) -> subprocess.Popen[bytes]:
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", "headrace.api.stream_processes", *map(str, descriptors)],
        stdin=subprocess.DEVNULL,
        stderr=worker_output(),
        pass_fds=descriptors,
        env=without_secrets("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"),
        # Ctrl-C must reach the main process alone.
        start_new_session=True,
    )
    relay(process.pid, process.stderr)
    return process


async def _watch(borrower: Borrower, process: subprocess.Popen[bytes]) -> bool:
    """Until it is lost. Says whether that was for a stall.

    Its sockets are taken back only when it can no longer write to them.
    """
    stalled_s = 0
    while not borrower.is_lost.is_set():
        awaited = borrower.sent
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(1):
                await borrower.is_lost.wait()
        stalled_s = stalled_s + 1 if awaited is not None and borrower.sent is awaited else 0
        if stalled_s:
            # Its streams end or are taken back, so it would soon be the choice for every new one.
            borrower.takes_loans = False
        if stalled_s == STALL_S:
            process.kill()
            await borrower.is_lost.wait()
            return True
    return False
