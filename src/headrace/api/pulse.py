"""Signs of life for a stream whose tokens are held back, as a tool call's are until it is whole."""

import time

# Well within the minute for which proxies usually let a response be silent.
_INTERVAL_S = 15.0


class Pulse:
    def __init__(self) -> None:
        self._last = time.monotonic()

    def is_due(self) -> bool:
        """Ask only when there is nothing else to send. A yes must be followed by an event."""
        if (now := time.monotonic()) - self._last < _INTERVAL_S:
            return False
        self._last = now
        return True
