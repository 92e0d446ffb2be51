"""The main process's end of one stream process: what it has lent, and what has been written."""

import asyncio
import itertools
import socket
from typing import cast

import msgspec

from headrace.api.stream_processes.messages import LENGTH_BYTES, Batch, Receipt, framed

# For one stream, while its process is busy. It is what a transport holds for a full socket.
_MAX_WAITING_BYTES = 64 << 10


class Loan:
    """Until it is over, nothing else may write to the transport."""

    __slots__ = ("_borrower", "_number", "_returned", "is_over", "transport")

    def __init__(self, borrower: "Borrower", number: int, transport: asyncio.Transport) -> None:
        self.transport = transport
        self.is_over = False
        self._borrower, self._number = borrower, number
        self._returned: asyncio.Event | None = None

    def write(self, data: bytes) -> None:
        borrower = self._borrower
        writes = borrower.next.writes
        if not writes:
            borrower.send_soon()
        waiting = writes[self._number] = writes.get(self._number, b"") + data
        if len(waiting) > _MAX_WAITING_BYTES:
            self.recall()

    def has_room(self) -> bool:
        return self._returned is None

    def recall(self) -> asyncio.Event:
        """The event is set when the loan is over."""
        if self._returned is None:
            self._returned = asyncio.Event()
            self._borrower.recall(self._number)
        return self._returned

    def end(self, unsent: bytes) -> None:
        if unsent and not self.transport.is_closing():
            self.transport.write(unsent)
        self.is_over = True
        self._returned = self._returned or asyncio.Event()
        self._returned.set()


class Borrower(asyncio.Protocol):
    def __init__(self, sockets: socket.socket) -> None:
        self.loans: dict[int, Loan] = {}
        self.next = Batch()
        self.sent: Batch | None = Batch()
        """The one whose receipt has not come."""
        self.takes_loans = False
        self.is_lost = asyncio.Event()
        self._sockets = sockets
        self._numbers = itertools.count()
        self._recalled: list[int] = []
        self._received = bytearray()

    def lend(self, transport: asyncio.Transport) -> Loan | None:
        # At once: later, the descriptor might be another client's.
        try:
            socket.send_fds(self._sockets, [b"."], [transport.get_extra_info("socket").fileno()])
        except OSError:
            self.takes_loans = False  # The channel is full until the next receipt.
            self.send_soon()
            return None
        number = next(self._numbers)
        self.next.begun.append(number)
        loan = self.loans[number] = Loan(self, number, transport)
        return loan

    def recall(self, number: int) -> None:
        if self.sent is not None and number in self.sent.writes:
            self._recalled.append(number)
        else:
            self._take_back(number)

    def send_soon(self) -> None:
        """When this turn of the loop has added all that it has."""
        if self.sent is None:
            asyncio.get_running_loop().call_soon(self._send)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._channel = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        received = self._received
        received += data
        if len(received) < LENGTH_BYTES + int.from_bytes(received[:LENGTH_BYTES]):
            return
        receipt = msgspec.msgpack.decode(received[LENGTH_BYTES:], type=Receipt)
        received.clear()
        for number in {*receipt.unsent, *self._recalled}:
            self._take_back(number, receipt.unsent.get(number, b""))
        self.sent, self._recalled, self.takes_loans = None, [], True
        if self.next.writes or self.next.ended:
            self._send()

    def connection_lost(self, error: Exception | None) -> None:
        """Streams go on without it, but for those of which it may have written only a part."""
        in_doubt = {} if self.sent is None else self.sent.writes
        self.sent, self.takes_loans = Batch(), False
        for number, loan in list(self.loans.items()):
            if number in in_doubt:
                loan.transport.abort()
            self._take_back(number)
        self.is_lost.set()

    def _take_back(self, number: int, unsent: bytes = b"") -> None:
        if not self.next.ended:
            self.send_soon()
        self.next.ended.append(number)
        self.loans.pop(number).end(unsent + self.next.writes.pop(number, b""))

    def _send(self) -> None:
        if self.sent is None and not self._channel.is_closing():
            self.sent, self.next = self.next, Batch()
            self._channel.write(framed(self.sent))
