"""The streams that wait for their first worker: by priority, then by fair share, then by arrival.

Among tenants of one priority, the one that has been served the fewest tokens goes next. A tenant
earns no credit while it asks for nothing: when it comes back, it starts level with the others.
While a tenant's clients are giving up, its own line is served from the end: see `Impatience`.
"""

import math
from bisect import bisect_left, insort
from collections.abc import Iterator
from operator import attrgetter

from headrace.core.impatience import Impatience
from headrace.core.pace import Pace
from headrace.fleet.stream import Tenant, TokenStream

_rank = attrgetter("rank")


class FairQueue:
    def __init__(self) -> None:
        self._tenants: dict[str, Tenant] = {}
        # Sorted lists, not heaps: a stream whose client hangs up leaves at once, from anywhere.
        self._lines: dict[Tenant, list[TokenStream]] = {}
        self._impatience: dict[Tenant, Impatience] = {}
        self._length = 0
        self._level = 0

    def __len__(self) -> int:
        return self._length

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
        if stream.author is not None:
            # Or tenants that come and go would always start below one that keeps waiting.
            most = max((other.served_tokens for other in self._lines), default=0)
            risen = self._level + stream.known_tokens // len(self._tenants) + 1
            self._level = max(self._level, min(risen, most))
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
        insort(self._lines.setdefault(stream.tenant, []), stream, key=_rank)
        self._length += 1

    def pop(self) -> TokenStream:
        stream = min((line[0] for line in self._lines.values()), key=_turn)
        if impatience := self._impatience.get(stream.tenant):
            line = self._lines[stream.tenant]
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
            self._length -= 1
            if not line:
                del self._lines[stream.tenant]
                self._impatience.pop(stream.tenant, None)

    def ahead_of(self, tenant: str, priority: int) -> int:
        """About how many streams would leave before a new one, if tenants take turns."""
        own = self._tenants.get(tenant)
        turns = _before(self._lines.get(own, []) if own else [], priority + 1) + 1
        ahead = 0
        for other, line in self._lines.items():
            urgent = _before(line, priority)
            equal = _before(line, priority + 1) - urgent
            ahead += urgent + (equal if other is own else min(equal, turns))
        return ahead

    def displaced_by(self, tenant: str, priority: int) -> TokenStream | None:
        """Who gives up its place in a full queue, so that no tenant can lock the others out."""
        if not self._lines:
            return None
        line = max(self._lines.values(), key=lambda line: (line[-1].rank[0], len(line)))
        own = self._tenants.get(tenant)
        own_length = len(self._lines.get(own, [])) if own else 0
        return line[-1] if (line[-1].rank[0], len(line)) > (priority, own_length + 1) else None


def _turn(stream: TokenStream) -> tuple[int, int, int]:
    return stream.rank[0], stream.tenant.served_tokens, stream.id


def _before(line: list[TokenStream], priority: int) -> int:
    return bisect_left(line, (priority, 0), key=_rank)
