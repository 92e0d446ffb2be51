"""Stream processes change nothing that a client can see, and their loss is contained."""

import asyncio
import http.client
import json
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import openai
import psutil
import pytest
import uvloop

from headrace.api.resumable import RESUMABLE
from headrace.api.stream_processes import pool
from tests.server.api import strict
from tests.server.running_server import (
    ADMIN_FLAG,
    ENDLESS,
    HELLO,
    TINY_FLAGS,
    RunningServer,
    eventually,
    has_ended,
)

# Every event repeats the model's name, so a long one soon fills a socket's buffers.
NAME = "m" * 30_000
GREEDY = {"model": NAME, "temperature": 0}


@pytest.fixture(scope="module")
def shared(tiny_checkpoint):
    flags = (*TINY_FLAGS, "--stream-processes=2", "--served-model-name", NAME)
    with RunningServer(tiny_checkpoint, *flags) as running:
        yield running.wait_until_ready()


def stream_processes(parent):
    children = (each for each in psutil.Process(parent).children() if not has_ended(each))
    return [each for each in children if "headrace.api.stream_processes" in each.cmdline()]


def borrowers(server):
    """A process for each socket that is on loan."""
    processes = stream_processes(server.process.pid)
    return [each for each in processes for _ in each.net_connections("tcp")]


def writes(server):
    return sum(each.io_counters().write_count for each in stream_processes(server.process.pid))


def wait_until_quiet(server):
    """Steps that a worker sent before it stopped may still be on their way to the client."""
    seen = []

    def has_settled():
        seen.append((server.metric("generated_tokens_total"), writes(server)))
        return seen[-3:] == [seen[-1]] * 3

    eventually(has_settled)


def text_of(chunks, index=0):
    choices = (choice for chunk in chunks for choice in chunk.choices)
    return "".join(choice.delta.content or "" for choice in choices if choice.index == index)


def read_until_lent(server, stream):
    chunks = []
    while not borrowers(server):
        chunks.append(next(stream))
    return chunks


def test_streams_spread_over_the_processes_and_a_hang_up_frees_all(shared):
    cancelled = shared.metric("requests_total", outcome="cancelled")

    def drain(client):
        while client.recv(1 << 20):
            pass

    with ThreadPoolExecutor() as threads:
        clients = [shared.send_unread(stream=True, **GREEDY, **ENDLESS) for _ in range(2)]
        threads.map(drain, clients)
        try:
            eventually(lambda: len({each.pid for each in borrowers(shared)}) == 2)
        finally:
            for client in clients:
                client.shutdown(socket.SHUT_RDWR)
    shared.wait_for_metric("requests_total", cancelled + 2, outcome="cancelled")
    shared.wait_for_metric("kv_cache_used_blocks", 0)
    eventually(lambda: not borrowers(shared))


@pytest.mark.parametrize("options", [{}, {"n": 3}, {"logprobs": True}, {"stop": "found below"}])
def test_a_stream_is_the_whole_answer_on_a_connection_that_stays(shared, options):
    create = shared.openai.chat.completions.create
    request = {"messages": HELLO, "max_tokens": 100, "extra_body": {"ignore_eos": True}, **GREEDY}
    if "stop" in options:
        options = {"stop": create(**request).choices[0].message.content[-12:]}
    whole, before = create(**request, **options), writes(shared)
    chunks = list(create(**request, **options, stream=True, stream_options={"include_usage": True}))
    assert writes(shared) > before
    for choice in whole.choices:
        assert text_of(chunks, choice.index) == choice.message.content
    assert chunks[-1].usage.completion_tokens == whole.usage.completion_tokens


def test_messages_and_responses_are_the_same_from_a_stream_process(shared):
    extra = {"extra_body": {"ignore_eos": True, "temperature": 0}, "model": NAME}
    with strict.anthropic_client(shared) as client:
        request, before = {"messages": HELLO, "max_tokens": 100, **extra}, writes(shared)
        with client.messages.stream(**request) as stream:
            assert stream.get_final_text() == client.messages.create(**request).content[0].text
    assert writes(shared) > before

    request, before = {"input": "Hello!", "max_output_tokens": 100, **extra}, writes(shared)
    events = list(shared.openai.responses.create(**request, stream=True))
    assert [each.sequence_number for each in events] == list(range(len(events)))
    text = "".join(each.delta for each in events if each.type == "response.output_text.delta")
    assert text == shared.openai.responses.create(**request).output_text
    assert writes(shared) > before


def test_a_connection_serves_one_stream_after_another(shared):
    connection = http.client.HTTPConnection(shared.url.removeprefix("http://"))
    body = json.dumps({"prompt": "Hello", "stream": True, "ignore_eos": True, **GREEDY})
    sockets = set()
    for _ in range(3):
        connection.request("POST", "/v1/completions", body)
        assert connection.getresponse().read().endswith(b"data: [DONE]\n\n")
        sockets.add(connection.sock.getsockname())
    connection.close()
    assert len(sockets) == 1


def test_what_cannot_be_lent_is_answered_by_the_main_process(shared):
    request = {"prompt": "Hello", "stream": True, "ignore_eos": True, **GREEDY}
    body, before, old = json.dumps(request).encode(), writes(shared), shared.connect()
    old.sendall(
        b"POST /v1/completions HTTP/1.0\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body)
    )
    *events, _ = old.makefile("rb").read().partition(b"\r\n\r\n")[2].split(b"\n\n")
    assert all(event.startswith(b"data: ") for event in events)
    kept = shared.http.post("/v1/completions", json=request, headers={RESUMABLE: "true"})
    assert all(event.startswith("id: ") for event in kept.text.split("\n\n")[:-1])
    assert events[-1] == b"data: [DONE]"
    assert kept.text.endswith("data: [DONE]\n\n")
    assert writes(shared) == before


def test_a_slow_reader_loses_nothing(shared):
    request, made = {"max_tokens": 600, "ignore_eos": True, **GREEDY}, "generated_tokens_total"
    expected, before = shared.complete(**request).json()["choices"][0]["text"], shared.metric(made)
    response = http.client.HTTPResponse(shared.send_unread(stream=True, **request))
    shared.wait_for_metric(made, before + 600)
    eventually(lambda: not borrowers(shared))
    response.begin()
    *events, done = response.read().split(b"\n\n")[:-1]
    assert done == b"data: [DONE]"
    assert "".join(json.loads(event[6:])["choices"][0]["text"] for event in events) == expected


def test_a_stream_outlasts_its_process_its_worker_and_sigterm(start_tiny):
    server = start_tiny("--stream-processes=1", ADMIN_FLAG)
    expected = server.long_answer(temperature=0)
    eventually(lambda: not borrowers(server))
    [first] = stream_processes(server.process.pid)
    worker = psutil.Process(server.workers()["embedded-0"]["pid"])
    stream = server.long_stream(temperature=0)
    chunks = read_until_lent(server, stream)

    # Then no tokens come, and the process has none in hand.
    worker.suspend()
    eventually(lambda: worker.status() == "stopped")
    wait_until_quiet(server)
    eventually(lambda: server.metric("running_requests") and first.status() == "sleeping")
    first.kill()
    server.wait_for_output("stream process 0 was killed")
    [second] = eventually(lambda: stream_processes(server.process.pid))
    worker.kill()
    chunks += read_until_lent(server, stream)
    for process in (server.process, second):
        process.send_signal(signal.SIGTERM)
    assert text_of([*chunks, *stream]) == expected
    assert server.process.wait(30) == 0
    assert has_ended(second)


def test_a_lent_stream_is_told_when_the_grace_time_is_over(start_tiny):
    server = start_tiny("--stream-processes=1", "--exit-timeout-secs=1")
    stream = server.stream_endlessly()
    read_until_lent(server, stream)
    [process] = borrowers(server)
    server.process.terminate()
    with pytest.raises(openai.APIError) as raised:
        list(stream)
    assert raised.value.code == "model_unavailable"
    assert server.process.wait(30) == 0
    assert has_ended(process)


def test_none_has_the_servers_keys_or_outlives_its_kill(start_server, tmp_path):
    flags = "--model-control-mode=explicit", "--stream-processes=1"
    secrets = {
        name: f"my-{name}" for name in ("HEADRACE_API_KEY", "HEADRACE_ADMIN_KEY", "HF_TOKEN")
    }
    server = start_server("--model-repository", tmp_path, *flags, env=secrets)
    [process] = eventually(lambda: stream_processes(server.process.pid))
    assert "PATH" in process.environ()
    assert not set(secrets.values()) & set(process.environ().values())
    server.process.kill()
    eventually(lambda: has_ended(process))


def test_a_stalled_process_is_shunned_then_killed_and_cuts_only_what_it_holds(monkeypatch, caplog):
    async def scenario():
        processes, loop = pool.StreamProcesses(1), asyncio.get_running_loop()
        clients, loans = [], []
        async with asyncio.timeout(60), processes.running():
            for _ in range(2):
                ours, theirs = socket.socketpair()
                transport, _ = await loop.connect_accepted_socket(asyncio.Protocol, ours)
                clients.append(await asyncio.open_connection(sock=theirs))
                while (loan := processes.lend(transport)) is None:
                    await asyncio.sleep(0.01)
                loans.append(loan)
            [process] = stream_processes(None)
            process.suspend()
            monkeypatch.setattr(pool, "STALL_S", 2)
            loans[0].write(b"in doubt")
            await asyncio.sleep(0)
            loans[1].write(b"not yet given")
            while processes._borrowers[0].takes_loans:
                await asyncio.sleep(0.01)
            assert processes.lend(transport) is None
            assert not has_ended(process)
            assert await clients[0][0].read() == b""
            assert await clients[1][0].read(100) == b"not yet given"
            while "made no progress for 2 s, and was killed" not in caplog.text:
                await asyncio.sleep(0.01)
        assert has_ended(process)
        loans[1].transport.close()
        for _, writer in clients:
            writer.close()

    uvloop.run(scenario())
