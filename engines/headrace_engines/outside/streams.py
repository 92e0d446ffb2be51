"""The streams of a worker on an outside engine, and the Steps that tell each server of them."""

import itertools
from dataclasses import dataclass

from ..contract import engine_pb2 as pb
from ..contract.worker import Call
from .cache_mirror import CacheMirror

_LONGEST_ERROR = 500


@dataclass(slots=True)
class Stream:
    call: Call
    submit: pb.Submit
    answered: bool = False


class Streams:
    """The live streams of all calls, each under a request id that is unique in the worker."""

    def __init__(self) -> None:
        self.cache = CacheMirror()
        self.live: dict[str, Stream] = {}
        self._request_ids: dict[Call, dict[int, str]] = {}
        self._steps: dict[Call, pb.Step] = {}
        self._numbers = itertools.count()
        self._running = self._used_blocks = self._preemptions = 0

    def join(self, call: Call) -> None:
        """A new call is told at once of all that is cached."""
        if call in self._steps:
            return
        # The snapshot has these in it already.
        events = self.cache.take_events()
        for step in self._steps.values():
            step.cache_events.extend(events)
        self._request_ids[call] = {}
        self._steps[call] = pb.Step(cache_events=self.cache.snapshot())
        self.send_step()

    def leave(self, call: Call) -> list[str]:
        """Returns the requests that it leaves behind."""
        self._steps.pop(call, None)
        orphans = list(self._request_ids.pop(call, {}).values())
        for request_id in orphans:
            del self.live[request_id]
        return orphans

    def open(self, call: Call, submit: pb.Submit) -> str:
        request_id = self._request_ids[call][submit.stream_id] = str(next(self._numbers))
        self.live[request_id] = Stream(call, submit)
        return request_id

    def close(self, call: Call, stream_id: int) -> str | None:
        """Returns its request id, if it was open."""
        if (request_id := self._request_ids[call].pop(stream_id, None)) is not None:
            del self.live[request_id]
        return request_id

    def tell(
        self, stream: Stream, token_ids: list[int], finish_reason: pb.FinishReason
    ) -> pb.StreamDelta:
        """Returns the delta, which the caller may add to until the next Step is sent."""
        stream.answered = True
        stream_id = stream.submit.stream_id
        if finish_reason:
            self.close(stream.call, stream_id)
        return self._steps[stream.call].deltas.add(
            stream_id=stream_id, token_ids=token_ids, finish_reason=finish_reason
        )

    def fail(self, request_id: str, error: str, reason: pb.FinishReason) -> None:
        if stream := self.live.get(request_id):
            self.tell(stream, [], reason).error = " ".join(error.split())[:_LONGEST_ERROR]

    def note_load(self, running: int, used_blocks: int, new_preemptions: int) -> bool:
        """Returns whether it has changed."""
        is_same = (running, used_blocks, new_preemptions) == (self._running, self._used_blocks, 0)
        self._running, self._used_blocks = running, used_blocks
        self._preemptions += new_preemptions
        return not is_same

    def send_step(self, batch_sequences: int = 0, batch_tokens: int = 0) -> None:
        running = min(self._running, len(self.live))
        load = pb.Load(
            running=running,
            # Counted here, since the engine does not know of requests that are on their way.
            waiting=len(self.live) - running,
            used_blocks=self._used_blocks,
            preemptions=self._preemptions,
        )
        events = self.cache.take_events()
        for call, step in self._steps.items():
            load.other_streams = len(self.live) - len(self._request_ids[call])
            step.load.CopyFrom(load)
            step.cache_events.extend(events)
            step.batch_sequences, step.batch_tokens = batch_sequences, batch_tokens
            call.send(step)
            self._steps[call] = pb.Step()

    def send_cache_events_if_idle(self) -> None:
        """A busy engine's events leave with its next step."""
        if not self.live and self.cache.has_events:
            self.send_step()
