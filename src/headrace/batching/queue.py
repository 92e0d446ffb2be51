"""The waiting requests of a model, and the choice of its next batch. Plain logic, with no clock."""

import math
from bisect import insort
from collections import OrderedDict
from collections.abc import Iterator
from itertools import chain, islice, takewhile
from typing import Generic, Protocol, TypeVar

from headrace.batching.policy import BatchPolicy
from headrace.core.impatience import Impatience
from headrace.core.pace import Pace

# How many requests of other shapes a batch may look past.
_LOOK_PAST = 256

Lane = tuple[int, bool]
"""A priority level, and whether these have timed out. The lowest goes first."""


class Waiting(Protocol):
    rows: int
    kin: object
    arrived_ns: int
    lane: Lane


_W = TypeVar("_W", bound=Waiting)


class BatchQueue(Generic[_W]):
    def __init__(self, policy: BatchPolicy) -> None:
        self.size = 0
        self._policy = policy
        self._enough_rows = max(policy.preferred_rows, default=policy.max_rows)
        self._lanes: dict[Lane, OrderedDict[_W, None]] = {}
        self._order: list[Lane] = []
        self._pace = Pace()
        self._impatience: Impatience | None = None

    def __iter__(self) -> Iterator[_W]:
        return chain.from_iterable(map(self._lanes.__getitem__, self._order))

    def is_full(self, level: int) -> bool:
        limit = self._policy.rule_of(level).max_size
        if not limit:
            return False
        return sum(len(self._lanes.get((level, late), ())) for late in (False, True)) >= limit

    def check_deadline(self, level: int, deadline_s: float, now_ns: int) -> None:
        self._pace.check_deadline(self._ahead_of((level, False)), deadline_s, now_ns / 1e9)

    def note_hang_up(self, request: _W, now_ns: int) -> None:
        """Whether it waits here still, or is running."""
        if self._policy.may_reorder and (lane := self._lanes.get(request.lane)):
            now = now_ns / 1e9
            age_s, oldest_s = (now - each.arrived_ns / 1e9 for each in (request, next(iter(lane))))
            drain_s = self._pace.wait_s(self._ahead_of(request.lane), now, if_unknown=math.inf)
            self._impatience = self._impatience or Impatience()
            self._impatience.note_hang_up(now, age_s, oldest_s, drain_s)

    def add(self, request: _W, *, first: bool = False) -> None:
        if (lane := self._lanes.get(request.lane)) is None:
            lane = self._lanes[request.lane] = OrderedDict()
            insort(self._order, request.lane)
        lane[request] = None
        if first:
            lane.move_to_end(request, last=False)
        self.size += 1

    def remove(self, request: _W) -> None:
        lane = self._lanes[request.lane]
        del lane[request]
        self.size -= 1
        if not self.size:
            self._note_empty()
        if not lane and len(self._order) > 1:
            del self._lanes[request.lane]
            self._order.remove(request.lane)

    def take(self, now_ns: int, *, hurry: bool = False) -> list[_W] | int:
        """The next batch, or the time at which to ask again. The queue must not be empty."""
        policy = self._policy
        in_turn = self._in_turn(self._impatience, now_ns) if self._impatience else iter(self)
        if not policy.max_rows:
            batch = [next(in_turn)]
        else:
            batch, preferred, is_closed, oldest_ns = self._gather(in_turn)
            due_ns = oldest_ns + policy.delay_ns
            is_overdue = hurry or (policy.delay_ns > 0 and now_ns >= due_ns)
            if preferred and not is_overdue:
                del batch[preferred:]
            elif not (is_closed or is_overdue or now_ns >= due_ns):
                return due_ns
        if len(batch) == self.size and len(self._order) == 1:
            self._lanes[self._order[0]].clear()
            self._note_empty()
            return batch
        for request in batch:
            self.remove(request)
        if self.size:
            self._pace.note_departure(now_ns / 1e9, len(batch))
        return batch

    def _note_empty(self) -> None:
        self.size, self._impatience = 0, None
        self._pace.forget()

    def _ahead_of(self, own: Lane) -> int:
        return sum(len(self._lanes[lane]) for lane in self._order if lane <= own)

    def _in_turn(self, impatience: Impatience, now_ns: int) -> Iterator[_W]:
        before_ns = 1e9 * impatience.in_order_before(now_ns / 1e9)
        for lane in map(self._lanes.__getitem__, self._order):
            patient = 0
            for request in takewhile(lambda each: each.arrived_ns < before_ns, lane):
                patient += 1
                yield request
            yield from islice(reversed(lane), len(lane) - patient)

    def _gather(self, in_turn: Iterator[_W]) -> tuple[list[_W], int, bool, int]:
        """All that can go with the first request; how many of them make the largest preferred
        size; whether enough rows wait, of any shape; and the earliest arrival among those seen."""
        policy = self._policy
        batch: list[_W] = []
        rows = passed_rows = preferred = 0
        oldest_ns = next(iter(self)).arrived_ns
        for request in islice(in_turn, policy.max_rows + _LOOK_PAST):
            if request.arrived_ns < oldest_ns:
                oldest_ns = request.arrived_ns
            if batch and request.kin is not batch[0].kin and request.kin != batch[0].kin:
                if policy.preserves_order:
                    return batch, preferred, True, oldest_ns
                passed_rows += request.rows
                continue
            if batch and rows + request.rows > policy.max_rows:
                return batch, preferred, True, oldest_ns
            batch.append(request)
            rows += request.rows
            if rows in policy.preferred_rows:
                preferred = len(batch)
            if rows == policy.max_rows:
                break
        return batch, preferred, rows + passed_rows >= self._enough_rows, oldest_ns
