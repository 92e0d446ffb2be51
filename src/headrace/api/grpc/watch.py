"""Finds a connection that is idle, that sends too slowly, or that resets call after call."""

import time
from collections.abc import Iterable

from headrace.api import patience
from headrace.api.grpc.call import GrpcCall, Status
from headrace.core.http2 import ProtocolError, Reason

# A client may cancel all the calls that it can have open, twice over.
_MAX_RESETS = 32_768
_RESET_PERIOD_S = 10


class Watch:
    def __init__(self) -> None:
        self._resets = self._last_id = self._received_bytes = 0
        self._resets_since = self._busy_at = time.monotonic()
        self._awaited: dict[int, object] = {}

    def note_reset(self) -> None:
        """A reset frees its stream at once, so the limit on streams does not bound this work."""
        if (now := time.monotonic()) - self._resets_since > _RESET_PERIOD_S:
            self._resets, self._resets_since = 0, now
        self._resets += 1
        if self._resets > _MAX_RESETS:
            words = f"more than {_MAX_RESETS} calls were reset in {_RESET_PERIOD_S} s"
            raise ProtocolError(words, Reason.ENHANCE_YOUR_CALM)

    def end_late(self, calls: Iterable[GrpcCall], received_bytes: int) -> None:
        """Once in each SILENCE_S. Calls share the connection, so it is its pace that counts."""
        due_bytes = self._received_bytes + patience.SLOWEST_BYTES_PER_S * patience.SILENCE_S
        earlier, self._awaited, self._received_bytes = self._awaited, {}, received_bytes
        for call in list(calls):
            if (message := call.awaited) is None:
                continue
            if received_bytes < due_bytes and earlier.get(call.lane.id) is message:
                pace = f"under {patience.SLOWEST_BYTES_PER_S} bytes a second"
                call.fail(Status.DEADLINE_EXCEEDED, f"The message came too slowly: {pace}.")
            else:
                self._awaited[call.lane.id] = message

    def is_idle(self, has_calls: bool, last_id: int) -> bool:
        now = time.monotonic()
        if has_calls or last_id != self._last_id:
            self._busy_at, self._last_id = now, last_id
        return now - self._busy_at >= patience.GRPC_IDLE_S
