"""A model's streams, from admission to their end. It has no sockets, and never waits."""

import itertools
import time
from collections import defaultdict
from collections.abc import Callable

from headrace.core.errors import (
    DeadlineError,
    InternalError,
    InvalidRequestError,
    RequestError,
    UnavailableError,
)
from headrace.core.generation import FinishReason, Service
from headrace.fleet import accounts
from headrace.fleet.abilities import Abilities
from headrace.fleet.adapters import Adapters
from headrace.fleet.admission import Admission
from headrace.fleet.dispatch import Dispatcher
from headrace.fleet.followers import Followers
from headrace.fleet.resume import past_replay
from headrace.fleet.router import Router
from headrace.fleet.split import SPLIT_TOKENS
from headrace.fleet.stream import Handover, Needs, TokenStream
from headrace.fleet.worker import Worker, WorkerLink
from headrace.telemetry.metrics import FleetLoad, ModelMetrics
from headrace_engines.contract import engine_pb2
from headrace_engines.contract.engine_pb2 import Description, Step, StreamDelta, Submit
from headrace_engines.contract.refusal import features_of

# Where workers die often for other reasons, one of them will die during some innocent's trial.
_TRIALS_TO_CONVICT = 2

_STRAYED = (
    "The worker was lost in mid-answer, and the next one did not reproduce the text already sent. "
    "Send the request again."
)


class FleetScheduler:
    def __init__(
        self,
        router: Router,
        max_queue_size: int,
        metrics: ModelMetrics,
        clock: Callable[[], float] = time.monotonic,
        *,
        split_tokens: int = SPLIT_TOKENS,
    ) -> None:
        self.clock = clock
        self.description = Description()
        """Of the worker with the shortest context. It stands while workers are being replaced."""
        self.adapters = Adapters()
        self._dispatcher = Dispatcher(router, self._note_first_bind, split_tokens)
        self._abilities = Abilities()
        self._followers = Followers()
        self._queue = self._dispatcher.queue
        self._router = router
        self._admission = Admission(self._dispatcher, self._followers, max_queue_size)
        self._metrics = metrics
        self._refusal: str | None = None
        self._stream_ids = itertools.count(1)

    @property
    def workers(self) -> list[Worker]:
        return self._dispatcher.workers + self._dispatcher.prefillers

    @property
    def is_ready(self) -> bool:
        return any(not worker.draining for worker in self._dispatcher.workers)

    @property
    def is_settled(self) -> bool:
        """Some worker answers, and no other that will is expected."""
        return self.is_ready and not self._dispatcher.starting

    @property
    def longest_wait_s(self) -> float:
        """Of the streams now in the queue."""
        now = self.clock()
        return now - min((stream.queued_at for stream in self._queue), default=now)

    def check_admission(self, service: Service) -> None:
        """Raises what `submit` would, so that no work is spent on a request that has no place."""
        if self._refusal is not None:
            raise UnavailableError(self._refusal)
        self._admission.check(service, self.clock())

    def submit(
        self,
        submit: Submit,
        service: Service,
        arrived_at: float,
        follows: TokenStream | None = None,
    ) -> TokenStream:
        """Takes the message over, and gives it its id. The caller must `release` the stream.

        One that follows another has the same prompt, and was admitted with it.
        """
        needs = features_of(submit)
        if follows is not None:
            return self._follow(self._open(submit, needs, service, arrived_at), follows)
        self.check_admission(service)
        if error := self._inability(needs):
            raise error
        stream = self._open(submit, needs, service, arrived_at)
        if placeless := self._admission.admit(stream):
            self._end(placeless, self._admission.queue_full())
        return stream

    def release(self, stream: TokenStream) -> None:
        """Frees whatever the stream still holds: its place in the queue, or on a worker."""
        if stream.ending is None:
            if stream.worker is not None:
                stream.worker.link.abort(stream.id)
            self._end(stream, UnavailableError("The request was cancelled."))
            self._dispatch()

    def abandon(self, stream: TokenStream) -> None:
        """Releases it, as its request is over. If it has not ended, its client has given up."""
        if stream.ending is None:
            self._queue.note_hang_up(stream, self._admission.pace, self.clock())
            self.release(stream)

    def expire(self, stream: TokenStream) -> None:
        """Its deadline has come. A stream that a worker has taken goes on."""
        has_begun = stream.was_bound or (stream.leader and stream.leader.was_bound)
        if stream.ending is None and not has_begun:
            self._end(stream, DeadlineError("No worker had room before the request's deadline."))
            self._dispatch()

    def expect(self, name: str, engine: str | None) -> None:
        """Says that a worker of this name and engine is starting, or with None that none is."""
        if engine is None:
            self._dispatcher.starting.pop(name, None)
            if workers := self._dispatcher.workers:
                self.description = min(workers, key=lambda each: each.context).link.description
                self._dispatcher.shortest_context = self.description.max_model_len
            self._end_unsupported()
            self._dispatch()
        else:
            self._dispatcher.starting[name] = engine

    def attach(self, name: str, link: WorkerLink, *, draining: bool = False) -> Worker:
        worker = Worker(name, link)
        worker.draining = draining
        self._peers_of(worker).append(worker)
        self._router.worker_joined(worker)
        if not worker.is_prefiller:
            self._abilities.note(worker)
        if self.is_ready:
            self._refusal = None
        self.expect(name, None)
        return worker

    def set_draining(self, worker: Worker, draining: bool) -> None:
        worker.draining = draining
        if self.is_ready:
            self._refusal = None
        self._end_unsupported()
        self._dispatch()

    def detach(self, worker: Worker) -> None:
        """The worker is gone. Its streams go on elsewhere, but for one that is to blame."""
        self._peers_of(worker).remove(worker)
        self._router.worker_left(worker)
        if suspect := worker.on_trial:
            suspect.failed_trials += 1
            if suspect.failed_trials == _TRIALS_TO_CONVICT:
                error = InternalError(
                    "This request keeps stopping the engine.",
                    f"failed a request under which {suspect.losses + 1} workers were lost in a row",
                )
                self._end(suspect, error)
        for stream in list(worker.streams.values()):
            worker.drop(stream)
            stream.note_loss()
            stream.handover = None
            self._dispatcher.interrupt(stream)
            self._metrics.streams_moved += 1
            self._metrics.split_fallbacks += worker.is_prefiller
        self._end_unsupported()
        self._dispatch()

    def shut_down(self, reason: str) -> None:
        for stream in [stream for worker in self.workers for stream in worker.streams.values()]:
            self._end(stream, UnavailableError(reason))
        self._refuse(reason)

    def refuse_if_deserted(self, reason: str) -> None:
        """Refuses if no worker takes requests, and there is none to wait for."""
        if self._refusal is None and not (self.is_ready or self._dispatcher.starting):
            self._refuse(reason)

    def on_step(self, worker: Worker, step: Step) -> None:
        now, metrics, streams = self.clock(), self._metrics, worker.streams
        accounts.note_step(metrics, worker, step)
        worker.note_step(step)
        if events := step.cache_events:
            self._router.cache_changed(worker, events)
        # Most streams had their last token from the same step, so their waits count as one.
        waiting_since: defaultdict[float, int] = defaultdict(int)
        deltas = _take_plain(worker, step, waiting_since, now) if step.plain_stream_ids else []
        generated = sum(waiting_since.values())
        deltas += step.deltas
        for delta in deltas:
            stream = streams.get(delta.stream_id)
            if stream is None:
                continue  # aborted while this step was on its way
            if worker.is_prefiller:
                self._hand_over(worker, stream, delta)
                continue
            token_ids: list[int] | None = delta.token_ids[:]
            if token_ids and stream.id in worker.prefills:
                worker.end_prefill(stream)
                stream.legs[-1].first_token_at = now
            if token_ids and stream.to_replay:
                token_ids = past_replay(stream, token_ids)
            if token_ids:
                if stream.last_token_at is None:
                    accounts.note_first_token(metrics, worker, stream, delta, now)
                    self._release_followers(stream)
                else:
                    waiting_since[stream.last_token_at] += 1
                stream.last_token_at = now
                generated += len(token_ids)
                if stream.needs:
                    stream.logprobs += delta.logprobs[-len(token_ids) :]
                stream.push(token_ids)
            if token_ids is None or (stream.to_replay and delta.finish_reason):
                worker.link.abort(stream.id)
                self._end(stream, UnavailableError(_STRAYED))
            elif delta.finish_reason:
                worker.completed_streams += 1
                self._end(stream, _ending_of(delta))
        accounts.note_tokens(metrics, worker, generated, waiting_since, now)
        if worker.on_trial and not worker.on_trial.losses:
            worker.on_trial = None
        if self._dispatcher.is_waiting_on(worker):
            self._dispatch()

    def _open(
        self, submit: Submit, needs: Needs, service: Service, arrived_at: float
    ) -> TokenStream:
        submit.stream_id, submit.priority = next(self._stream_ids), service.priority
        tenant = self._queue.join(service.tenant)
        stream = TokenStream(submit, needs, tenant, arrived_at, self.clock())
        wanted = stream.prompt_tokens + submit.sampling.max_tokens
        stream.reach = min(wanted, self._dispatcher.shortest_context)
        return stream

    def _follow(self, stream: TokenStream, leader: TokenStream) -> TokenStream:
        if isinstance(leader.ending, RequestError):
            self._end(stream, leader.ending)
            return stream
        description = self.description
        is_cached = engine_pb2.FEATURE_CACHE_EVENTS in description.features
        if is_cached and stream.prompt_tokens > description.block_size:
            stream.leader = leader
        if stream.leader and not (leader.token_ids or leader.ending):
            self._followers.hold(stream, leader)
        else:
            self._queue.add(stream)
            self._dispatch()
        return stream

    def _release_followers(self, leader: TokenStream) -> None:
        for stream in self._followers.release(leader):
            self._queue.add(stream)
            self._dispatcher.reconsider()

    def _hand_over(self, worker: Worker, stream: TokenStream, delta: StreamDelta) -> None:
        """If the prefill worker refused or failed, the decode worker will say whether it must."""
        if not delta.finish_reason:
            return
        is_done = delta.finish_reason == engine_pb2.FINISH_REASON_PREFILLED
        if is_done:
            cached_tokens = delta.prompt.cached_tokens
            stream.handover = Handover(
                delta.kv_transfer_parameters, worker.kv_format, cached_tokens
            )
            worker.completed_streams += 1
        self._metrics.split_fallbacks += not is_done
        self._router.stream_left(worker, stream, computed=is_done)
        worker.drop(stream)
        self._dispatcher.interrupt(stream)
        self._dispatcher.reconsider()

    def _peers_of(self, worker: Worker) -> list[Worker]:
        return self._dispatcher.prefillers if worker.is_prefiller else self._dispatcher.workers

    def _inability(self, needs: Needs) -> RequestError | None:
        if not needs:
            return None
        dispatcher = self._dispatcher
        return self._abilities.refusal(needs, dispatcher.workers, dispatcher.starting.values())

    def _end_unsupported(self) -> None:
        """Those that wait for a kind of worker that the model no longer has."""
        for stream in [*self._dispatcher.interrupted, *self._queue]:
            if error := self._inability(stream.needs):
                self._end(stream, error)

    def _refuse(self, reason: str) -> None:
        """Ends the streams that wait, and turns new ones away until a worker takes them."""
        self._refusal = reason
        for stream in list(self._dispatcher.interrupted):
            self._end(stream, UnavailableError(reason))
        while self._queue:
            self._end(self._queue.pop(), UnavailableError(reason))

    def _dispatch(self) -> None:
        if self._dispatcher:
            self._dispatcher.dispatch()

    def _end(self, stream: TokenStream, ending: FinishReason | RequestError) -> None:
        if worker := stream.worker:
            self._router.stream_left(worker, stream, computed=stream.id not in worker.prefills)
            worker.drop(stream)
        else:
            self._dispatcher.discard(stream)
            self._followers.discard(stream)
        self._queue.leave(stream)
        stream.end(ending)
        if isinstance(ending, RequestError):
            for follower in self._followers.release(stream):
                self._end(follower, ending)
        self._release_followers(stream)

    def _note_first_bind(self, stream: TokenStream) -> None:
        now = self.clock()
        stream.tenant.served_tokens += stream.prompt_tokens
        self._admission.pace.note_departure(now)
        self._metrics.split_prefills += bool(stream.worker and stream.worker.is_prefiller)
        self._metrics.queue_time_s.observe(now - stream.queued_at)

    def load(self) -> FleetLoad:
        return accounts.load_of(self.workers, len(self._dispatcher) + len(self._followers))


def _take_plain(
    worker: Worker, step: Step, waiting_since: defaultdict[float, int], now: float
) -> list[StreamDelta]:
    """Streams in mid-answer take their tokens here. Gives the deltas of any others."""
    streams, prefills, others = worker.streams, worker.prefills, []
    for stream_id, token_id in zip(step.plain_stream_ids[:], step.plain_token_ids[:], strict=False):
        stream = streams.get(stream_id)
        if stream is None:
            continue
        since = stream.last_token_at
        if since is None or stream.to_replay or stream_id in prefills:
            others.append(StreamDelta(stream_id=stream_id, token_ids=[token_id]))
        else:
            waiting_since[since] += 1
            stream.last_token_at = now
            stream.push([token_id])
    return others


def _ending_of(delta: StreamDelta) -> FinishReason | RequestError:
    match delta.finish_reason:
        case engine_pb2.FINISH_REASON_STOP:
            return "stop"
        case engine_pb2.FINISH_REASON_LENGTH:
            return "length"
        case engine_pb2.FINISH_REASON_REFUSED:
            return InvalidRequestError(f"The engine refused the request: {delta.error}")
        case _:
            return InternalError("The engine failed on this request.", detail=delta.error)
