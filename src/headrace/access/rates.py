"""A key's allowance of requests and tokens."""

import math
import time
from collections.abc import Callable

from headrace.core.errors import RateLimitError

_MINUTE_S = 60


class Allowance:
    """It holds a minute's worth, and fills evenly. A charge may leave it in debt."""

    def __init__(
        self, unit: str, per_minute: int, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.unit, self.per_minute = unit, per_minute
        self._clock = clock
        self._used, self._counted_at = 0.0, clock()

    def charge(self, tokens: float) -> None:
        self._used = max(0.0, self._used_now() + tokens)

    def check(self) -> None:
        if (lack := self._used_now() + 1 - self.per_minute) > 0:
            wait_s = math.ceil(self._time_for(lack))
            raise RateLimitError(
                f"This key's limit of {self.per_minute} {self.unit} a minute is reached. "
                f"Try again in {wait_s} s.",
                wait_s,
            )

    def headers(self) -> list[tuple[bytes, bytes]]:
        """OpenAI's. The reset is the time until it is full."""
        used, unit = self._used_now(), self.unit.encode()
        return [
            (b"x-ratelimit-limit-" + unit, b"%d" % self.per_minute),
            (b"x-ratelimit-remaining-" + unit, b"%d" % max(0, self.per_minute - used)),
            (b"x-ratelimit-reset-" + unit, b"%.3fs" % self._time_for(used)),
        ]

    def _time_for(self, amount: float) -> float:
        return amount * _MINUTE_S / self.per_minute

    def _used_now(self) -> float:
        now = self._clock()
        self._used = max(0.0, self._used - (now - self._counted_at) * self.per_minute / _MINUTE_S)
        self._counted_at = now
        return self._used
