"""What passes between the main process and a stream process: MessagePack, after its length."""

import msgspec

LENGTH_BYTES = 8


class Batch(msgspec.Struct):
    """Loans are known by their numbers. The parts are acted on in this order."""

    begun: list[int] = []
    """Their sockets wait on the second channel, in the same order, each with one byte."""

    writes: dict[int, bytes] = {}
    ended: list[int] = []


class Receipt(msgspec.Struct):
    """One answers each batch, and a first one says that the process is ready."""

    unsent: dict[int, bytes] = {}


def framed(message: Batch | Receipt) -> bytes:
    data = msgspec.msgpack.encode(message)
    return len(data).to_bytes(LENGTH_BYTES) + data
