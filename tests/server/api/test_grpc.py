"""Our HTTP/2, against h2's state machine, which raises on any breach of the protocol."""

import asyncio
import contextlib
import struct

import h2.config
import h2.connection
import h2.events
import hpack
import pytest
from h2.settings import SettingCodes
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace.api.grpc.call import Status
from headrace.api.grpc.connection import Connection, ConnectionSettings
from headrace.api.v2 import grpc_calls, raw_contents
from headrace.core import http2
from headrace.core.protos.inference_pb2 import ModelInferRequest

HEADERS = [(":method", "POST"), (":scheme", "http"), (":authority", "test")]


class Wire(asyncio.Transport):
    """A client and our connection, joined in memory. Its methods are "/echo", "/stream", "/hold"
    and "/fail"."""

    def __init__(self, piece=1 << 30, **options):
        super().__init__()
        self.sent, self.piece, self.is_closed, self.cancelled = bytearray(), piece, False, []
        self.events = []
        self.client = h2.connection.H2Connection(h2.config.H2Configuration(client_side=True))
        self.client.initiate_connection()
        self.server = Connection(self._on_call, ConnectionSettings(**options), lambda *_: None)
        self.server.connection_made(self)

    def write(self, data):
        self.sent += data

    def writelines(self, parts):
        self.sent += b"".join(parts)

    def get_write_buffer_size(self):
        return 0

    def is_closing(self):
        return self.is_closed

    def close(self):
        self.is_closed = True

    abort = close

    def call(self, path, *headers):
        id = self.client.get_next_available_stream_id()
        self.client.send_headers(id, [*HEADERS, (":path", path), *headers])
        return id

    async def send(self, id, *messages, end=True, padding=None):
        data = b"".join(struct.pack(">BI", 0, len(each)) + each for each in messages)
        while data:
            room = min(
                self.client.local_flow_control_window(id), self.client.max_outbound_frame_size
            )
            if (room := room - (padding + 1 if padding else 0)) > 0:
                self.client.send_data(id, data[:room], pad_length=padding)
                data = data[room:]
            await self.settle()
        if end:
            with contextlib.suppress(h2.exceptions.StreamClosedError):
                self.client.end_stream(id)
        await self.settle()

    async def settle(self, acknowledge=True):
        quiet = 0
        while quiet < 5:
            data = self.client.data_to_send()
            for at in range(0, len(data), self.piece):
                self.server.data_received(data[at : at + self.piece])
            await asyncio.sleep(0)
            quiet = 0 if data or self.sent else quiet + 1
            received, self.sent = bytes(self.sent), bytearray()
            for event in self.client.receive_data(received) if received else ():
                self.events.append(event)
                if acknowledge and isinstance(event, h2.events.DataReceived):
                    self.client.acknowledge_received_data(len(event.data), event.stream_id)

    def of(self, kind, id=None):
        return [
            e
            for e in self.events
            if isinstance(e, kind) and id in (None, getattr(e, "stream_id", 0))
        ]

    def answer(self, id):
        """Its messages and its trailers."""
        data, messages = b"".join(e.data for e in self.of(h2.events.DataReceived, id)), []
        while data:
            end = 5 + struct.unpack_from(">I", data, 1)[0]
            messages, data = [*messages, data[5:end]], data[end:]
        blocks = self.of(h2.events.ResponseReceived | h2.events.TrailersReceived, id)
        assert self.of(h2.events.StreamEnded, id)
        return messages, dict(blocks[-1].headers)

    def _on_call(self, call):
        async def stream():
            async for message in call:
                await call.write(message)

        path = call.headers.get(b":path")
        if path == b"/stream":
            grpc_calls.run(call, stream())
        elif path == b"/hold":
            call.on_cancel = lambda: self.cancelled.append(call.lane.id)
        elif path == b"/echo":
            extra = call.headers.get(b"extra", b"")
            call.on_message = lambda _, data: call.reply([data or b"", extra])
        else:
            call.end(Status.NOT_FOUND, "é 100%\n" + "x" * 9000)


OK = {b"grpc-status": b"0"}


@settings(max_examples=25)
@given(
    sizes=st.lists(st.integers(0, 40_000), min_size=1, max_size=4),
    window=st.sampled_from([700, 16_385, 1 << 20]),
    piece=st.sampled_from([7, 1000, 1 << 30]),
    padding=st.sampled_from([None, 200]),
)
def test_messages_come_back_whole_whatever_the_windows_and_the_cuts(sizes, window, piece, padding):
    async def scenario():
        wire, messages = Wire(piece), [bytes([n]) * size for n, size in enumerate(sizes)]
        wire.client.update_settings({SettingCodes.INITIAL_WINDOW_SIZE: window})
        await wire.settle()
        stream, singles = wire.call("/stream"), [wire.call("/echo") for _ in messages]
        await wire.send(stream, *messages, padding=padding)
        for id, message in zip(singles, messages, strict=True):
            await wire.send(id, message, padding=padding)
        assert wire.answer(stream) == (messages, OK)
        assert [wire.answer(id) for id in singles] == [([each], OK) for each in messages]

    asyncio.run(scenario())


def test_a_message_may_be_larger_than_every_window():
    async def scenario():
        wire, message = Wire(), bytes(range(256)) * 280_000
        wire.client.update_settings({SettingCodes.INITIAL_WINDOW_SIZE: 1 << 24})
        wire.client.increment_flow_control_window(1 << 24)
        await wire.send(id := wire.call("/echo"), message)
        assert wire.answer(id) == ([message], OK)

    asyncio.run(scenario())


def test_headers_keep_their_meaning_as_the_table_turns_over():
    async def scenario():
        wire = Wire()
        wire.client.update_settings({SettingCodes.HEADER_TABLE_SIZE: 0})
        await wire.settle()
        # Equal blocks refer to different entries, and the longest needs CONTINUATION frames.
        for extra in ["a", "a", "a", "b", "b", "b", "c" * 4000, "a", "a", "\x7e" * 30_000, "a"]:
            wire.client.max_outbound_frame_size = 16_384
            await wire.send(id := wire.call("/echo", ("extra", extra)), b"")
            assert wire.answer(id)[0] == [extra.encode()]

    asyncio.run(scenario())


def test_a_failure_has_its_status_and_a_message_that_fits_a_trailer():
    async def scenario():
        wire = Wire()
        failing, cut = wire.call("/fail"), wire.call("/echo")
        wire.client.send_data(cut, struct.pack(">BI", 0, 2**30) + b"short", end_stream=True)
        await wire.settle()
        trailers = wire.answer(failing)[1]
        assert trailers[b"grpc-status"] == b"5"
        assert trailers[b"grpc-message"] == b"%C3%A9 100%25%0A" + b"x" * 2040
        assert b"ended before its message" in wire.answer(cut)[1][b"grpc-message"]

    asyncio.run(scenario())


def test_a_method_that_reads_nothing_holds_up_only_its_own_stream():
    async def scenario():
        wire = Wire()
        await wire.send(held := wire.call("/hold"), *[bytes((1 << 20) - 5)] * 4, end=False)
        assert wire.client.local_flow_control_window(held) == 0
        await wire.send(id := wire.call("/echo"), b"on")
        assert wire.answer(id) == ([b"on"], OK)

    asyncio.run(scenario())


def test_a_reset_and_a_lost_connection_cancel_their_calls():
    async def scenario():
        wire = Wire()
        first, second = wire.call("/hold"), wire.call("/hold")
        wire.client.reset_stream(second)
        wire.client.ping(b"12345678")
        await wire.settle()
        assert wire.cancelled == [second]
        assert wire.of(h2.events.PingAckReceived)[0].ping_data == b"12345678"
        wire.server.connection_lost(None)
        assert wire.cancelled == [second, first]

    asyncio.run(scenario())


@pytest.mark.parametrize(
    "options",
    [{"keepalive_s": 0.001, "keepalive_timeout_s": 0.001}, {"max_age_s": 0, "max_age_grace_s": 0}],
)
def test_a_silent_or_an_old_connection_is_closed(options):
    async def scenario():
        wire = Wire(**options)
        wire.call("/hold")
        wire.server.data_received(wire.client.data_to_send())
        async with asyncio.timeout(15):
            while not wire.is_closed:
                await asyncio.sleep(0.001)
        ping = http2.frame(http2.PING, 0, 0, bytes(8))
        warning = http2.frame(http2.GOAWAY, 0, 0, b"\x7f\xff\xff\xff" + bytes(4))
        assert (warning if "max_age_s" in options else ping) in wire.sent

    asyncio.run(scenario())


def test_a_leaving_connection_takes_the_calls_that_were_already_on_their_way():
    async def scenario():
        wire = Wire()
        await wire.settle()
        wire.server.leave()
        for payload in (http2.frame(http2.PING, http2.ACK, 0, b"draining"), b""):
            wire.call("/hold")
            wire.server.data_received(wire.client.data_to_send() + payload)
        assert http2.frame(http2.GOAWAY, 0, 0, struct.pack(">II", 1, 0)) in wire.sent
        assert wire.sent.endswith(http2.frame(http2.RST_STREAM, 0, 3, struct.pack(">I", 7)))

    asyncio.run(scenario())


BLOCK = hpack.Encoder().encode([(":path", "/echo")])
FRAMES = st.builds(
    http2.frame,
    st.integers(0, 10),
    st.sampled_from([0, 1, 4, 5, 8, 13, 36, 255]),
    st.sampled_from([0, 1, 2, 3]),
    st.binary(max_size=12) | st.sampled_from([BLOCK, bytes(4), bytes(5), b"\x7f\xff\xff\xff"]),
)


@settings(max_examples=300)
@given(st.lists(FRAMES, max_size=8))
def test_no_frames_are_taken_for_a_fault_of_the_servers(sent):
    async def scenario():
        wire = Wire()
        opening = http2.frame(http2.HEADERS, http2.END_HEADERS, 1, BLOCK)
        wire.server.data_received(b"".join([http2.PREFACE, opening, *sent]))
        assert b"the server failed" not in wire.sent
        wire.server.connection_lost(None)

    asyncio.run(scenario())


def test_a_client_of_http1_is_told_so():
    async def scenario():
        wire = Wire()
        wire.server.data_received(b"GET / HTTP/1.1\r\n")
        assert wire.sent.endswith(b"this port speaks gRPC, on HTTP/2")

    asyncio.run(scenario())


@given(st.lists(st.binary(max_size=300), max_size=4), st.text(), st.binary(max_size=6))
def test_raw_contents_are_cut_out_as_protobuf_would_read_them(contents, id, tail):
    def read(data, raw=()):
        with contextlib.suppress(Exception):
            message = ModelInferRequest.FromString(data)
            message.raw_input_contents.extend(map(bytes, raw))
            return message

    whole = ModelInferRequest(id=id, raw_input_contents=contents).SerializeToString()
    assert list(map(bytes, raw_contents.split_request(whole)[1])) == contents
    assert read(*raw_contents.split_request(whole + tail)) == read(whole + tail)
