"""Our HTTP/1.1 and HTTP/2 connections, before applications that only echo."""

import asyncio
import gzip
from collections.abc import Iterable
from pathlib import Path

import hpack

from headrace.api.exchange import Exchange, HangUpError, read_body
from headrace.api.grpc import connection as grpc_connection
from headrace.api.grpc.call import GrpcCall
from headrace.api.http.connection import Connection, Shortcut
from headrace.api.http.request import HttpRequest, Receive, Scope, Send
from headrace.api.v2 import grpc_calls
from headrace.core import http2 as frames
from headrace.core.http2 import DATA, END_HEADERS, END_STREAM, HEAD, HEADERS, WORD
from headrace.core.inference import Buffer
from load_tests.fuzz.targets import GAP, Target, cut
from load_tests.fuzz.targets.loop import Wire, on_a_loop, until

_TURNS_PER_PIECE = 3


class _Echo:
    def __init__(self) -> None:
        self.answered: list[tuple[bytes, bytes]] = []

    def shortcut_for(self, request: HttpRequest, port: int) -> Shortcut | None:
        return self if request.target == b"/quick" else None

    def takes_another(self) -> bool:
        return True

    def answer(self, request: HttpRequest) -> None:
        self.answered.append((request.method, b"".join(request.parts)))
        request.respond(200, b"", request.parts)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = Exchange(scope, receive, send)
        if scope["path"] == "/unread":
            await exchange.respond(404, b"")
            return
        try:
            body = await read_body(scope, receive, 1 << 64)
        except HangUpError:
            return
        self.answered.append((scope["method"].encode(), body))
        await exchange.start(200, [])
        await exchange.write(body, last=True)


def http1(folder: Path) -> Target:
    async def answered(pieces: Iterable[bytes]) -> list[tuple[bytes, bytes]]:
        connection = Connection(echo := _Echo(), set(), lambda *_: None)
        written = await _converse(connection, pieces)
        assert written[:9] in (b"", b"HTTP/1.1 ")
        return echo.answered

    async def check(data: bytes) -> bool:
        # The client hangs up at the end, which may leave more requests unanswered in one of them.
        whole, in_pieces = await answered([data]), await answered(cut(data))
        assert whole[: len(in_pieces)] == in_pieces[: len(whole)], "the cuts change the requests"
        return bool(whole)

    sized, chunked = b"content-length: 2\r\n\r\nab", b"transfer-encoding: chunked\r\n\r\n"
    upgrade = b"connection: upgrade\r\nupgrade: h2c\r\n"
    endings = [
        *(sized, chunked + b"1;x=y\r\na\r\n0\r\na: b\r\n\r\n", b"connection: close\r\n\r\n"),
        *(b"expect: 100-continue\r\n" + sized, upgrade + sized, upgrade + chunked + b"0\r\n\r\n"),
    ]
    lines = [
        *(b"POST /quick HTTP/1.1", b"POST /a%20b?c HTTP/1.1", b"PUT /unread HTTP/1.1"),
        *(b"HEAD http://a:1/ HTTP/1.0", b"CONNECT a:1 HTTP/1.1"),
    ]
    seeds = [(line + b"\r\n" + ending) * 2 for line in lines for ending in endings]
    return Target(on_a_loop(check), seeds, ["headrace.api.http"], [*lines, *endings, b"\r\n"])


def http2(folder: Path) -> Target:
    """An input is some frames, each a type, flags, a stream and a payload, and then any bytes."""
    settings = grpc_connection.ConnectionSettings()

    async def check(data: bytes) -> bool:
        *parts, rest = data.split(GAP)
        given = [frames.frame(*each[:3].ljust(3, b"\0"), each[3:]) for each in parts]
        connection = grpc_connection.Connection(_on_call, settings, lambda *_: None)
        written = await _converse(connection, cut(b"".join([frames.PREFACE, *given, rest])))
        assert connection.outbox.unsent_bytes == 0
        at, ended, has_data = 0, set(), False
        while at < len(written):
            word, flags, stream = HEAD.unpack_from(written, at)
            at += HEAD.size + (word >> 8)
            if (kind := word & 255) in (DATA, HEADERS):
                assert stream not in ended, "a frame after its stream's end"
                has_data |= kind == DATA
            if kind == frames.RST_STREAM or (kind == HEADERS and flags & END_STREAM):
                ended.add(stream)
        assert at == len(written)
        return has_data

    def part(kind: int, flags: int, stream: int, payload: bytes = b"") -> bytes:
        return bytes([kind, flags, stream]) + payload

    seeds, message, packed = [], b"\0\0\0\0\2ab", gzip.compress(b"ab", mtime=0)
    narrow = part(frames.SETTINGS, 0, 0, frames.SETTING.pack(frames.INITIAL_WINDOW_SIZE, 3))
    for path in ("/unary", "/stream"):
        fields = {":path": path, "grpc-timeout": "1H", "grpc-encoding": "gzip"}
        block = hpack.Encoder().encode(fields, huffman=False)
        opening, end = part(HEADERS, END_HEADERS, 1, block), part(DATA, END_STREAM, 1, message)
        padded = part(HEADERS, frames.PADDED | frames.HAS_PRIORITY, 1, b"\1" + bytes(5) + b"\0")
        for parts in (
            [opening, end, part(HEADERS, END_HEADERS, 3, block), part(DATA, 0, 3, message * 2)],
            [
                narrow,
                opening,
                end,
                *(part(frames.WINDOW_UPDATE, 0, n, WORD.pack(9)) for n in (0, 1)),
            ],
            [narrow, opening, part(DATA, 0, 1, message), part(frames.RST_STREAM, 0, 1, bytes(4))],
            [padded, part(frames.CONTINUATION, END_HEADERS, 1, block), end],
            [opening, part(DATA, frames.PADDED, 1, b"\0\1" + WORD.pack(len(packed)) + packed)],
            [opening, part(frames.PING, 0, 0, bytes(8)), part(frames.PING, 1, 0, b"draining"), end],
        ):
            seeds.append(GAP.join([*parts, b""]))
    return Target(on_a_loop(check), seeds, ["headrace.api.grpc", "headrace.core.http2"])


def _on_call(call: GrpcCall) -> None:
    if call.headers.get(b":path") == b"/unary":
        call.on_message = _echo_one
    else:
        grpc_calls.run(call, _echo_all(call))


def _echo_one(call: GrpcCall, message: Buffer | None) -> None:
    if message is None:
        grpc_calls.run(call, _echo_all(call))
    else:
        call.reply([message])


async def _echo_all(call: GrpcCall) -> None:
    async for message in call:
        await call.write(message)


async def _converse(connection: asyncio.Protocol, pieces: Iterable[bytes]) -> bytes:
    """Sends them as a client would, hangs up, and gives what came back."""
    written = bytearray()
    connection.connection_made(wire := Wire(written.extend, lambda: None))
    try:
        for piece in filter(None, pieces):
            await until(lambda: wire.is_closing() or not wire.is_paused)
            if not wire.is_closing():
                connection.data_received(piece)
            for _ in range(_TURNS_PER_PIECE):
                await asyncio.sleep(0)
    finally:
        wire.close()
        connection.connection_lost(None)
    return bytes(written)
