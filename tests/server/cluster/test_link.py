"""The link between a worker and a server, with a relay between them that sees every byte."""

import asyncio
import contextlib
import socket

import msgspec
import pytest

from headrace.workers.join.handshake import greet_server, greet_worker
from headrace.workers.join.link import LinkError
from headrace.workers.join.messages import Condition, Identity, Kind, Offer
from headrace.workers.join.port import JoinPort
from headrace.workers.join.settings import JoinSettings
from tests.server.cluster.joining import SECRET


async def through_relay(change, server_secret=SECRET):
    """What the server's end makes of two frames, and all the bytes that passed."""
    seen, outcome = bytearray(), asyncio.Future()

    async def as_server(reader, writer):
        with contextlib.closing(writer):
            try:
                link = await greet_worker(reader, writer, server_secret, None)
                outcome.set_result([await link.receive(), await link.receive()])
            except LinkError as error:
                outcome.set_result(error)

    async def copy(reader, writer):
        with contextlib.closing(writer):
            while piece := await reader.read(1 << 16):
                seen.extend(piece)
                writer.write(change(piece))

    async def as_relay(reader, writer):
        far_reader, far_writer = await asyncio.open_connection(*server.sockets[0].getsockname())
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    async with (
        await asyncio.start_server(as_server, "127.0.0.1") as server,
        await asyncio.start_server(as_relay, "127.0.0.1") as relay,
    ):
        reader, writer = await asyncio.open_connection(*relay.sockets[0].getsockname())
        with contextlib.closing(writer):
            link = await greet_server(reader, writer, SECRET, None, "")
            link.send(Kind.STEP, 1, b"first")
            link.send(Kind.STEP, 2, b"second" * 100_000)
            return await outcome, bytes(seen)


def test_frames_arrive_whole_and_the_secret_never_travels():
    frames, seen = asyncio.run(through_relay(lambda piece: piece))
    assert frames == [(Kind.STEP, 1, b"first"), (Kind.STEP, 2, b"second" * 100_000)]
    assert b"first" in seen
    assert SECRET.encode() not in seen


def test_a_frame_that_is_damaged_on_its_way_ends_the_link():
    error, _ = asyncio.run(through_relay(lambda piece: piece.replace(b"first", b"worst")))
    assert "changed on its way" in str(error)


def test_a_worker_does_not_trust_a_server_that_lacks_the_secret():
    with pytest.raises(LinkError, match="another --join-secret"):
        asyncio.run(through_relay(lambda piece: piece, server_secret="another-secret-altogether"))


IDENTITY = Identity("config", "tokenizer", None, None)
OFFER = msgspec.msgpack.encode(Offer("id", "tiny", IDENTITY, "embedded", "both", (), None, False))
UNDESCRIBED = msgspec.msgpack.encode(Condition(description=b"\xff"))


@pytest.mark.parametrize(
    ("frames", "words"),
    [
        ({Kind.OFFER: OFFER.replace(b"tiny", b"tin\xff")}, "it did not say what it serves"),
        ({Kind.OFFER: OFFER, Kind.CONDITION: UNDESCRIBED}, "a message from it cannot be read"),
    ],
)
def test_a_worker_whose_message_cannot_be_read_is_dropped_with_a_warning(caplog, frames, words):
    async def join():
        port = JoinPort(socket.create_server(("127.0.0.1", 0)), JoinSettings(SECRET))
        async with port.open():
            reader, writer = await asyncio.open_connection(*port.address)
            with contextlib.closing(writer):
                link = await greet_server(reader, writer, SECRET, None, "")
                for kind, payload in frames.items():
                    link.send(kind, 0, payload)
                await reader.read()

    asyncio.run(join())
    assert words in caplog.text
    assert "Traceback" not in caplog.text
