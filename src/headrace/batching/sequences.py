"""A stateful model's sequences: each waits for a slot, keeps it to its end, and runs in order."""

import asyncio
import random
from collections import deque
from collections.abc import Collection
from pathlib import Path
from time import monotonic_ns

from msgspec.structs import replace

from headrace.batching.call import TensorCall
from headrace.batching.scheduler import MAX_OPEN_BYTES, MAX_OPEN_REQUESTS, OnRun
from headrace.batching.sequence_inputs import SequenceId, SequenceInputs, as_model_sees, place_of
from headrace.batching.sequence_lane import Lane, Sequence, Turn
from headrace.core import errors
from headrace.core.inference import Call, InferRequest, InferResponse, Outcome, Receiver
from headrace.core.protos.model_config_pb2 import ModelConfig
from headrace.core.signature import Signature
from headrace.telemetry.inference import InferStats, Timing

DEFAULT_IDLE_US = 1_000_000


class Sequences:
    def __init__(
        self,
        config: ModelConfig,
        folder: Path,
        stats: InferStats,
        versions: Collection["Sequences"],
        on_run: OnRun,
    ) -> None:
        """`versions` are all that run under the model's name: a sequence ends where it began."""
        self.lanes: dict[int, Lane] = {}
        self.inner_config = as_model_sees(config)
        self._signature = Signature.of(config)
        self._inputs = SequenceInputs(config, folder)
        self._idle_s = config.sequence_batching.max_sequence_idle_microseconds / 1e6
        self._stats, self._versions, self._on_run = stats, versions, on_run
        self._by_id: dict[tuple[str, SequenceId], Sequence] = {}
        """Those whose end has not come yet."""
        self._shown_as: dict[SequenceId, set[Sequence]] = {}
        self._backlog: deque[Sequence] = deque()
        self._closing: set[Lane] = set()
        self._open_turns = self._open_bytes = 0
        self._is_draining = False
        self._progress = asyncio.Event()
        stats.read_pending = self._count_pending

    def lane(self, place: int) -> Lane:
        if place not in self.lanes:
            self.lanes[place] = Lane(
                self.inner_config, self._inputs, self._on_outcome, self._on_instance, self._note_run
            )
        return self.lanes[place]

    def submit(self, request: InferRequest, receiver: Receiver) -> Call:
        try:
            turn = self._turn_of(request, receiver)
            id, starts = (request.caller.tenant, turn.place.id), turn.place.starts
            owners = (each for each in (self, *self._versions) if id in each._by_id)
            if (owner := self if starts else next(owners, None)) is None:
                raise errors.InvalidRequestError(
                    f"The sequence {turn.place.id!r} is not open: its first request must have "
                    f"sequence_start, and it ends after {self._idle_s:g} s with no request."
                )
        except errors.RequestError as error:
            self._stats.note_end(error, 0)
            raise
        if owner is not self:
            return owner.submit(request, receiver)
        if (sequence := self._by_id.get(id)) is None:
            sequence = self._by_id[id] = Sequence(id, self._id_to_show(*id))
            self._shown_as.setdefault(sequence.shown_id, set()).add(sequence)
            self._backlog.append(sequence)
        if (shown := sequence.shown_id) != turn.place.id:
            turn.request = replace(request, parameters={**request.parameters, "sequence_id": shown})
            turn.controls = self._inputs.controls(place_of(turn.request))
        if turn.place.ends:
            del self._by_id[id]
        if sequence.idle_timer is not None:
            sequence.idle_timer.cancel()
        sequence.turns.append(turn)
        self._count(turn, +1)
        if sequence.lane is None:
            self._seat_backlog()
        elif len(sequence.turns) == 1:
            sequence.lane.run(sequence)
        return _TurnCall(self, sequence, turn)

    async def vacate(self, place: int) -> None:
        """The lane takes no more sequences. Returns when its own have ended."""
        self._closing.add(lane := self.lanes[place])
        try:
            while lane.slots:
                await self._changed()
        finally:
            self._closing.discard(lane)

    async def drain(self) -> None:
        """Sequences go on only for as long as another version can pass their requests on."""
        self._is_draining = True
        for each in self._versions:
            each._drop_unreachable()
        while self._backlog or any(lane.slots for lane in self.lanes.values()):
            await self._changed()

    def drop(self, sequence: Sequence, error: errors.RequestError | None = None) -> None:
        """Ends it, and fails its requests."""
        if self._by_id.get(sequence.id) is sequence:
            del self._by_id[sequence.id]
        if namesakes := self._shown_as.pop(sequence.shown_id, set()) - {sequence}:
            self._shown_as[sequence.shown_id] = namesakes
        if sequence.idle_timer is not None:
            sequence.idle_timer.cancel()
        turns, sequence.turns = sequence.turns, deque()
        if sequence.lane is not None:
            sequence.lane.unseat(sequence)
        elif turns:
            self._backlog.remove(sequence)
        self._seat_backlog()
        self._progress.set()
        for turn in turns:
            self._end(turn, error)

    def _id_to_show(self, tenant: str, id: SequenceId) -> SequenceId:
        shown = id
        while any(each.id != (tenant, id) for each in self._shown_as.get(shown, ())):
            # It fits every datatype that an id's control input may have.
            shown = type(id)(random.randrange(1, 2**31))
        return shown

    def _drop_unreachable(self) -> None:
        if self._is_draining and all(each._is_draining for each in self._versions):
            for sequence in [each for each in self._by_id.values() if not each.turns]:
                self.drop(sequence)

    def _turn_of(self, request: InferRequest, receiver: Receiver) -> Turn:
        if (rows := self._signature.check(request).rows) != 1:
            raise errors.InvalidRequestError(f"A sequence's batch size must be 1; got {rows}.")
        if self._open_turns >= MAX_OPEN_REQUESTS or self._open_bytes > MAX_OPEN_BYTES:
            raise errors.QueueFullError(
                f"Exceeds maximum queue size: the model holds {self._open_turns} requests."
            )
        if (refusal := self._refusal()) is not None:
            raise errors.UnavailableError(refusal)
        place = place_of(request)
        return Turn(request, place, self._inputs.controls(place), receiver, monotonic_ns())

    def _refusal(self) -> str | None:
        refusals = [lane.refusal for lane in self.lanes.values()]
        return refusals[0] if refusals and all(refusals) else None

    def _seat_backlog(self) -> None:
        while self._backlog:
            lanes = [
                lane
                for lane in self.lanes.values()
                if lane.free_slots and lane.instances and not lane.refusal
                if lane not in self._closing
            ]
            if not lanes:
                return
            lane, sequence = max(lanes, key=lambda each: each.free_slots), self._backlog.popleft()
            lane.seat(sequence)
            lane.run(sequence)

    def _on_instance(self, lane: Lane, loss: str | None) -> None:
        if loss is None:
            self._seat_backlog()
            return
        for sequence in [*lane.slots.values(), *(self._backlog if self._refusal() else ())]:
            self.drop(sequence, errors.UnavailableError(f"{loss} Its sequence has ended."))

    def _on_outcome(self, sequence: Sequence, outcome: Outcome, last: bool) -> None:
        turn = sequence.turns[0]
        if isinstance(outcome, InferResponse) and self._inputs.state_inputs:
            sequence.state |= self._inputs.next_state(outcome.outputs)
            wanted = turn.request.outputs or self._signature.outputs
            outputs = [each for each in outcome.outputs if each.name in wanted]
            outcome = InferResponse(outputs, outcome.parameters)
        if not last:
            turn.receiver(outcome, False)
            return
        sequence.turns.popleft()
        if turn.place.ends:
            self.drop(sequence)
        elif sequence.turns and sequence.lane is not None:
            sequence.lane.run(sequence)
        else:
            loop = asyncio.get_running_loop()
            sequence.idle_timer = loop.call_later(self._idle_s, self.drop, sequence)
            self._drop_unreachable()
        self._end(turn, outcome)

    def _note_run(self, batch: list[TensorCall], timing: Timing) -> None:
        if real := [call for call in batch if call.request.parameters]:
            queue_ns = sum(max(timing.began - call.arrived_ns, 0) for call in real)
            self._stats.note_batch(len(real), len(real), queue_ns, timing)
            self._on_run(real, timing)

    def _end(self, turn: Turn, outcome: Outcome) -> None:
        self._count(turn, -1)
        error = outcome if isinstance(outcome, errors.RequestError) else None
        self._stats.note_end(error, monotonic_ns() - turn.arrived_ns)
        turn.receiver(outcome, True)

    def _count(self, turn: Turn, sign: int) -> None:
        self._open_turns += sign
        self._open_bytes += sign * sum(len(each.data) for each in turn.request.inputs)

    def _count_pending(self) -> int:
        seated = (each for lane in self.lanes.values() for each in lane.slots.values())
        return self._open_turns - sum(each.call is not None for each in seated)

    async def _changed(self) -> None:
        self._progress.clear()
        await self._progress.wait()


class _TurnCall:
    def __init__(self, sequences: Sequences, sequence: Sequence, turn: Turn) -> None:
        self._sequences, self._sequence, self._turn = sequences, sequence, turn

    def cancel(self) -> None:
        """The whole sequence goes, as nobody can know what state it is in."""
        if self._turn in self._sequence.turns:
            error = errors.CancelledRequestError("A request of this sequence was cancelled.")
            self._sequences.drop(self._sequence, error)
