"""Sends a stream where its first token is expected soonest: uncached prompt tokens, plus load.

Twice it must choose between paying a little again and again and paying much once, not knowing how
often "again" will be. Both times it pays the little until that has added up to the much:

- The idlest worker lacks the prefix. The work that the prefix draws elsewhere, and the extra load
  that its streams put up with there, are added up. Once they pass the cost of a copy, the next
  stream goes to the idlest. So a system prompt spreads, and a conversation stays where it is.
- A worker that has the prefix is full. The stream waits for it, until that worker has processed as
  many tokens as the prefix is worth.
"""

from collections import OrderedDict
from collections.abc import Iterable, Sequence

from headrace.fleet.prefix_index import PrefixIndex
from headrace.fleet.router import Choice, Router, load_rank
from headrace.fleet.stream import TokenStream
from headrace.fleet.worker import Worker
from headrace_engines.contract.engine_pb2 import CacheEvent

# Computing a token again costs more than this stream's wait: it also delays the streams beside and
# behind it, and its copy evicts something else.
RECOMPUTE_WEIGHT = 8
# The copy of a prefix that is asked for again and again will be used, so less of it is waste.
_COPY_WEIGHT = 4
_PREFIXES_REMEMBERED = 4096
# What it costs a worker to read an adapter, and to carry one more in its passes.
_ADAPTER_COST_TOKENS = 256


class KvRouter(Router):
    def __init__(self) -> None:
        self._index = PrefixIndex()
        self._workers = 0
        self._load_endured: OrderedDict[bytes, int] = OrderedDict()

    def choose(
        self, stream: TokenStream, ready: Sequence[Worker], full: Sequence[Worker]
    ) -> Choice:
        if self._workers == 1:
            return Choice(ready[0])
        cached = self._index.cached_tokens(stream)

        def cost(worker: Worker) -> tuple[int, int]:
            saving = RECOMPUTE_WEIGHT * cached.get(worker, 0)
            return worker.load_tokens - saving, worker.assigned_tokens

        idlest = _idlest(stream, ready)
        # Only a worker with more of the prompt can beat the idlest, and there are few such.
        least = cached.get(idlest, 0)
        best = min([idlest, *(each for each in ready if cached.get(each, 0) > least)], key=cost)
        if warmer := [worker for worker in full if cached.get(worker, 0) > cached.get(best, 0)]:
            awaited = min(warmer, key=cost)
            gain = cost(best)[0] - cost(awaited)[0]
            if gain > _tokens_waited(stream, awaited):
                return Choice(awaited, cached[awaited])
        advantage = cached.get(best, 0) - least
        if advantage > 0 and self._is_worth_copying(stream, best, idlest, cached[best], advantage):
            best = idlest
        return Choice(best, cached.get(best, 0))

    def _is_worth_copying(
        self, stream: TokenStream, holder: Worker, idlest: Worker, cached: int, advantage: int
    ) -> bool:
        prefix = stream.prompt_hashes(holder.block_size)[cached // holder.block_size - 1]
        # New tokens crowd the holder's cache even when nobody is busy.
        crowding = min(
            stream.prompt_tokens - cached, holder.assigned_tokens - idlest.assigned_tokens
        )
        burden = holder.load_tokens - idlest.load_tokens + max(0, crowding)
        endured = self._load_endured.pop(prefix, 0)
        if endured > _COPY_WEIGHT * advantage:
            return True
        self._load_endured[prefix] = endured + burden
        if len(self._load_endured) > _PREFIXES_REMEMBERED:
            self._load_endured.popitem(last=False)
        return False

    def worker_joined(self, worker: Worker) -> None:
        self._workers += 1
        self._index.add(worker)

    def worker_left(self, worker: Worker) -> None:
        self._workers -= 1
        self._index.remove(worker)

    def cache_changed(self, worker: Worker, events: Iterable[CacheEvent]) -> None:
        self._index.apply(worker, events)

    def stream_bound(self, worker: Worker, stream: TokenStream) -> None:
        # With one worker there is nothing to decide, so its prompts are not even hashed.
        if self._workers > 1:
            self._index.predict(worker, stream)

    def stream_left(self, worker: Worker, stream: TokenStream, *, computed: bool) -> None:
        self._index.settle(worker, stream, computed=computed)


def _idlest(stream: TokenStream, ready: Sequence[Worker]) -> Worker:
    if not (digest := stream.submit.adapter.digest):
        return min(ready, key=load_rank)

    def rank(worker: Worker) -> tuple[int, int]:
        load, assigned = load_rank(worker)
        return load + _ADAPTER_COST_TOKENS * (digest not in worker.adapters), assigned

    return min(ready, key=rank)


def _tokens_waited(stream: TokenStream, worker: Worker) -> int:
    awaited, processed_then = stream.awaited or (None, 0)
    return worker.processed_tokens - processed_then if awaited is worker else 0
