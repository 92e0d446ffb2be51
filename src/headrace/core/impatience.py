"""Notices that clients give up on a queue, which must then stop serving in order of arrival.

Under overload, the oldest request is the one whose client is about to time out. A queue that takes
it spends all its work on answers that nobody waits for, while the newest could still be in time.
Nothing is refused on this guess: a request that has outwaited those who gave up goes first again.
"""

import math
from collections import deque

_FEWEST_HANG_UPS = 8
_REMEMBERED = 64
# Clients with the same timeout do not leave at quite the same age.
_MARGIN = 1.25


class Impatience:
    def __init__(self) -> None:
        self._hung_up_at: deque[float] = deque(maxlen=_FEWEST_HANG_UPS)
        self._ages_s: deque[float] = deque(maxlen=_REMEMBERED)

    def note_hang_up(self, now: float, age_s: float, oldest_s: float, drain_s: float) -> None:
        """Of those that wait, `oldest_s` is the greatest age and `drain_s` the time to serve all.

        If either is small beside the request's age, overload is not why the client left. It has
        stopped a long answer, or was passed over by this very order, which must not sustain itself.
        """
        if min(oldest_s, drain_s) < age_s / 4:
            return
        if self._hung_up_at and now - self._hung_up_at[-1] > 2 * max(age_s, self._ages_s[-1]):
            self._ages_s.clear()
        self._hung_up_at.append(now)
        self._ages_s.append(age_s)

    def in_order_before(self, now: float) -> float:
        """Requests that came before this go first, in their order. Of the rest, the newest does."""
        if len(self._ages_s) < _FEWEST_HANG_UPS:
            return math.inf
        patience_s = _MARGIN * max(self._ages_s)
        if now - self._hung_up_at[0] > 2 * patience_s:
            return math.inf
        return now - patience_s
