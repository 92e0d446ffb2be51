"""The front ends hold nothing for a request that is over, and end none that is not."""

import asyncio
import contextlib
import gc
import json
import socket
import struct
import tracemalloc
from unittest.mock import Mock

import hpack
import pytest

from headrace.api import patience
from headrace.api.front_ends import front_ends
from headrace.api.grpc.connection import Connection as GrpcConnection
from headrace.api.services import Services
from headrace.api.settings import ApiSettings
from headrace.core import http2
from headrace.core.errors import CancelledRequestError, QueueFullError
from headrace.core.inference import InferResponse
from headrace.core.protos.inference_pb2 import ModelInferRequest
from headrace.core.signature import Signature
from headrace.repository.catalog import Catalog
from headrace.telemetry.tracing import Tracer
from tests.server.api.idle_time import run_in_idle_time
from tests.server.running_server import PATIENCE_S

SIZE = 1 << 20
TENSOR = {"name": "INPUT0", "datatype": "UINT8", "shape": [SIZE]}


class Held:
    def __init__(self, request, receiver):
        self.request, self.receiver = request, receiver

    def cancel(self):
        self.receiver(CancelledRequestError("cancelled"), True)


class Model:
    """It leaves each request to the test."""

    name, version, may_answer_once = "model", 1, True
    signature = Signature((), (), 0, decoupled=False)

    def __init__(self):
        self.calls = asyncio.Queue()

    def submit(self, request, receiver):
        self.calls.put_nowait(call := Held(request, receiver))
        return call


@contextlib.asynccontextmanager
async def connected(wire, is_watched=False):
    """A request that is watched takes no shortcut."""
    catalog = Catalog()
    catalog.entry("model").latest = model = Model()
    loading = Mock(tracer=Tracer(logs_requests=is_watched))
    services = Services.of(catalog, Mock(), ApiSettings(), loading)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listeners = (listener, None) if wire == "http" else (None, listener)
        async with asyncio.timeout(PATIENCE_S), front_ends(services, *listeners, None):
            reader, writer = await asyncio.open_connection(*listener.getsockname())
            if wire == "grpc":
                writer.write(http2.PREFACE + http2.frame(http2.SETTINGS, 0, 0))
            with contextlib.closing(writer):
                yield model, reader, writer


@contextlib.contextmanager
def leaving_no_tensor():
    """The collector counts objects, not bytes, so it may come gigabytes late."""
    gc.disable()
    tracemalloc.start()
    try:
        yield
        traces = tracemalloc.take_snapshot().traces
        assert not [each for each in traces if each.size >= SIZE]
    finally:
        tracemalloc.stop()
        gc.enable()


def http_request():
    text = json.dumps({"inputs": [TENSOR | {"parameters": {"binary_data_size": SIZE}}]})
    lines = f"Content-Length: {len(text) + SIZE}\r\nInference-Header-Content-Length: {len(text)}"
    return f"POST /v2/models/model/infer HTTP/1.1\r\n{lines}\r\n\r\n{text}".encode() + bytes(SIZE)


def grpc_request(method, stream=1):
    """Its stream is left open."""
    request = ModelInferRequest(
        model_name="model", inputs=[TENSOR], raw_input_contents=[bytes(SIZE)]
    ).SerializeToString()
    data = struct.pack(">BI", 0, len(request)) + request
    block = http2.header_block((b":path", f"/inference.GRPCInferenceService/{method}".encode()))
    parts = [http2.frame(http2.DATA, 0, stream, each) for each in (data[:SIZE], data[SIZE:])]
    return b"".join([http2.frame(http2.HEADERS, http2.END_HEADERS, stream, block), *parts])


async def next_frame(reader, kind, flag):
    while True:
        word, flags, _ = http2.HEAD.unpack(await reader.readexactly(http2.HEAD.size))
        payload = await reader.readexactly(word >> 8)
        if word & 255 == kind and flags & flag:
            return payload


async def ping(reader, writer):
    writer.write(http2.frame(http2.PING, 0, 0, bytes(8)))
    await next_frame(reader, http2.PING, http2.ACK)


@pytest.mark.parametrize("method", ["ModelInfer", "ModelStreamInfer"])
def test_a_grpc_request_may_end_with_an_empty_frame(method):
    async def scenario():
        async with connected("grpc") as (model, reader, writer):
            writer.write(grpc_request(method))
            call = await model.calls.get()
            writer.write(http2.frame(http2.DATA, http2.END_STREAM, 1))
            await ping(reader, writer)
            call.receiver(InferResponse(()), True)
            trailers = await next_frame(reader, http2.HEADERS, http2.END_STREAM)
            assert dict(hpack.Decoder().decode(trailers)) == {"grpc-status": "0"}

    asyncio.run(scenario())


@pytest.mark.parametrize("is_watched", [False, True])
def test_a_failed_http_request_frees_its_tensors(is_watched):
    async def scenario():
        async with connected("http", is_watched) as (model, reader, writer):
            request = http_request()
            with leaving_no_tensor():
                writer.write(request)
                (await model.calls.get()).receiver(QueueFullError("full"), True)
                assert b" 503 " in await reader.readuntil(b"}")

    asyncio.run(scenario())


@pytest.mark.parametrize("method", ["ModelInfer", "ModelStreamInfer"])
def test_a_cancelled_grpc_request_frees_its_tensors(method):
    async def scenario():
        async with connected("grpc") as (model, reader, writer):
            request = grpc_request(method)
            with leaving_no_tensor():
                writer.write(request)
                await model.calls.get()
                tasks = len(asyncio.all_tasks()) - 3 * (method == "ModelStreamInfer")
                writer.write(http2.frame(http2.RST_STREAM, 0, 1, bytes(4)))
                while len(asyncio.all_tasks()) > tasks:
                    await ping(reader, writer)
                await ping(reader, writer)

    asyncio.run(scenario())


def test_an_idle_connection_keeps_no_tensor_of_the_requests_that_it_repeated():
    async def scenario():
        async with connected("grpc") as (model, reader, writer):
            requests = [grpc_request("ModelInfer", stream) for stream in (1, 3, 5)]
            with leaving_no_tensor():
                for request in requests:
                    writer.write(request)
                    (await model.calls.get()).receiver(InferResponse(()), True)
                    await next_frame(reader, http2.HEADERS, http2.END_STREAM)

    asyncio.run(scenario())


def test_a_client_that_stops_in_the_middle_of_its_body_is_let_go(monkeypatch):
    monkeypatch.setattr(patience, "SILENCE_S", 0.05)

    async def scenario():
        async with connected("http") as (_, reader, writer):
            writer.write(http_request()[:1000])
            assert (await reader.read()).startswith(b"HTTP/1.1 408 ")

    run_in_idle_time(scenario())


def test_connections_that_come_and_go_are_collected_a_few_at_a_time(monkeypatch):
    monkeypatch.setattr("headrace.api.port._ACCEPTS_PER_COLLECTION", 4)

    async def scenario():
        async with connected("grpc") as (_, _, first):
            with contextlib.ExitStack() as stack:
                gc.disable()
                stack.callback(gc.enable)
                for _ in range(12):
                    reader, writer = await asyncio.open_connection(
                        *first.get_extra_info("peername")
                    )
                    stack.callback(writer.close)
                    writer.write(http2.PREFACE)
                    await ping(reader, writer)
                young = gc.get_objects(0) + gc.get_objects(1)
                assert 0 < sum(type(each) is GrpcConnection for each in young) <= 4

    asyncio.run(scenario())
