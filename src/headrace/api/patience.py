"""How long a connection waits for its client."""

import asyncio
import time

HANDSHAKE_S = 10.0
# Longer than clients and load balancers keep an idle connection, so that they close it first.
SILENCE_S = 75.0
SLOWEST_BYTES_PER_S = 1024
GRPC_IDLE_S = 1800.0
UNREAD_S = 300.0
LINGER_S = 1.0


class Backlog:
    """Finds the client that takes nothing of what was written to it."""

    def __init__(self, transport: asyncio.WriteTransport) -> None:
        self._transport = transport
        self._unsent_bytes, self._since = 0, 0.0

    def note_progress(self) -> None:
        self._unsent_bytes = 0

    def is_stuck(self) -> bool:
        """To be asked now and then."""
        unsent_bytes, now = self._transport.get_write_buffer_size(), time.monotonic()
        if not 0 < self._unsent_bytes <= unsent_bytes:
            self._since = now
        self._unsent_bytes = unsent_bytes
        return now - self._since >= UNREAD_S
