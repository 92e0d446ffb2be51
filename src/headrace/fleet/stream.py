"""One request's tokens, on their way from a worker to whoever reads them."""

import asyncio
import time
from array import array
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from headrace.core.errors import RequestError
from headrace.core.generation import FinishReason
from headrace_engines.contract.block_hash import block_hashes, root_hash_of
from headrace_engines.contract.engine_pb2 import Feature, Submit, TokenLogprobs

if TYPE_CHECKING:
    from headrace.fleet.worker import Worker

# More than one, because a resumed stream's first token comes from prefill and not from decoding.
_TOKENS_TO_CLEAR = 4

Needs = dict[Feature, str]
"""What a stream asks of a worker, each with its name for people."""


@dataclass(eq=False, slots=True)
class Tenant:
    name: str
    served_tokens: int = 0
    streams: int = 0


class Handover(NamedTuple):
    """Where a prefill worker has left a stream's blocks."""

    parameters: bytes
    kv_format: str
    cached_tokens: int
    """What that worker did not have to compute."""


@dataclass(slots=True)
class Leg:
    """A stream's time on one worker, for its trace."""

    worker: str
    is_split: bool
    """The worker only computes the prompt."""

    expected_cached_tokens: int
    routing_at: float
    bound_at: float
    first_token_at: float = 0.0
    left_at: float = 0.0
    was_lost: bool = False


class TokenStream:
    """It keeps all its tokens: the scheduler never waits for a reader, and a worker may be lost."""

    # With this many, Python would give each stream a dictionary of its own.
    __slots__ = (
        *("submit", "needs", "id", "rank", "tenant", "arrived_at", "queued_at", "last_token_at"),
        *("prompt_tokens", "reach", "cached_tokens", "token_ids", "logprobs", "prompt_logprobs"),
        *("ending", "worker", "author", "awaited", "losses", "failed_trials", "to_replay"),
        *("was_bound", "handover", "leader", "legs", "_routing_at", "_hashes", "_harmless_at"),
        *("_read", "_on_news"),
    )

    def __init__(
        self, submit: Submit, needs: Needs, tenant: Tenant, arrived_at: float, queued_at: float
    ) -> None:
        self.submit = submit
        self.needs = needs
        self.id = submit.stream_id
        self.rank = (submit.priority, submit.stream_id)
        self.tenant = tenant
        self.arrived_at = arrived_at
        self.queued_at = queued_at
        self.last_token_at: float | None = None
        self.prompt_tokens = len(submit.prompt_token_ids)
        self.reach = 0
        """The context that it may fill."""
        self.cached_tokens = 0
        self.token_ids = array("I")
        """A list would take ten times the memory."""
        self.logprobs: list[TokenLogprobs] = []
        """One for each of token_ids, if they were asked for."""
        self.prompt_logprobs: list[TokenLogprobs] = []
        self.ending: FinishReason | RequestError | None = None

        self.worker: Worker | None = None
        """Where it is now."""
        self.author: Worker | None = None
        """Where its first token came from."""
        self.awaited: tuple[Worker, int] | None = None
        """The full worker that it waits for, and that worker's `processed_tokens` when it began."""
        self.losses = 0
        """Workers lost under it since it last showed itself harmless."""
        self.failed_trials = 0
        """Those of its losses in which it was the only suspect."""
        self.to_replay = 0
        """Tokens that it has, and that its worker is generating again."""
        self.was_bound = False
        self.handover: Handover | None = None
        self.leader: TokenStream | None = None
        """An earlier stream with the same prompt, whose prefill it is to share."""
        self.legs: list[Leg] = []
        self._routing_at = 0.0

        self._hashes: dict[int, list[bytes]] = {}
        self._harmless_at = 0
        self._read = 0
        self._on_news: Callable[[], object] | None = None

    @property
    def known_tokens(self) -> int:
        return self.prompt_tokens + len(self.token_ids)

    def prompt_hashes(self, block_size: int) -> list[bytes]:
        if block_size not in self._hashes:
            root = root_hash_of(self.submit)
            self._hashes[block_size] = block_hashes(root, self.submit.prompt_token_ids, block_size)
        return self._hashes[block_size]

    def push(self, token_ids: list[int]) -> None:
        self.token_ids.fromlist(token_ids)
        self.tenant.served_tokens += len(token_ids)
        if self.losses and len(self.token_ids) >= self._harmless_at:
            self.losses = self.failed_trials = 0
        if self._on_news is not None:
            self._wake()

    def note_routing(self) -> None:
        self._routing_at = time.monotonic()

    def note_bound(self, worker: "Worker", cached_tokens: int) -> None:
        self.worker, now = worker, time.monotonic()
        self.legs.append(
            Leg(worker.name, worker.is_prefiller, cached_tokens, self._routing_at or now, now)
        )

    def note_left(self) -> None:
        self.worker, self._routing_at, self.legs[-1].left_at = None, 0.0, time.monotonic()

    def note_loss(self) -> None:
        self.legs[-1].was_lost = True
        self.losses += 1
        self._harmless_at = len(self.token_ids) + _TOKENS_TO_CLEAR

    def end(self, ending: FinishReason | RequestError) -> None:
        self.ending = ending
        self._wake()

    def watch(self, on_news: Callable[[], object]) -> None:
        """Calls it once, as soon as there is an unread token or an ending."""
        if self._read == len(self.token_ids) and self.ending is None:
            self._on_news = on_news
        else:
            on_news()

    async def wait_for_news(self) -> None:
        self.watch((news := asyncio.Event()).set)
        await news.wait()

    async def read(self) -> tuple[list[int], FinishReason | None]:
        await self.wait_for_news()
        return self.read_now()

    def read_now(self) -> tuple[list[int], FinishReason | None]:
        """All unread tokens. An error is raised after the last."""
        token_ids, self._read = self.token_ids[self._read :].tolist(), len(self.token_ids)
        ending = self.ending
        if ending is None or isinstance(ending, str):
            return token_ids, ending
        if token_ids:
            return token_ids, None
        raise ending

    def _wake(self) -> None:
        on_news, self._on_news = self._on_news, None
        if on_news is not None:
            on_news()
