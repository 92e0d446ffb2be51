"""Admits a model's requests, hands batches to its free instances, and brings the results back."""

import asyncio
import itertools
from collections.abc import Callable
from time import monotonic_ns
from typing import Any

from headrace.batching.call import Instance, TensorCall, orders_for, read_error, read_tensors
from headrace.batching.policy import BatchPolicy
from headrace.batching.queue import BatchQueue
from headrace.core import errors
from headrace.core.inference import Buffer, InferRequest, InferResponse, Outcome, Receiver
from headrace.core.responses import InOrder
from headrace.core.signature import Signature
from headrace.telemetry.inference import InferStats, Timing
from headrace_backends.contract.channel import ChannelError, MemoryFullError

MAX_OPEN_REQUESTS = 16_384
MAX_OPEN_BYTES = 4 << 30
# With one instance and no batching or queue rules there is nothing to decide later, so requests
# go ahead to the worker, which then never waits for the server's loop.
_SENT_AHEAD = 16
_SENT_AHEAD_BYTES = 16 << 20
# A model that is slower needs only one in hand. More would wait where the queue cannot choose.
_QUICK_NS = 1_000_000
# A batch that runs for less is mostly hand-over, so the next takes in all of this turn of the loop.
_BRIEF_NS = 250_000

OnRun = Callable[[list[TensorCall], Timing], None]


class BatchScheduler:
    def __init__(
        self,
        signature: Signature,
        policy: BatchPolicy,
        stats: InferStats,
        *,
        is_alone: bool = False,
        keeps_turns: bool = True,
        default_deadline_s: float | None = None,
        on_run: OnRun | None = None,
    ) -> None:
        """`is_alone` says that there is never more than one instance. With `keeps_turns`, all
        that is submitted in one turn of the loop is sure to be queued together."""
        self.instances: list[Instance] = []
        """Those that take batches."""
        self.refusal: str | None = None
        self.progress = asyncio.Event()
        """Set when a call ends or a batch has run, if someone has cleared it."""
        self._signature = signature
        self._policy, self._has_rules = policy, policy.has_rules
        self._stats = stats
        self._on_run = on_run
        self._depth = _SENT_AHEAD if is_alone and policy == BatchPolicy() else 1
        self._slowest_ns = 0
        """Of the recent batches."""
        self._default_deadline_s = default_deadline_s
        self._queue: BatchQueue[TensorCall] = BatchQueue(policy)
        self._in_order = InOrder() if policy.preserves_order else None
        self._calls: dict[int, TensorCall] = {}
        self._open_bytes = 0
        self._keys = itertools.count()
        self._loop = asyncio.get_running_loop()
        self._wake_up: asyncio.Handle | None = None
        self._wake_up_ns = 0
        self._is_draining = False
        self._may_hurry = not (policy.delay_ns or policy.preserves_order or keeps_turns)
        self._is_quiet = False
        """The last request ran alone, so the next need not wait for others to join it."""
        stats.read_pending = self._count_pending

    def submit(self, request: InferRequest, receiver: Receiver) -> TensorCall:
        policy, caller = self._policy, request.caller
        level, deadline_s = policy.default_level, caller.deadline_s
        if policy.levels:
            level = policy.level_of(request.priority, caller.priority)
        if deadline_s is None or policy.is_stateful:
            deadline_s = self._default_deadline_s
        try:
            fit = self._signature.check(request)
            self._check_room(level)
            if deadline_s is not None:
                self._queue.check_deadline(level, deadline_s, monotonic_ns())
        except errors.RequestError as error:
            self._stats.note_end(error, 0)
            raise
        key, lane, now_ns, size = next(self._keys), (level, False), monotonic_ns(), 0
        for tensor in request.inputs:
            size += len(tensor.data)
        self._calls[key] = call = TensorCall(
            key, request, fit, fit.rows, fit.kin, size, receiver, lane, now_ns, self._abandon
        )
        self._open_bytes += size
        if self._is_quiet and len(self._calls) == 1 and size < _SENT_AHEAD_BYTES:
            instance = self._free_instance()
            if instance is not None:
                self._send(instance, [call])
                return call
        self._queue.add(call)
        if self._has_rules and (us := policy.rule_of(level).timeout_us_for(request.timeout_us)):
            self._time_out_at(call, now_ns + us * 1000)
        if deadline_s is not None:
            call.deadline = self._loop.call_later(deadline_s, self._expire, call)
        # Not at once: others that came in this turn of the loop can then share the batch.
        if (self._wake_up is None or self._wake_up_ns) and self._free_instance() is not None:
            self._dispatch_at(0)
        return call

    def attach(self, instance: Instance) -> None:
        self.refusal = None
        self.instances.append(instance)
        instance.calls = self._calls
        self._dispatch_at(0)

    def withdraw(self, instance: Instance) -> None:
        """It gets no more batches."""
        if instance in self.instances:
            self.instances.remove(instance)
        if instance.claim is not None:
            instance.claim.limiter.leave(instance.claim)

    def lose(self, instance: Instance, reason: str) -> None:
        """Fails what it was running. What it had not begun waits for another."""
        self.withdraw(instance)
        for batch in reversed(list(instance.batches)[1:]):
            for call in reversed(batch):
                if call.key in self._calls:
                    call.instance = None
                    self._queue.add(call, first=True)
        instance.batches.clear()
        if instance.claim is not None:
            instance.claim.limiter.release(instance.claim)
        for call in [call for call in self._calls.values() if call.instance is instance]:
            self._abandon(call, errors.ModelFailedError(reason))
        instance.open_calls = 0
        self.progress.set()
        self._dispatch_at(0)

    def refuse(self, reason: str, *, running_too: bool = False) -> None:
        self.refusal = reason
        for call in list(self._calls.values() if running_too else self._queue):
            self._abandon(call, errors.UnavailableError(reason))

    async def drain(self) -> None:
        """Returns when no request is open. Batches no longer wait to fill."""
        self._is_draining = True
        self._dispatch_at(0)
        while self._calls:
            self.progress.clear()
            await self.progress.wait()

    def on_results(self, instance: Instance, message: list[Any], payload: Buffer) -> None:
        _, results, timing = message
        batch = None
        if timing is not None:
            batch = instance.batches.popleft()
            instance.has_answered = True
            if instance.claim is not None and not instance.batches:
                instance.claim.limiter.release(instance.claim)
            if self._depth > 1:
                self._slowest_ns = max(timing[2], self._slowest_ns * 7 // 8)
                self._depth = _SENT_AHEAD if self._slowest_ns < _QUICK_NS else 2
            self._is_quiet = self._may_hurry and len(self._calls) == 1
            if self._queue.size and self._may_hurry and timing[2] < _BRIEF_NS:
                self._dispatch_at(0)
            elif self._queue.size:
                # First, so that the worker is busy again while these are answered.
                self._dispatch()
        at = 0
        for key, entries, parameters, error, last in results:
            outcome: Outcome = None
            if entries is not None:
                tensors, at = read_tensors(entries, payload, at)
                outcome = InferResponse(tensors, parameters)
            elif error is not None:
                outcome = read_error(*error)
            if (call := self._calls.get(key)) is None:
                continue
            if self._signature.reshapes_outputs and isinstance(outcome, InferResponse):
                outcome = self._reshaped(outcome)
            if last:
                self._end(call, outcome)
            else:
                call.error = outcome if isinstance(outcome, errors.RequestError) else call.error
                call.receiver(outcome, False)
        if batch is not None:
            self.progress.set()
        if batch:
            self._note_run(batch, Timing(*timing))

    def run_alone(self, instance: Instance, key: int) -> None:
        """Its batch has failed. It is sent anew, as the model may have changed its inputs."""
        if (call := self._calls.get(key)) is not None:
            if instance.batches and call in instance.batches[0]:
                instance.batches[0].remove(call)
            instance.open_calls -= 1
            call.instance = None
            self._send(instance, [call])

    def _check_room(self, level: int) -> None:
        if self.refusal is not None:
            raise errors.UnavailableError(self.refusal)
        if len(self._calls) >= MAX_OPEN_REQUESTS or self._open_bytes > MAX_OPEN_BYTES:
            raise errors.QueueFullError(
                f"Exceeds maximum queue size: the model holds {len(self._calls)} requests, "
                f"of {self._open_bytes} bytes."
            )
        if self._has_rules and self._queue.is_full(level):
            # Those that came in this turn of the loop may only be waiting for its end.
            self._dispatch()
            if self._queue.is_full(level):
                limit = self._policy.rule_of(level).max_size
                raise errors.QueueFullError(f"Exceeds maximum queue size: {limit} are waiting.")

    def _free_instance(self) -> Instance | None:
        depth = self._depth if self._open_bytes < _SENT_AHEAD_BYTES else min(self._depth, 2)
        free = None
        for each in self.instances:
            # A decoupled model's instances may be free and yet have streams going.
            if len(each.batches) < depth and (free is None or each.open_calls < free.open_calls):
                claim = each.claim
                if claim is None or claim.limiter.may_run(claim, self._dispatch_soon):
                    free = each
        return free

    def _dispatch_soon(self) -> None:
        self._dispatch_at(0)

    def _dispatch_at(self, when_ns: int) -> None:
        if self._wake_up is not None:
            if self._wake_up_ns <= when_ns:
                return
            self._wake_up.cancel()
        self._wake_up_ns = when_ns
        delay_s = when_ns and (when_ns - monotonic_ns()) / 1e9
        self._wake_up = self._loop.call_later(max(delay_s, 0), self._wake)

    def _wake(self) -> None:
        self._wake_up = None
        self._dispatch()

    def _dispatch(self, *, hurry: bool = False) -> None:
        while self._queue.size:
            if (instance := self._free_instance()) is None:
                return
            batch = self._queue.take(monotonic_ns(), hurry=hurry or self._is_draining)
            if isinstance(batch, int):
                self._dispatch_at(batch)
                break
            self._send(instance, batch)
            if instance.claim is not None and instance.batches:
                instance.claim.limiter.hold(instance.claim)
        for each in self.instances:
            if each.claim is not None:
                each.claim.limiter.leave(each.claim)

    def _send(self, instance: Instance, batch: list[TensorCall]) -> None:
        while batch:
            orders, payload = orders_for(batch, self._signature.output_names)
            for call in batch:
                if call.timer is not None:
                    call.timer.cancel()
                if self._in_order is not None and not call.has_place:
                    call.receiver, call.has_place = self._in_order.place_for(call.receiver), True
            try:
                instance.worker.send(("execute", orders), payload)
                break
            except ChannelError as error:
                is_full = isinstance(error, MemoryFullError)
                kind = errors.UnavailableError if is_full else errors.BodyTooLargeError
                self._cut(batch, kind(f"The request's {error}."))
        else:
            return
        for call in batch:
            call.instance = instance
        instance.open_calls += len(batch)
        instance.batches.append(batch)

    def _cut(self, batch: list[TensorCall], error: errors.RequestError) -> None:
        """Shortens a batch that does not fit. Only a request that does not fit alone fails."""
        if len(batch) == 1:
            self._end(batch.pop(), error)
        for _ in range(len(batch) // 2):
            self._queue.add(batch.pop(), first=True)

    def _expire(self, call: TensorCall) -> None:
        """At its deadline, a request that waits only for its batch to fill can still go."""
        self._dispatch(hurry=call.instance is None)
        ahead = itertools.islice(call.instance.batches, 1, None) if call.instance else [[call]]
        if any(call in batch for batch in ahead):
            error = errors.DeadlineError("No instance was free before the request's deadline.")
            self._abandon(call, error)

    def _time_out_at(self, call: TensorCall, when_ns: int) -> None:
        if (left_ns := when_ns - monotonic_ns()) > 0 or call.timer is None:
            # The loop's timers are in whole milliseconds, and may come early.
            delay_s = max(left_ns / 1e9, 0.001)
            call.timer = self._loop.call_later(delay_s, self._time_out_at, call, when_ns)
        elif self._policy.rule_of(call.lane[0]).delays:
            self._queue.remove(call)
            call.lane = call.lane[0], True
            self._queue.add(call)
        else:
            self._abandon(call, errors.DeadlineError("Request timeout expired in the queue."))

    def _abandon(self, call: TensorCall, error: errors.RequestError) -> None:
        if call.key not in self._calls:
            return
        if isinstance(error, errors.CancelledRequestError):
            self._queue.note_hang_up(call, monotonic_ns())
        if call.instance is not None:
            call.instance.worker.send(("cancel", call.key))
        else:
            self._queue.remove(call)
            if call.timer is not None:
                call.timer.cancel()
        self._end(call, error)

    def _end(self, call: TensorCall, outcome: Outcome) -> None:
        del self._calls[call.key]
        self._open_bytes -= call.size
        if call.deadline is not None:
            call.deadline.cancel()
        if call.instance is not None:
            call.instance.open_calls -= 1
        error = outcome if isinstance(outcome, errors.RequestError) else call.error
        call.receiver(outcome, True)
        self._stats.note_end(error, monotonic_ns() - call.arrived_ns)
        self.progress.set()

    def _note_run(self, batch: list[TensorCall], timing: Timing) -> None:
        rows = queue_ns = 0
        for call in batch:
            rows += call.rows
            queue_ns += max(timing.began - call.arrived_ns, 0)
        self._stats.note_batch(len(batch), rows, queue_ns, timing)
        if self._on_run is not None:
            self._on_run(batch, timing)

    def _reshaped(self, response: InferResponse) -> Outcome:
        try:
            outputs = list(map(self._signature.as_clients_see, response.outputs))
        except errors.RequestError as error:
            return error
        return InferResponse(outputs, response.parameters)

    def _count_pending(self) -> int:
        ahead = (batch for each in self.instances for batch in list(each.batches)[1:])
        return self._queue.size + sum(call.key in self._calls for each in ahead for call in each)
