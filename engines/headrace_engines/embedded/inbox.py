"""The only way from other threads to the engine's state."""

from collections.abc import Callable
from concurrent.futures import Executor
from queue import SimpleQueue
from typing import TypeVar

_T = TypeVar("_T")


class Inbox:
    """Chores that the engine's thread does between steps, in the order posted."""

    def __init__(self) -> None:
        self._chores: SimpleQueue[Callable[[], None]] = SimpleQueue()

    def post(self, chore: Callable[[], None]) -> None:
        self._chores.put(chore)

    def ask(self, chore: Callable[[], _T]) -> _T:
        """Waits for the result. If the chore raises, the engine ends, and its process with it."""
        answer: SimpleQueue[_T] = SimpleQueue()
        self.post(lambda: answer.put(chore()))
        return answer.get()

    def delegate(
        self, threads: Executor, job: Callable[[], _T], then: Callable[[_T], None]
    ) -> None:
        """Another thread does the job, and then the engine's thread is given its result."""
        threads.submit(job).add_done_callback(lambda done: self.post(lambda: then(done.result())))

    def work_off(self, *, wait: bool) -> None:
        if wait:
            self._chores.get()()
        # Not those that come meanwhile, or a busy thread could keep the next step from starting.
        for _ in range(self._chores.qsize()):
            self._chores.get()()
