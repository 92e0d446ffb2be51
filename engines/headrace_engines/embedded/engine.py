"""The engine's loop: take commands, schedule, launch a pass, draw, report.

With a runner that draws on its device, a pass is launched while the one before it runs. Otherwise
each is settled as soon as it has been drawn. That is the only difference between the two.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NoReturn

from ..contract import engine_pb2 as pb
from ..contract.refusal import RefusedError, check_submit
from ..contract.worker import Call
from .calls import Caller, report
from .inbox import Inbox
from .passes import Pass
from .preparation import Preparation
from .runner import DeviceRunner, Runner
from .sampling import HostDrawing
from .scheduler import Scheduler
from .speculation.checking import Speculation
from .stream import Gate, Stream, refusal


@dataclass(frozen=True)
class Parts:
    inbox: Inbox
    preparation: Preparation
    gates: tuple[Gate, ...] = ()
    """A stream passes them in order, once it is prepared."""

    offer: Callable[[Stream], bytes] | None = None
    """Gives the parameters with which another worker can fetch a prefilled stream's blocks."""

    speculation: Speculation | None = None


class EmbeddedEngine:
    def __init__(
        self,
        runner: Runner | DeviceRunner,
        scheduler: Scheduler,
        description: pb.Description,
        parts: Parts | None = None,
    ) -> None:
        if parts is None:
            inbox = Inbox()
            parts = Parts(inbox, Preparation(inbox, description))
        self._device = parts.speculation or (
            runner if isinstance(runner, DeviceRunner) else HostDrawing(runner)
        )
        self._scheduler = scheduler
        self._description = description
        self._parts = parts
        self._callers: dict[Call, Caller] = {}
        self._by_sequence: dict[int, Stream] = {}
        self._sequence_ids = itertools.count()
        self._in_flight: Pass | None = None
        self._preemptions = 0

    def describe(self) -> pb.Description:
        return self._description

    def receive(self, call: Call, commands: pb.Commands) -> None:
        self._parts.inbox.post(partial(self._obey, call, commands))

    def hang_up(self, call: Call) -> None:
        self._parts.inbox.post(partial(self._forget, call))

    def run(self) -> NoReturn:
        while True:
            self.step()

    def step(self) -> None:
        """Waits for a command or another thread, if there is nothing else to do."""
        scheduler = self._scheduler
        self._parts.inbox.work_off(
            wait=not (scheduler.running or scheduler.waiting or self._in_flight)
        )
        plan = scheduler.schedule()
        for sequence in plan.preempted:
            self._device.forget(sequence.id)
        self._preemptions += len(plan.preempted)
        launched = Pass(plan, self._by_sequence) if plan.work else None
        if launched:
            if self._parts.speculation:
                self._parts.speculation.guess(launched)
            self._device.launch(launched.chunks)
        settled = self._settle()
        if launched:
            scheduler.complete(plan)
            self._device.draw(launched.draws())
            self._in_flight = launched
        if isinstance(self._device, HostDrawing):
            settled = self._settle()
        self._report(settled)

    def _obey(self, call: Call, commands: pb.Commands) -> None:
        caller = self._callers.setdefault(call, Caller())
        for submit in commands.submits:
            try:
                self._open(call, submit)
            except RefusedError as error:
                caller.deltas.append(refusal(submit.stream_id, str(error)))
        for stream_id in commands.aborts:
            if stream := caller.streams.get(stream_id):
                self._close(stream)

    def _forget(self, call: Call) -> None:
        if caller := self._callers.get(call):
            for stream in list(caller.streams.values()):
                self._close(stream)
            del self._callers[call]

    def _open(self, call: Call, submit: pb.Submit) -> None:
        streams = self._callers[call].streams
        if twin := streams.get(submit.stream_id):
            self._close(twin)
            raise RefusedError(f"stream id {submit.stream_id} was used twice")
        check_submit(submit, self._description)
        if submit.prefill_only and not self._parts.offer:
            raise RefusedError("only a prefill worker offers its KV blocks")
        stream = Stream(call, submit, next(self._sequence_ids), self._description.max_model_len)
        streams[stream.id] = self._by_sequence[stream.sequence.id] = stream
        self._parts.preparation.enter(stream, partial(self._lead, stream, self._parts.gates))

    def _lead(self, stream: Stream, gates: tuple[Gate, ...], ending: pb.StreamDelta | None) -> None:
        """Through the remaining gates, to the scheduler."""
        if not stream.is_open:
            return
        if ending is not None:
            self._tell(stream, ending)
        elif gates:
            gates[0].enter(stream, partial(self._lead, stream, gates[1:]))
        else:
            self._scheduler.add(stream.sequence)

    def _tell(self, stream: Stream, delta: pb.StreamDelta) -> None:
        self._callers[stream.call].deltas.append(delta)
        if delta.finish_reason:
            self._close(stream)

    def _close(self, stream: Stream) -> None:
        stream.is_open = False
        del self._callers[stream.call].streams[stream.id], self._by_sequence[stream.sequence.id]
        self._scheduler.remove(stream.sequence)
        self._device.forget(stream.sequence.id)
        for gate in self._parts.gates:
            gate.leave(stream)

    def _settle(self) -> Pass | None:
        """Waits for the pass in flight, if there is one, and gives its streams their tokens."""
        settled, self._in_flight = self._in_flight, None
        if settled:
            deltas = settled.deltas(self._device.collect())
            if self._parts.speculation:
                deltas = self._parts.speculation.follow(deltas)
            for stream, delta in deltas:
                self._tell(stream, delta)
            for stream in settled.prefilled:
                if stream.is_open and self._parts.offer:
                    self._tell(stream, stream.handover(self._parts.offer(stream)))
        return settled

    def _report(self, settled: Pass | None) -> None:
        running = len(self._scheduler.running)
        load = pb.Load(
            running=running,
            waiting=len(self._by_sequence) - running,
            used_blocks=self._scheduler.pool.used,
            preemptions=self._preemptions,
            images_read=self._parts.preparation.images_read,
        )
        if speculation := self._parts.speculation:
            load.guessed_tokens, load.accepted_tokens = speculation.guessed, speculation.accepted
        step = pb.Step(load=load)
        if settled:
            step.batch_sequences, step.batch_tokens = len(settled.chunks), settled.tokens
        report(self._callers, step, self._scheduler.pool)
