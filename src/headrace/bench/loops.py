"""The two ways to put load on a server.

Either starts sessions until they run out or its time is up, and then waits for the requests in
flight. If it is cancelled, the run that it was given holds all that had ended.
"""

import asyncio
import contextlib
import math
import random
import resource
import time
from collections.abc import Iterable, Iterator

from headrace.bench.alarm import Alarm
from headrace.bench.run import UNREACHABLE, FailedRequestError, Failure, Run, Session

MOST_REQUESTS = 5_000_000
MOST_IN_FLIGHT = 20_000
_RECONNECT_S = 0.1
_SLACK_S = 5


async def closed_loop(
    sessions: Iterable[Session],
    concurrency: int,
    duration_s: float = math.inf,
    run: Run | None = None,
) -> Run:
    """Each of `concurrency` clients starts the next session as soon as its last has ended."""
    run, waiting = run or Run(), iter(sessions)

    async def client(until: float) -> None:
        while time.perf_counter() < until and run.ended < MOST_REQUESTS:
            if (session := next(waiting, None)) is None:
                return
            if await _play(session, run, until) == UNREACHABLE:
                await asyncio.sleep(_RECONNECT_S)

    with _timing(run):
        async with asyncio.TaskGroup() as clients:
            for _ in range(concurrency):
                clients.create_task(client(run.began_at + duration_s))
    return run


async def open_loop(
    sessions: Iterable[Session],
    arrivals_s: Iterable[float],
    duration_s: float = math.inf,
    run: Run | None = None,
) -> Run:
    """Starts a session at each arrival, and times its first request from then, sent or not."""
    run, in_flight = run or Run(), 0
    run.is_open = True

    async def arrive(session: Session, due_at: float) -> None:
        nonlocal in_flight
        if in_flight >= MOST_IN_FLIGHT:
            run.failures.append(Failure(due_at, 0, "not sent", f"{in_flight} were in flight"))
            return
        in_flight += 1
        await _play(session, run, run.began_at + duration_s, due_at)
        in_flight -= 1

    # A session is made before the wait for its arrival, so its making is not timed.
    schedule = zip(arrivals_s, sessions, strict=False)
    with Alarm() as alarm, _timing(run):
        async with asyncio.TaskGroup() as started:
            for offset_s, session in schedule:
                await alarm.sleep_until(run.began_at + min(offset_s, duration_s))
                is_hopeless = time.perf_counter() - run.began_at > 2 * duration_s + _SLACK_S
                if offset_s >= duration_s or is_hopeless or run.ended >= MOST_REQUESTS:
                    break
                started.create_task(arrive(session, run.began_at + offset_s))
                # It leaves before the next is made, and answers are read even when we are behind.
                await asyncio.sleep(0)
    return run


def poisson(per_s: float, seed: object = 0, span_s: float = math.inf) -> Iterator[float]:
    """Within a span there are just as many as the rate says, so that a short run is not lucky."""
    chance, offset_s = random.Random(repr(seed)), 0.0
    while span_s == math.inf:
        yield (offset_s := offset_s + chance.expovariate(per_s))
    for left in range(max(1, round(per_s * span_s)), 0, -1):
        # The earliest of `left` moments that are spread evenly over the rest of the span.
        yield (offset_s := offset_s + (span_s - offset_s) * chance.betavariate(1, left))


async def _play(
    session: Session, run: Run, until: float, due_at: float | None = None
) -> str | None:
    """Gives the cause, if it has failed."""
    for request in session:
        sent_at = due_at or time.perf_counter()
        try:
            reply = await request()
        except FailedRequestError as error:
            total_s = time.perf_counter() - sent_at
            run.failures.append(Failure(sent_at, total_s, error.cause, error.message))
            return error.cause
        if due_at is not None:
            reply.count_from(due_at)
            due_at = None
        run.replies.append(reply)
        if time.perf_counter() >= until:
            break
    return None


@contextlib.contextmanager
def _timing(run: Run) -> Iterator[None]:
    # Each request in flight has a connection.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    cpu_s, run.began_at = time.thread_time(), time.perf_counter()
    try:
        yield
    finally:
        run.wall_s = time.perf_counter() - run.began_at
        run.client_cpu_s = time.thread_time() - cpu_s
