"""The threads on which requests with tools or a format are prepared.

Most take a millisecond, but a new, large grammar takes seconds, and only the work itself can tell.
So it begins on a quick thread, and starts again on a slow one, of which a client has only a few.
"""

import asyncio
import contextlib
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

_T = TypeVar("_T")

THREADS = 16
SLOW_THREADS_PER_CLIENT = 4

_QUICK_NAME = "headrace-grammar-quick"
_QUICK = ThreadPoolExecutor(THREADS, _QUICK_NAME)
_SLOW = ThreadPoolExecutor(THREADS, "headrace-grammar-slow")
_turns = weakref.WeakValueDictionary[str, asyncio.Semaphore]()


class _SlowWorkError(Exception):
    pass


def leave_quick_thread() -> None:
    """To be called before anything that may take seconds."""
    if threading.current_thread().name.startswith(_QUICK_NAME):
        raise _SlowWorkError


async def on_grammar_thread(work: Callable[[], _T], client: str) -> _T:
    """`work` may be begun twice."""
    loop = asyncio.get_running_loop()
    with contextlib.suppress(_SlowWorkError):
        return await loop.run_in_executor(_QUICK, work)
    turns = _turns.setdefault(client, asyncio.Semaphore(SLOW_THREADS_PER_CLIENT))
    await turns.acquire()
    running = _SLOW.submit(work)
    # Not when the client hangs up, as the thread goes on.
    running.add_done_callback(lambda _: loop.call_soon_threadsafe(turns.release))
    return await asyncio.wrap_future(running)
