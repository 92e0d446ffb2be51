"""One instance of a stateful model, and the sequences that live in its slots."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from heapq import heappop, heappush
from time import monotonic_ns

from headrace.batching.call import Instance, TensorCall
from headrace.batching.policy import BatchPolicy
from headrace.batching.scheduler import BatchScheduler, OnRun
from headrace.batching.sequence_inputs import Place, SequenceId, SequenceInputs
from headrace.core.errors import RequestError
from headrace.core.inference import Call, InferRequest, Outcome, Receiver, Tensor
from headrace.core.protos.model_config_pb2 import ModelConfig
from headrace.core.signature import Signature
from headrace.telemetry.inference import InferStats


@dataclass(eq=False, slots=True)
class Turn:
    """A request of a sequence."""

    request: InferRequest
    place: Place
    controls: list[Tensor]
    receiver: Receiver
    arrived_ns: int


@dataclass(eq=False, slots=True)
class Sequence:
    id: tuple[str, SequenceId]
    """With its tenant."""

    shown_id: SequenceId
    """To the model, which may keep its state by id. Two tenants' are never the same."""

    turns: deque[Turn] = field(default_factory=deque)
    """Only the first can be with the model, as the next needs the state that it leaves."""

    state: dict[str, Tensor] = field(default_factory=dict)
    lane: "Lane | None" = None
    slot: int = 0
    call: Call | None = None
    idle_timer: asyncio.Handle | None = None


class Lane(BatchScheduler):
    """Under the direct strategy a slot is a row of the batch, so all slots' requests go together,
    in their order, with idle ones in the gaps. Under the oldest, they are batched like any."""

    def __init__(
        self,
        config: ModelConfig,
        inputs: SequenceInputs,
        on_outcome: Callable[[Sequence, Outcome, bool], None],
        on_instance: Callable[["Lane", str | None], None],
        on_run: OnRun,
    ) -> None:
        """The configuration is as the model sees it. `on_instance` is given None when one comes,
        and the reason when it is lost or cannot come back."""
        batching, rows = config.sequence_batching, config.max_batch_size
        self.has_rows = rows > 1 and not batching.HasField("oldest")
        if self.has_rows:
            policy = BatchPolicy(rows, preserves_order=True, is_stateful=True)
        else:
            sizes, delay_us = batching.oldest.preferred_batch_size, _delay_us(config)
            policy = BatchPolicy(rows, frozenset(sizes), delay_us * 1000, is_stateful=True)
        super().__init__(Signature.of(config), policy, InferStats(), on_run=on_run)
        count = batching.oldest.max_candidate_sequences or rows or 1
        self.slots: dict[int, Sequence] = {}
        self.free_slots = count
        self._gaps: list[int] = []
        """A heap of the slots that were used and are free again."""
        self._inputs = inputs
        self._on_outcome, self._on_instance = on_outcome, on_instance
        self._enough_rows = batching.direct.minimum_slot_utilization * count
        self._delay_ns = _delay_us(config) * 1000
        self._open_rows = 0
        self._next_round: asyncio.Handle | None = None

    def attach(self, instance: Instance) -> None:
        super().attach(instance)
        self._on_instance(self, None)

    def lose(self, instance: Instance, reason: str) -> None:
        self.withdraw(instance)
        self._on_instance(self, reason)
        super().lose(instance, reason)
        # What has not been sent is of no use to an instance that lacks the state.
        super().refuse(reason)
        self.refusal = None

    def refuse(self, reason: str, *, running_too: bool = False) -> None:
        super().refuse(reason, running_too=running_too)
        self._on_instance(self, reason)

    def seat(self, sequence: Sequence) -> None:
        sequence.slot = heappop(self._gaps) if self._gaps else len(self.slots)
        self.slots[sequence.slot] = sequence
        self.free_slots -= 1
        sequence.lane = self

    def unseat(self, sequence: Sequence) -> None:
        del self.slots[sequence.slot]
        heappush(self._gaps, sequence.slot)
        self.free_slots += 1
        sequence.lane = None
        # Without its row, the others of its batch would move to other slots.
        if sequence.call is not None and not self.has_rows:
            sequence.call.cancel()

    def run(self, sequence: Sequence) -> None:
        """Its first turn is due."""
        if self.has_rows:
            self._plan_round(0)
        elif (request := self._request_of(sequence)) is not None:
            self._send_turn(sequence, request)

    def _cut(self, batch: list[TensorCall], error: RequestError) -> None:
        """Under the direct strategy no row can go in a later batch, where it would be another."""
        if self.has_rows:
            self._end(batch.pop(), error)
        else:
            super()._cut(batch, error)

    def _plan_round(self, delay_s: float) -> None:
        if self._next_round is not None:
            self._next_round.cancel()
        self._next_round = asyncio.get_running_loop().call_later(delay_s, self._run_round)

    def _run_round(self) -> None:
        due = [(n, each) for n, each in self.slots.items() if each.turns and each.call is None]
        if self._open_rows or not due:
            return
        due.sort(key=lambda entry: entry[1].turns[0].arrived_ns)
        wait_ns = due[0][1].turns[0].arrived_ns + self._delay_ns - monotonic_ns()
        if len(due) < self._enough_rows and wait_ns > 0:
            self._plan_round(max(wait_ns / 1e9, 0.001))
            return
        rows = {n: request for n, each in due if (request := self._request_of(each)) is not None}
        if not rows:
            return
        kins = {n: self._signature.check(request).kin for n, request in rows.items()}
        oldest = next(iter(rows))
        rows = {n: request for n, request in rows.items() if kins[n] == kins[oldest]}
        idle = self._inputs.idle_request(rows[oldest]) if len(rows) <= max(rows) else None
        for n in range(max(rows) + 1):
            if n in rows:
                self._send_turn(self.slots[n], rows[n])
            elif idle is not None:
                with contextlib.suppress(RequestError):
                    self.submit(idle, partial(self._receive, None))
                    self._open_rows += 1

    def _request_of(self, sequence: Sequence) -> InferRequest | None:
        """None if the model has left a state that it cannot take, which fails the turn."""
        turn = sequence.turns[0]
        if turn.place.starts:
            sequence.state = dict(self._inputs.initial_state)
        own = turn.request
        inputs = [*own.inputs, *turn.controls, *sequence.state.values()]
        outputs = own.outputs and [*own.outputs, *self._inputs.state_inputs]
        request = InferRequest(
            inputs, outputs, own.id, own.parameters, origin=own.origin, caller=own.caller
        )
        try:
            self._signature.check(request)
        except RequestError as error:
            self._fail_soon(sequence, error)
            return None
        return request

    def _send_turn(self, sequence: Sequence, request: InferRequest) -> None:
        try:
            sequence.call = self.submit(request, partial(self._receive, sequence))
            self._open_rows += 1
        except RequestError as error:
            self._fail_soon(sequence, error)

    def _fail_soon(self, sequence: Sequence, error: RequestError) -> None:
        """Not at once, as this may be within the turn's own submit."""
        self._open_rows += 1
        sequence.call = _Failing()
        asyncio.get_running_loop().call_soon(self._receive, sequence, error, True)

    def _receive(self, sequence: Sequence | None, outcome: Outcome, last: bool) -> None:
        if last:
            self._open_rows -= 1
            if self.has_rows and not self._open_rows:
                self._plan_round(0)
        if sequence is not None and sequence.lane is self:
            sequence.call = None if last else sequence.call
            self._on_outcome(sequence, outcome, last)


class _Failing:
    def cancel(self) -> None:
        pass


def _delay_us(config: ModelConfig) -> int:
    batching = config.sequence_batching
    strategy = batching.oldest if batching.HasField("oldest") else batching.direct
    return strategy.max_queue_delay_microseconds
