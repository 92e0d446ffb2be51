"""Binds waiting streams to workers, as late as it can: when a worker has room for them."""

from bisect import bisect_left, insort
from collections.abc import Callable

from headrace.fleet.queue import FairQueue
from headrace.fleet.resume import bound_engine, submit_for
from headrace.fleet.router import Choice, Router, load_rank
from headrace.fleet.split import decode_submit, prefill_submit, prefillers_for
from headrace.fleet.stream import TokenStream
from headrace.fleet.worker import Worker
from headrace_engines.contract.engine_pb2 import Submit

LOSSES_BEFORE_TRIAL = 2
# How far past streams that wait for a particular worker one round looks.
_MOST_PASSED_OVER = 16


class Dispatcher:
    def __init__(
        self, router: Router, on_first_bind: Callable[[TokenStream], None], split_tokens: int
    ) -> None:
        self.queue = FairQueue()
        self.interrupted: list[TokenStream] = []
        """Those whose worker was lost, or whose prompt a prefill worker has done. They were
        admitted once, so they go before the queue. Sorted by `_turn`."""
        self.workers: list[Worker] = []
        """Those that answer."""
        self.prefillers: list[Worker] = []
        self.starting: dict[str, str] = {}
        """The engine of each worker that is expected, by its name."""
        self.shortest_context = 0
        self.router = router
        self._on_first_bind = on_first_bind
        self._split_tokens = split_tokens
        self._awaited: set[Worker] = set()
        self._any_will_do = self._is_stale = False

    def __len__(self) -> int:
        return len(self.queue) + len(self.interrupted)

    def is_waiting_on(self, worker: Worker) -> bool:
        """Whether this worker's step can change the outcome of the last round."""
        return self._is_stale or worker in self._awaited or (self._any_will_do and worker.is_open)

    def reconsider(self) -> None:
        """Streams have come that the last round did not see."""
        self._is_stale = True

    def interrupt(self, stream: TokenStream) -> None:
        insort(self.interrupted, stream, key=_turn)

    def discard(self, stream: TokenStream) -> None:
        """From wherever it waits here, if it does."""
        place = bisect_left(self.interrupted, _turn(stream), key=_turn)
        if self.interrupted[place : place + 1] == [stream]:
            del self.interrupted[place]
        else:
            self.queue.discard(stream)

    def dispatch(self) -> None:
        self._awaited.clear()
        self._any_will_do = self._is_stale = False
        # A worker that a stream waits for is closed to those behind it, so that it cannot starve.
        offered = [worker for worker in self.workers if not worker.draining]
        place = 0
        while place < len(self.interrupted) and _any_is_open(offered):
            if self._resume(self.interrupted[place], offered):
                del self.interrupted[place]
            else:
                place += 1
        passed_over: list[TokenStream] = []
        while self.queue and len(passed_over) < _MOST_PASSED_OVER and _any_is_open(offered):
            stream = self.queue.pop()
            if self._place(stream, self._able(offered, stream), offered):
                self._on_first_bind(stream)
            else:
                passed_over.append(stream)
        self._any_will_do |= bool(self.queue or self.interrupted)
        for stream in passed_over:
            self.queue.add(stream)

    def _resume(self, stream: TokenStream, offered: list[Worker]) -> bool:
        engine = bound_engine(stream)
        engines = {*self.starting.values(), *(w.engine for w in self.workers if not w.draining)}
        fitting = self._able(offered, stream, engine if engine in engines else None)
        if handover := stream.handover:
            fitting = [each for each in fitting if each.fetches(handover.kv_format)] or fitting
        if stream.losses < LOSSES_BEFORE_TRIAL:
            return self._place(stream, fitting, offered)
        if not fitting:
            return False
        # Beside streams that have shown themselves harmless, another loss points to it alone.
        worker = min(fitting, key=load_rank)
        in_doubt = worker.prefills or any(other.losses for other in worker.streams.values())
        if in_doubt or not worker.has_room_for(stream):
            offered.remove(worker)
            return False
        self._bind(stream, Choice(worker))
        worker.on_trial = stream
        return True

    def _able(
        self, offered: list[Worker], stream: TokenStream, engine: str | None = None
    ) -> list[Worker]:
        if not (stream.needs or engine or stream.reach > self.shortest_context):
            return offered

        def suits(worker: Worker) -> bool:
            return worker.supports(stream) and engine in (None, worker.engine)

        # A worker with a shorter context may have joined since the stream was admitted.
        contexts = [each.context for each in self.workers if suits(each) and not each.draining]
        context = min(stream.reach, max(contexts, default=0))
        return [worker for worker in offered if suits(worker) and worker.context >= context]

    def _place(self, stream: TokenStream, fitting: list[Worker], offered: list[Worker]) -> bool:
        """Binds the stream, or takes the worker that it waits for out of `offered`."""
        ready: list[Worker] = []
        full: list[Worker] = []
        for worker in fitting:
            (ready if worker.has_room_for(stream) else full).append(worker)
        if not ready:
            self._any_will_do = True
            if full:
                offered.remove(min(full, key=load_rank))
            return False
        stream.note_routing()
        if (leader := stream.leader) and leader.author and leader.author in ready:
            self._bind(stream, Choice(leader.author, stream.prompt_tokens - 1))
            return True
        choice = self.router.choose(stream, ready, full)
        if choice.worker in ready:
            return self._begin(stream, choice)
        if stream.awaited is None or stream.awaited[0] is not choice.worker:
            stream.awaited = choice.worker, choice.worker.processed_tokens
        offered.remove(choice.worker)
        self._awaited.add(choice.worker)
        return False

    def _begin(self, stream: TokenStream, choice: Choice) -> bool:
        """On the chosen worker, or first on a prefill worker."""
        prefillers = prefillers_for(stream, choice, self.prefillers, self._split_tokens)
        if ready := [worker for worker in prefillers if worker.has_room_for(stream)]:
            self._hand(stream, self.router.choose(stream, ready, ()), prefill_submit(stream))
        elif prefillers and choice.worker.streams:
            self._awaited.update(prefillers)
            self._any_will_do = True
            return False
        else:
            self._bind(stream, choice)
        return True

    def _bind(self, stream: TokenStream, choice: Choice) -> None:
        if submit := decode_submit(stream, choice.worker):
            choice = Choice(choice.worker, stream.prompt_tokens - 1)
        else:
            submit, stream.to_replay = submit_for(stream, choice.worker)
        self._hand(stream, choice, submit)

    def _hand(self, stream: TokenStream, choice: Choice, submit: Submit) -> None:
        stream.awaited, stream.was_bound = None, True
        choice.worker.take(stream, submit, choice.cached_tokens)
        self.router.stream_bound(choice.worker, stream)


def _turn(stream: TokenStream) -> tuple[int, tuple[int, int]]:
    """Suspects first, since they need a worker on which nothing else is in doubt."""
    return -stream.losses, stream.rank


def _any_is_open(workers: list[Worker]) -> bool:
    return any(worker.is_open for worker in workers)
