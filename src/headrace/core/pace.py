"""How fast a backlog drains, which tells at once whether a new request can meet its deadline."""

from collections import deque

from headrace.core.errors import QueueFullError

# Requests that began together end together, so a short window would see only bursts and lulls.
_WINDOW = 256
_LEAST_SAMPLES = 8


class Pace:
    def __init__(self) -> None:
        self._departures: deque[float] = deque(maxlen=_WINDOW)

    def note_departure(self, now: float, requests: int = 1) -> None:
        self._departures += [now] * requests

    def wait_s(self, ahead: int, now: float, *, if_unknown: float) -> float:
        if len(self._departures) < _LEAST_SAMPLES:
            return if_unknown
        return ahead * (now - self._departures[0]) / len(self._departures)

    def check_deadline(self, ahead: int, deadline_s: float, now: float) -> None:
        if (wait_s := self.wait_s(ahead, now, if_unknown=0)) > deadline_s:
            raise QueueFullError(
                f"The request would wait about {wait_s:.1f} s behind {ahead} others, "
                f"which is past its deadline of {deadline_s:g} s. Try again shortly."
            )

    def forget(self) -> None:
        """With no backlog, departures tell how fast requests come, not how fast they can go."""
        self._departures.clear()
