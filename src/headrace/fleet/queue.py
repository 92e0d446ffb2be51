"""The streams that wait for their first worker: by priority, then by fair share, then by arrival.

Among tenants of one priority, the one that has been served the fewest tokens goes next. A tenant
earns no credit while it asks for nothing: when it comes back, it starts level with the others.
While a tenant's clients are giving up, its own line is served from the end: see `Impatience`.

Every waiting stream may be another tenant's, so no request costs a look at all tenants.
"""

import math
from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterator
from operator import attrgetter

from headrace.core.impatience import Impatience
from headrace.core.pace import Pace
from headrace.fleet.ranking import Key, Ranking
from headrace.fleet.stream import Tenant, TokenStream

_rank = attrgetter("rank")


class FairQueue:
    def __init__(self) -> None:
        self._tenants: dict[str, Tenant] = {}
        # Sorted lists, not heaps: a stream whose client hangs up leaves at once, from anywhere.
        self._lines: dict[Tenant, list[TokenStream]] = {}
        self._impatience: dict[Tenant, Impatience] = {}
        self._by_turn = Ranking(self._turn_of)
        self._by_excess = Ranking(self._excess_of)
        self._census = _Census()
        self._level = 0
        self._most_served = 0
        """That was seen of a waiting tenant, since the queue was last empty."""

    def __len__(self) -> int:
        return len(self._census.priorities)

    def __iter__(self) -> Iterator[TokenStream]:
        """In no order."""
        return (stream for line in self._lines.values() for stream in line)

    def join(self, name: str) -> Tenant:
        """The tenant of a new stream. `leave` when the stream is over."""
        tenant = self._tenants.setdefault(name, Tenant(name))
        if tenant not in self._lines:
            tenant.served_tokens = max(tenant.served_tokens, self._level)
        tenant.streams += 1
        return tenant

    def leave(self, stream: TokenStream) -> None:
        tenant = stream.tenant
        if tenant in self._lines:
            self._by_turn.note(tenant)
        if stream.author is not None:
            # Or tenants that come and go would always start below one that keeps waiting.
            risen = self._level + stream.known_tokens // len(self._tenants) + 1
            self._level = max(self._level, min(risen, self._most_served))
        tenant.streams -= 1
        if not tenant.streams:
            del self._tenants[tenant.name]

    def note_hang_up(self, stream: TokenStream, pace: Pace, now: float) -> None:
        if line := self._lines.get(stream.tenant):
            # The head of each priority is its oldest.
            oldest = line[min(_before(line, stream.rank[0]), len(line) - 1)]
            ahead = self.ahead_of(stream.tenant.name, stream.rank[0])
            drain_s = pace.wait_s(ahead, now, if_unknown=math.inf)
            impatience = self._impatience.setdefault(stream.tenant, Impatience())
            impatience.note_hang_up(now, now - stream.queued_at, now - oldest.queued_at, drain_s)

    def add(self, stream: TokenStream) -> None:
        line = self._lines.setdefault(stream.tenant, [])
        self._census.add(stream.rank[0], _count(line, stream.rank[0]))
        insort(line, stream, key=_rank)
        self._by_turn.note(stream.tenant)
        self._by_excess.note(stream.tenant)

    def pop(self) -> TokenStream:
        line = self._lines[self._by_turn.first()]
        stream = line[0]
        if impatience := self._impatience.get(stream.tenant):
            newest = line[_before(line, stream.rank[0] + 1) - 1]
            # Under overload, the newest has only just come.
            if stream.queued_at >= impatience.in_order_before(newest.queued_at):
                stream = newest
        self._level = max(self._level, stream.tenant.served_tokens)
        self.discard(stream)
        return stream

    def discard(self, stream: TokenStream) -> None:
        line = self._lines.get(stream.tenant, [])
        place = bisect_left(line, stream.rank, key=_rank)
        if place < len(line) and line[place] is stream:
            del line[place]
            self._census.remove(stream.rank[0], _count(line, stream.rank[0]))
            if not line:
                self._close_line(stream.tenant)

    def ahead_of(self, tenant: str, priority: int) -> int:
        """About how many streams would leave before a new one, if tenants take turns."""
        own = self._tenants.get(tenant)
        turns = _before(self._lines.get(own, []) if own else [], priority + 1) + 1
        return self._census.ahead_of(priority, turns)

    def displaced_by(self, tenant: str, priority: int) -> TokenStream | None:
        """Who gives up its place in a full queue, so that no tenant can lock the others out."""
        if not self._lines:
            return None
        line = self._lines[self._by_excess.first()]
        own = self._tenants.get(tenant)
        own_length = len(self._lines.get(own, [])) if own else 0
        return line[-1] if (line[-1].rank[0], len(line)) > (priority, own_length + 1) else None

    def _turn_of(self, tenant: Tenant) -> Key:
        priority, stream_id = self._lines[tenant][0].rank
        self._most_served = max(self._most_served, tenant.served_tokens)
        return priority, tenant.served_tokens, stream_id

    def _excess_of(self, tenant: Tenant) -> Key:
        """Least for the tenant with the least urgent stream, and among those the longest line."""
        line = self._lines[tenant]
        return -line[-1].rank[0], -len(line)

    def _close_line(self, tenant: Tenant) -> None:
        del self._lines[tenant]
        self._impatience.pop(tenant, None)
        self._by_turn.remove(tenant)
        self._by_excess.remove(tenant)
        if not self._lines:
            self._most_served = 0


class _Census:
    """How many streams wait at each priority, and how they are spread over tenants."""

    def __init__(self) -> None:
        self.priorities: list[int] = []
        """One for each stream, sorted."""
        self._tenants_with: dict[int, dict[int, int]] = {}
        """By priority, and then by a number of streams: how many tenants have just that many."""

    def add(self, priority: int, others: int) -> None:
        """`others` are the tenant's other streams of that priority."""
        insort(self.priorities, priority)
        self._move(priority, others, others + 1)

    def remove(self, priority: int, others: int) -> None:
        del self.priorities[bisect_right(self.priorities, priority) - 1]
        self._move(priority, others + 1, others)

    def ahead_of(self, priority: int, turns: int) -> int:
        """All that are more urgent, and of each tenant's equally urgent ones up to `turns`."""
        spread = self._tenants_with.get(priority, {})
        equal = sum(tenants * min(streams, turns) for streams, tenants in spread.items())
        return bisect_left(self.priorities, priority) + equal

    def _move(self, priority: int, before: int, after: int) -> None:
        spread = self._tenants_with.setdefault(priority, {})
        if after:
            spread[after] = spread.get(after, 0) + 1
        if before and (rest := spread.pop(before) - 1):
            spread[before] = rest
        if not spread:
            del self._tenants_with[priority]


def _count(line: list[TokenStream], priority: int) -> int:
    return _before(line, priority + 1) - _before(line, priority)


def _before(line: list[TokenStream], priority: int) -> int:
    return bisect_left(line, (priority, 0), key=_rank)
