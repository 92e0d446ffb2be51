"""Whether a request may join the queue. Overload is refused early, so that the rest keep pace."""

from headrace.core.errors import QueueFullError
from headrace.core.generation import Service
from headrace.core.pace import Pace
from headrace.fleet.dispatch import Dispatcher
from headrace.fleet.followers import Followers
from headrace.fleet.stream import TokenStream


class Admission:
    def __init__(self, dispatcher: Dispatcher, followers: Followers, max_queue_size: int) -> None:
        self.pace = Pace()
        self._dispatcher = dispatcher
        self._queue = dispatcher.queue
        self._followers = followers
        self._max_queue_size = max_queue_size

    def check(self, service: Service, now: float) -> None:
        queue = self._queue
        if len(queue) + len(self._followers) >= self._max_queue_size:
            may_start = not queue and any(worker.is_open for worker in self._dispatcher.workers)
            if not (may_start or queue.displaced_by(service.tenant, service.priority)):
                raise self.queue_full()
        if service.deadline_s is not None and queue:
            ahead = queue.ahead_of(service.tenant, service.priority)
            self.pace.check_deadline(ahead, service.deadline_s, now)

    def admit(self, stream: TokenStream) -> TokenStream | None:
        """Queues and dispatches. Gives the stream that has no place now, which may be this one."""
        queue, displaced = self._queue, None
        if len(queue) >= self._max_queue_size:
            displaced = queue.displaced_by(stream.tenant.name, stream.submit.priority)
        if not queue:
            self.pace.forget()
        queue.add(stream)
        self._dispatcher.dispatch()
        return (displaced or stream) if len(queue) > self._max_queue_size else None

    def queue_full(self) -> QueueFullError:
        return QueueFullError(
            f"The model's queue is full, with {self._max_queue_size} requests. Try again shortly."
        )
