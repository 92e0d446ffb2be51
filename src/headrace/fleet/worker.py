"""What the scheduler knows of one worker: its streams, its load and its room."""

from collections import OrderedDict
from typing import NamedTuple, Protocol

from headrace.fleet.stream import TokenStream
from headrace.telemetry.metrics import Work
from headrace_engines.contract import engine_pb2
from headrace_engines.contract.engine_pb2 import Description, Load, Step, Submit

# What a running stream costs a newcomer, as prompt tokens.
STREAM_COST_TOKENS = 64
_USUAL_STEP_TOKENS = 2048
# One step's prompt tokens in the engine and one more in hand: it never idles, and hoards nothing.
_STEPS_OF_BACKLOG = 2
_ADAPTERS_REMEMBERED = 8


class WorkerLink(Protocol):
    description: Description

    def submit(self, submit: Submit) -> None: ...

    def abort(self, stream_id: int) -> None: ...


class _Prefill(NamedTuple):
    tokens: int
    blocks: int


class Worker:
    """One process. Its replacement has the same name, and is another Worker."""

    def __init__(self, name: str, link: WorkerLink) -> None:
        description = link.description
        self.name = name
        self.link = link
        self.engine = description.engine
        self.context = description.max_model_len
        self.block_size = description.block_size
        self.total_blocks = description.total_blocks
        self.can_resume = engine_pb2.FEATURE_RESUME in description.features
        self.has_prefix_cache = engine_pb2.FEATURE_CACHE_EVENTS in description.features
        self.features = frozenset(description.features)
        self.is_prefiller = description.role == engine_pb2.ROLE_PREFILL
        self._is_decoder = description.role == engine_pb2.ROLE_DECODE
        self.kv_format = description.kv_format
        self.adapters: OrderedDict[str, None] = OrderedDict()
        """The digests of those that it was last asked for, and so has at hand."""
        self.streams: dict[int, TokenStream] = {}
        self.prefills: dict[int, _Prefill] = {}
        """Of the streams for which it has sent no token yet."""
        self.draining = False
        self.on_trial: TokenStream | None = None
        """A stream suspected of killing workers, until it is cleared. No other is taken."""
        self.reported = Load()
        self.work = Work()
        self._other_streams = 0
        """Those of other servers. They take its room as ours do."""
        self.backlog_tokens = 0
        self.assigned_tokens = 0
        self.completed_streams = 0
        self.processed_tokens = 0
        """Rises whenever the engine makes progress."""
        self._max_streams = description.max_num_seqs
        step_tokens = description.max_num_batched_tokens or _USUAL_STEP_TOKENS
        self._max_backlog_tokens = _STEPS_OF_BACKLOG * step_tokens
        self._prefill = _Prefill(0, 0)

    @property
    def load_tokens(self) -> int:
        return self.backlog_tokens + STREAM_COST_TOKENS * (len(self.streams) + self._other_streams)

    @property
    def is_open(self) -> bool:
        return (
            len(self.streams) + self._other_streams < self._max_streams
            and self.backlog_tokens < self._max_backlog_tokens
            and not (self.draining or self.on_trial)
        )

    def supports(self, stream: TokenStream) -> bool:
        return self.features.issuperset(stream.needs)

    def fetches(self, kv_format: str) -> bool:
        return self._is_decoder and kv_format == self.kv_format

    def has_room_for(self, stream: TokenStream) -> bool:
        if not self.streams:
            # Waiting for blocks that other servers keep taking could be waiting for ever.
            return self.is_open
        # A spare block for every stream, so that admitting one does not preempt another.
        spoken_for = self.reported.used_blocks + self._prefill.blocks + len(self.streams)
        return self.is_open and spoken_for + self._blocks_of(stream) <= self.total_blocks

    def take(self, stream: TokenStream, submit: Submit, cached_tokens: int) -> None:
        prefill = _Prefill(stream.known_tokens - cached_tokens, self._blocks_of(stream))
        self.streams[stream.id], self.prefills[stream.id] = stream, prefill
        stream.note_bound(self, cached_tokens)
        self._prefill = _Prefill(
            self._prefill.tokens + prefill.tokens, self._prefill.blocks + prefill.blocks
        )
        self.backlog_tokens += prefill.tokens
        self.assigned_tokens += prefill.tokens
        if stream.needs and (digest := submit.adapter.digest):
            self.adapters[digest] = None
            self.adapters.move_to_end(digest)
            if len(self.adapters) > _ADAPTERS_REMEMBERED:
                self.adapters.popitem(last=False)
        self.link.submit(submit)

    def end_prefill(self, stream: TokenStream) -> None:
        if prefill := self.prefills.pop(stream.id, None):
            self._prefill = _Prefill(
                self._prefill.tokens - prefill.tokens, self._prefill.blocks - prefill.blocks
            )
            self.backlog_tokens = min(self.backlog_tokens, self._prefill.tokens)

    def drop(self, stream: TokenStream) -> None:
        self.end_prefill(stream)
        del self.streams[stream.id]
        stream.note_left()
        if self.on_trial is stream:
            self.on_trial = None

    def note_step(self, step: Step) -> None:
        self.processed_tokens += step.load.images_read != self.reported.images_read
        self.reported = step.load
        self._other_streams = self.reported.other_streams
        self.processed_tokens += step.batch_tokens or len(step.deltas) + len(step.plain_token_ids)
        if self.backlog_tokens:
            # A decoding sequence has one token in a step. The rest were prompts'.
            prompt_tokens = max(0, step.batch_tokens - step.batch_sequences)
            self.backlog_tokens = max(0, self.backlog_tokens - prompt_tokens)

    def _blocks_of(self, stream: TokenStream) -> int:
        return stream.known_tokens // self.block_size + 1
