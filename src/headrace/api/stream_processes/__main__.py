"""A stream process. Its arguments are its two channels' descriptors, and it ends with them."""

import contextlib
import os
import signal
import socket
import sys

import msgspec

from headrace.api.stream_processes.messages import LENGTH_BYTES, Batch, Receipt, framed


def serve(batches: socket.socket, sockets: socket.socket) -> None:
    descriptors: dict[int, int] = {}
    decode, reader = msgspec.msgpack.Decoder(Batch).decode, batches.makefile("rb")
    batches.sendall(framed(Receipt()))
    while length := int.from_bytes(reader.read(LENGTH_BYTES)):
        if len(data := reader.read(length)) < length:
            return
        batch = decode(data)
        for loan in batch.begun:
            # There is none if this process is at its limit of open files.
            for descriptor in socket.recv_fds(sockets, 1, 1)[1]:
                descriptors[loan] = descriptor
        batches.sendall(framed(_write(descriptors, batch.writes)))
        for loan in batch.ended:
            if loan in descriptors:
                os.close(descriptors.pop(loan))


def _write(descriptors: dict[int, int], writes: dict[int, bytes]) -> Receipt:
    """The sockets do not block. The main process will find out why one takes nothing."""
    receipt = Receipt()
    for loan, data in writes.items():
        try:
            sent = os.write(descriptors[loan], data)
        except (OSError, KeyError):
            sent = 0
        if sent < len(data):
            receipt.unsent[loan] = data[sent:]
    return receipt


if __name__ == "__main__":
    # A service manager may signal all of the server's processes, and the drain needs this one.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    with contextlib.suppress(ConnectionError):
        serve(*(socket.socket(fileno=int(each)) for each in sys.argv[1:]))
