"""Clients that are slow, silent or deaf are let go. The time limits are shortened here."""

import asyncio
import gzip
import socket
import ssl
import struct
import tracemalloc

import h2.events
import pytest
from h2.settings import SettingCodes

from headrace.api import patience
from headrace.api.compression import inflate
from headrace.api.tls_layer import TlsLayer
from headrace.core import http2
from headrace.core.errors import BodyTooLargeError
from headrace.core.inference import InferResponse, Tensor
from tests.server.api.idle_time import run_in_idle_time
from tests.server.api.test_grpc import BLOCK, OK, Wire
from tests.server.api.test_letting_go import connected, http_request


@pytest.fixture
def hasty(monkeypatch):
    for name in ("HANDSHAKE_S", "SILENCE_S", "UNREAD_S", "LINGER_S"):
        monkeypatch.setattr(patience, name, 0.05)


async def until(wire, kind, id=None):
    async with asyncio.timeout(15):
        while not wire.of(kind, id):
            await asyncio.sleep(0.005)
            await wire.settle(acknowledge=False)
    return wire.of(kind, id)[0]


def test_a_handshake_that_never_ends_is_cut(hasty):
    async def scenario():
        ours, theirs = socket.socketpair()
        layer = TlsLayer(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), asyncio.Protocol())
        await asyncio.get_running_loop().connect_accepted_socket(lambda: layer, ours)
        reader, writer = await asyncio.open_connection(sock=theirs)
        writer.write(b"\x16\x03\x01")
        assert await asyncio.wait_for(reader.read(), 15) == b""
        writer.close()

    run_in_idle_time(scenario())


@pytest.mark.parametrize("start", [b"GET / HTTP/1.1\r\nlong: ", http_request()[:1000]])
def test_a_request_that_trickles_is_refused(hasty, start):
    async def scenario():
        async with connected("http") as (_, reader, writer):
            writer.write(start)
            answer = asyncio.create_task(reader.readuntil(b"a second."))
            while not (await asyncio.wait([answer], timeout=0.01))[0]:
                writer.write(b"x")
            assert answer.result().startswith(b"HTTP/1.1 408 ")

    run_in_idle_time(scenario())


@pytest.mark.parametrize("wire", ["http", "grpc"])
def test_an_idle_connection_is_closed(hasty, monkeypatch, wire):
    monkeypatch.setattr(patience, "GRPC_IDLE_S", 0.05)

    async def scenario():
        async with connected(wire) as (_, reader, _):
            farewell = http2.frame(http2.GOAWAY, 0, 0, bytes(8))
            assert (await reader.read())[-len(farewell) :] == farewell * (wire == "grpc")

    run_in_idle_time(scenario())


@pytest.mark.parametrize(
    "message",
    [
        b"GET / HTTP/1.1\r\n" + b"a: b\r\n" * 1001 + b"\r\n",
        b"POST /tokenize HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n0\r\na: " + b"x" * 2_000_000,
    ],
    ids=["lines", "trailer"],
)
def test_a_head_or_a_trailer_has_limits(message):
    async def scenario():
        async with connected("http") as (_, reader, writer):
            writer.write(message)
            assert b" 431 " in await reader.readline()

    run_in_idle_time(scenario())


def test_a_client_that_reads_nothing_is_dropped(hasty, monkeypatch):
    async def scenario():
        dropped, size = asyncio.Event(), 32 << 20
        connection = "headrace.api.http.connection.Connection"
        monkeypatch.setattr(patience, "SILENCE_S", 0.3)
        async with connected("http") as (model, _, writer):
            monkeypatch.setattr(
                f"{connection}.drop", lambda it: (it.transport.abort(), dropped.set())
            )
            writer.write(http_request())
            output = Tensor("OUTPUT0", "BYTES", (1,), struct.pack("<I", size) + b"x" * size)
            (await model.calls.get()).receiver(InferResponse((output,)), True)
            await dropped.wait()

    run_in_idle_time(scenario())


def test_a_call_that_is_never_read_is_reset(hasty):
    async def scenario():
        wire = Wire()
        wire.client.update_settings({SettingCodes.INITIAL_WINDOW_SIZE: 0})
        await wire.settle()
        await wire.send(id := wire.call("/echo"), b"unread")
        assert (await until(wire, h2.events.StreamReset, id)).error_code == http2.Reason.CANCEL
        assert wire.server.outbox.unsent_bytes == 0

    run_in_idle_time(scenario())


def test_a_message_that_stops_halfway_fails_but_a_quiet_stream_goes_on(hasty):
    async def scenario():
        wire = Wire()
        quiet, late = wire.call("/stream"), wire.call("/stream")
        wire.client.send_data(late, struct.pack(">BI", 0, 100))
        await until(wire, h2.events.StreamEnded, late)
        assert b"too slowly" in wire.answer(late)[1][b"grpc-message"]
        await wire.send(quiet, b"on")
        assert wire.answer(quiet) == ([b"on"], OK)

    run_in_idle_time(scenario())


def test_a_call_is_cancelled_at_its_grpc_timeout():
    async def scenario():
        wire = Wire()
        _, short, wrong = [wire.call("/hold", ("grpc-timeout", t)) for t in ("1H", "5m", "soon")]
        await until(wire, h2.events.StreamEnded, short)
        assert [wire.answer(id)[1][b"grpc-status"] for id in (short, wrong)] == [b"4", b"3"]
        assert wire.cancelled == [short]

    run_in_idle_time(scenario())


def test_a_flood_of_resets_ends_the_connection(monkeypatch):
    monkeypatch.setattr("headrace.api.grpc.watch._MAX_RESETS", 100)

    async def scenario():
        wire = Wire()
        wire.server.data_received(http2.PREFACE)
        for id in range(1, 202, 2):
            assert b"were reset" not in wire.sent
            opening = http2.frame(http2.HEADERS, http2.END_HEADERS, id, BLOCK)
            wire.server.data_received(opening + http2.frame(http2.RST_STREAM, 0, id, bytes(4)))
        assert b"more than 100 calls were reset" in wire.sent

    run_in_idle_time(scenario())


def test_a_call_beyond_the_limit_on_streams_is_refused(monkeypatch):
    monkeypatch.setattr("headrace.api.grpc.connection._MAX_STREAMS", 2)

    async def scenario():
        wire = Wire()
        *_, third = [wire.call("/hold") for _ in range(3)]
        reset = await until(wire, h2.events.StreamReset)
        assert (reset.stream_id, reset.error_code) == (third, http2.Reason.REFUSED_STREAM)

    run_in_idle_time(scenario())


def test_a_message_is_measured_once_it_is_inflated():
    async def scenario():
        wire, packed = Wire(max_inflated_bytes=1000), gzip.compress(bytes(1001))
        id = wire.call("/stream", ("grpc-encoding", "gzip"))
        wire.client.send_data(id, struct.pack(">BI", 1, len(packed)) + packed)
        await until(wire, h2.events.StreamEnded, id)
        assert b"inflates to more than 1000 bytes" in wire.answer(id)[1][b"grpc-message"]

    run_in_idle_time(scenario())


def test_what_inflates_too_far_is_refused_in_little_memory():
    size = 96 << 20
    packed = gzip.compress(bytes(size), 1)
    tracemalloc.start()
    try:
        with pytest.raises(BodyTooLargeError):
            inflate(packed, b"gzip", size - 1)
        assert tracemalloc.get_traced_memory()[1] < size / 2
    finally:
        tracemalloc.stop()
    assert inflate(packed, b"gzip", size) == bytes(size)
