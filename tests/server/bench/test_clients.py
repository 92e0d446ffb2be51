"""The clients and loops, against stand-ins that answer as no good server would."""

import asyncio
import contextlib
import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
import uvloop

from headrace.bench.connections import Endpoint
from headrace.bench.events import read_stream
from headrace.bench.grpc import GrpcClient
from headrace.bench.http import HttpClient, Response
from headrace.bench.loops import closed_loop, open_loop
from headrace.bench.run import FailedRequestError, Reply, Run
from headrace.core.protos import inference_pb2 as pb

ROLE = b'data: {"choices": [{"delta": {"role": "assistant", "content": ""}}]}\n\n'
TEXT = b'data: {"choices": [{"delta": {"content": "Hi"}}]}\r\n\r\n'
THOUGHT = TEXT.replace(b"content", b"reasoning")
USAGE = b'data: {"choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": 5}}\n\n'
DONE = b"data: [DONE]"
OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"


def stream(*parts):
    """Part n comes at second n."""
    return read_stream(Response(200, {}, list(parts), list(range(1, len(parts) + 1))), sent_at=0)


def test_time_runs_to_the_first_and_the_last_whole_event_with_text():
    reply = stream(b": ping\n\n" + ROLE, TEXT[:20], TEXT[20:], ROLE, TEXT + TEXT, USAGE, DONE)
    assert (reply.first_token_s, reply.total_s, reply.pauses_s) == (3, 5, (2, 0))
    assert (reply.text, reply.output_tokens, reply.between_tokens_s) == ("HiHiHi", 5, 0.5)


def test_reasoning_is_timed_and_without_usage_events_are_counted():
    reply = stream(THOUGHT, TEXT, DONE)
    assert (reply.first_token_s, reply.text, reply.output_tokens) == (1, "Hi", 2)
    assert not reply.is_counted


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ([TEXT, b'data: {"error": {"message": "lost"}}\n\n'], "error in the stream: lost"),
        ([TEXT], "ends before its last event"),
        ([b'{"choices": []}'], "not a stream"),
        ([b"data: {\n"], "malformed answer: an event"),
        ([ROLE, USAGE, DONE], "empty answer"),
    ],
)
def test_a_faulty_stream_is_a_failure_and_not_a_figure(parts, cause):
    with pytest.raises(FailedRequestError, match=cause):
        stream(*parts)


def fetch_from(*connections, requests=1, timeout_s=60):
    """Each connection gives its answers in turn, and is closed. None is never answered."""
    scripts = iter(connections)

    async def serve(reader, writer):
        with contextlib.closing(writer):
            for answer in next(scripts):
                await reader.readuntil(b"\r\n\r\n")
                writer.write(await reader.read() if answer is None else answer)

    async def fetch():
        async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
            port = server.sockets[0].getsockname()[1]
            with HttpClient(Endpoint("http", "127.0.0.1", port, timeout_s=timeout_s)) as http:
                return [(await http.fetch("/")).body for _ in range(requests)]

    return uvloop.run(fetch())


def test_a_connection_is_used_again_and_replaced_if_it_closes_before_an_answer():
    assert fetch_from([OK, OK, b""], [OK], requests=3) == [b"ok"] * 3


def test_a_body_may_end_with_its_connection():
    assert fetch_from([b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.0 200 OK\r\n\r\nok"]) == [b"ok"]


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (OK[:-1], "connection lost"),
        (b"SSH-2.0\r\n", "malformed answer: it is not HTTP/1"),
        (b'HTTP/1.0 429 X\r\n\r\n{"error": {"message": "Slow\\ndown."}}', "^HTTP 429: Slow down.$"),
    ],
)
def test_each_way_to_fail_has_its_cause(answer, cause):
    with pytest.raises(FailedRequestError, match=cause):
        fetch_from([OK, answer], [OK], requests=2)


def test_a_server_that_never_answers_is_given_up_on():
    with pytest.raises(FailedRequestError, match=r"timeout|no answer"):
        fetch_from([None], timeout_s=0.2)


def test_grpcio_takes_calls_beyond_its_windows_and_its_errors_come_through():
    def infer(request, context):
        if not request.raw_input_contents:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, "100% wrong: é")
        return pb.ModelInferResponse(raw_output_contents=request.raw_input_contents)

    handler = grpc.unary_unary_rpc_method_handler(
        infer, pb.ModelInferRequest.FromString, pb.ModelInferResponse.SerializeToString
    )
    service = grpc.method_handlers_generic_handler(
        "inference.GRPCInferenceService", {"ModelInfer": handler}
    )
    options = [("grpc.http2.lookahead_bytes", 20_000), ("grpc.http2.bdp_probe", 0)]
    server = grpc.server(ThreadPoolExecutor(1), [service], options=options)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()

    async def call():
        with GrpcClient(Endpoint("grpc", "127.0.0.1", port)) as client:
            with pytest.raises(FailedRequestError, match=r"^gRPC INVALID_ARGUMENT: 100% wrong: é$"):
                await client.request("ModelInfer", pb.ModelInferRequest())()
            for size in (1, 1 << 13, 1, 1 << 13):
                request = pb.ModelInferRequest(raw_input_contents=[bytes(range(256)) * size])
                response = await client.call("ModelInfer", request, pb.ModelInferResponse)
                assert response.raw_output_contents == request.raw_input_contents

    try:
        uvloop.run(call())
    finally:
        server.stop(None).wait()


async def at_once():
    return Reply(time.perf_counter(), total_s=0, first_token_s=0)


def test_an_open_loop_waits_for_no_answer_and_counts_from_when_each_was_due():
    async def measure():
        everyone = asyncio.Barrier(3)

        async def request():
            reply = await at_once()
            await everyone.wait()
            return reply

        # The first two are overdue from the start.
        return await open_loop(itertools.repeat([request]), [-2, -1, 0.01, 900], 0.02)

    run = uvloop.run(measure())
    replies = sorted(run.replies, key=lambda reply: reply.sent_at)
    assert [reply.sent_at - run.began_at for reply in replies] == pytest.approx([-2, -1, 0.01])
    assert all(reply.total_s == reply.first_token_s == reply.late_s >= 0 for reply in replies)
    assert replies[0].total_s >= 2


def test_a_failure_ends_only_its_session():
    async def refused():
        raise FailedRequestError("HTTP 503", "busy")

    run = uvloop.run(closed_loop([[at_once, refused, at_once], [at_once]], 1))
    assert (len(run.replies), [each.cause for each in run.failures]) == (2, ["HTTP 503"])


def test_a_cancelled_loop_leaves_what_had_ended():
    async def measure():
        async def cancelling():
            loop.cancel()
            await asyncio.Event().wait()

        loop = asyncio.create_task(closed_loop([[at_once], [cancelling]], 1, run=run))
        await asyncio.wait([loop])

    run = Run()
    uvloop.run(measure())
    assert (run.ended, run.wall_s > 0) == (1, True)
