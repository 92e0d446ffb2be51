"""A stream that asked for it outlasts its connection."""

import asyncio
import contextlib
import json
import signal

import pytest

from headrace.api import recording, resumable
from headrace.api.exchange import Exchange, HangUpError
from headrace.api.write_pacer import EVENT_STREAM_HEADERS
from headrace.core.errors import NotFoundError
from tests.server.api import strict
from tests.server.running_server import ENDLESS, HELLO, PATIENCE_S, eventually, has_ended

ASKED = {"x-headrace-resumable": "true"}
OPTIONS = {"model": "tiny", "stream": True, "temperature": 0, "ignore_eos": True}
LONG = OPTIONS | {"max_tokens": 200}
CHAT = "/v1/chat/completions"
ROUTES = {
    CHAT: (LONG | {"messages": HELLO}, lambda e: e["choices"][0]["delta"].get("content")),
    "/v1/completions": (LONG | {"prompt": "Hi"}, lambda e: e["choices"][0]["text"]),
    "/v1/messages": (LONG | {"messages": HELLO}, lambda e: e.get("delta", {}).get("text")),
    "/v1/responses": (
        OPTIONS | {"input": "Hi", "max_output_tokens": 200},
        lambda e: e.get("delta"),
    ),
    "/v2/models/tiny/generate_stream": (
        {"text_input": "Hi", "stream": True, "temperature": 0, "max_tokens": 200},
        lambda e: e["text_output"],
    ),
}
ENDLESS_CHAT = OPTIONS | ENDLESS | {"messages": HELLO}


def first_events(server, path, body, headers=ASKED):
    """Those of the first read. Then the connection is lost."""
    with server.http.stream("POST", path, json=body, headers=headers) as response:
        text, parts = "", response.iter_text()
        while "\n\n" not in text:
            text += next(parts)
    return strict.events_in(text[: text.rindex("\n\n") + 2])


def after(event):
    return {"last-event-id": event["id"]}


@pytest.mark.parametrize("path", ROUTES)
def test_every_streaming_route_goes_on_with_nothing_lost_or_repeated(server, path):
    body, text_of = ROUTES[path]

    def text(events):
        data = (json.loads(each["data"]) for each in events if each["data"] != "[DONE]")
        return "".join(text_of(each) or "" for each in data)

    unbroken = strict.events_in(server.http.post(path, json=body).text)
    assert "id" not in unbroken[0]
    events = first_events(server, path, body)[:1]
    events += first_events(server, path, body, after(events[-1]))
    events += strict.events_in(server.http.get(path, headers=after(events[-1])).text)
    assert [int(e["id"].partition("-")[2]) for e in events] == list(range(1, len(events) + 1))
    assert text(events) == text(unbroken) != ""


def test_the_sdk_takes_up_a_stream_even_after_its_end(server):
    headers = ASKED | {"authorization": f"Bearer {server.openai.api_key}"}
    events = strict.events_in(server.http.post(CHAT, json=ROUTES[CHAT][0], headers=headers).text)
    chunks = server.openai.chat.completions.create(
        model="tiny", messages=HELLO, stream=True, extra_headers=after(events[2])
    )
    assert [each.to_dict() for each in chunks] == [json.loads(e["data"]) for e in events[3:-1]]


def test_a_stream_belongs_to_its_key_its_tenant_and_its_route(server):
    own = {"authorization": "Bearer a", "x-headrace-tenant": "t"}
    resume = after(first_events(server, CHAT, ROUTES[CHAT][0], ASKED | own)[0]) | own
    past_the_end = resume["last-event-id"] + "0000"
    for other in (
        {"authorization": "Bearer b"},
        {"x-headrace-tenant": "u"},
        {"last-event-id": "made-up"},
        {"last-event-id": past_the_end},
    ):
        assert (
            strict.refusal(server.http.post(CHAT, headers=resume | other), 404) == "Last-Event-ID"
        )
    strict.refusal(server.http.post("/v1/completions", headers=resume), 404)
    assert server.http.post(CHAT, headers=resume).text.endswith("[DONE]\n\n")


def test_an_answer_that_is_no_stream_is_as_ever(server):
    body = {"model": "tiny", "messages": HELLO, "max_tokens": 2}
    response = server.http.post(CHAT, json=body, headers=ASKED)
    assert response.json()["id"].endswith(response.headers["x-request-id"])
    assert strict.refusal(server.http.post(CHAT, json=body | {"n": 0}, headers=ASKED)) == "n"


def test_an_abandoned_stream_frees_its_worker_when_its_time_is_up(start_tiny):
    server = start_tiny("--stream-resume-secs=0.2")
    events = first_events(server, CHAT, ENDLESS_CHAT)
    server.wait_for_metric("requests_total", 1, outcome="cancelled")
    server.wait_for_metric("kv_cache_used_blocks", 0)
    strict.refusal(server.http.post(CHAT, headers=after(events[0])), 404)


def test_shutdown_waits_for_no_client_that_is_away(start_tiny):
    server = start_tiny("--stream-resume-secs=3600", "--exit-timeout-secs=3600")
    first_events(server, CHAT, ENDLESS_CHAT)
    server.process.send_signal(signal.SIGTERM)
    assert server.process.wait(PATIENCE_S) == 0


class Client:
    """One side of a connection, on plain ASGI."""

    def __init__(self, **headers):
        self.received, self._gone, self._messages = asyncio.Queue(), asyncio.Event(), [{}]
        pairs = [(name.replace("_", "-").encode(), value) for name, value in headers.items()]
        self.exchange = Exchange({"path": "/", "headers": pairs}, self._receive, self._send)

    def follow(self, call):
        async def until_gone():
            with contextlib.suppress(HangUpError):
                await call

        self.task = asyncio.create_task(until_gone())
        return self

    async def next_id(self):
        return (await self.received.get()).split(b"\n")[0].removeprefix(b"id: ")

    async def leave(self):
        self._gone.set()
        await self.task

    async def _receive(self):
        if self._messages:
            return {"type": "http.request", **self._messages.pop()}
        await self._gone.wait()
        return {"type": "http.disconnect"}

    async def _send(self, message):
        if "body" in message:
            self.received.put_nowait(message["body"])


class Source:
    """A route that writes an event of 1,000 bytes whenever it is told to."""

    def __init__(self, streams):
        self._orders, self.has_ended = asyncio.Queue(), asyncio.Event()
        self.client = Client()
        self.client.follow(streams.begin(self.client.exchange, 100, self._answer))

    def write(self, count=1):
        for _ in range(count):
            self._orders.put_nowait(None)

    @property
    def unwritten(self):
        return self._orders.qsize()

    async def _answer(self, exchange):
        with contextlib.suppress(HangUpError):
            async with exchange.watching_for_hang_up():
                await exchange.start(200, EVENT_STREAM_HEADERS)
                while True:
                    await self._orders.get()
                    await exchange.write(b"data: %b\n\n" % (b"x" * 1000))
        self.has_ended.set()


def come_back(streams, id):
    client = Client(last_event_id=id)
    return client.follow(streams.resume(client.exchange))


def test_a_client_that_returns_replaces_a_connection_that_still_seems_open():
    async def scenario():
        streams = resumable.ResumableStreams(60)
        source = Source(streams)
        source.write()
        id = await source.client.next_id()
        second = come_back(streams, id)
        source.write()
        await source.client.task
        assert await second.next_id() == id.replace(b"-1", b"-2")

    asyncio.run(scenario())


def test_a_stream_keeps_only_so_much_on_either_side_of_its_client(monkeypatch):
    monkeypatch.setattr(recording, "_KEPT_BYTES", 5000)
    monkeypatch.setattr(recording, "_UNSENT_BYTES", 2500)

    async def scenario():
        streams = resumable.ResumableStreams(60)
        source, ids = Source(streams), []
        for _ in range(10):
            source.write()
            ids.append(await source.client.next_id())
        await source.client.leave()
        source.write(10)
        with pytest.raises(NotFoundError, match="from event 1"):
            await come_back(streams, ids[0]).task
        assert source.unwritten == 7
        assert await come_back(streams, ids[-1]).next_id() == ids[0].replace(b"-1", b"-11")

    asyncio.run(scenario())


@pytest.mark.parametrize("limit", [("_MAX_BYTES", 2500), ("_MAX_WAITING", 2)])
def test_the_stream_that_has_waited_longest_makes_room(monkeypatch, limit):
    monkeypatch.setattr(resumable, *limit)

    async def scenario():
        streams = resumable.ResumableStreams(3600)
        sources = [Source(streams) for _ in range(3)]
        for source in sources:
            source.write()
            await source.client.next_id()
            await source.client.leave()
        await sources[0].has_ended.wait()
        assert not any(each.has_ended.is_set() for each in sources[1:])

    asyncio.run(scenario())


def test_a_model_unloads_once_its_abandoned_stream_has_run_out_of_time(
    start_server, tiny_checkpoint, tmp_path
):
    version = tmp_path / "tiny" / "1"
    version.mkdir(parents=True)
    (version.parent / "config.pbtxt").write_text('backend: "embedded"')
    options = {"model": str(tiny_checkpoint), "kv_cache_memory_bytes": 64 << 20, "num_threads": 1}
    (version / "model.json").write_text(json.dumps(options))
    control = ("--model-control-mode=explicit", "--load-model=tiny", "--stream-resume-secs=0.2")
    server = start_server("--model-repository", tmp_path, *control)
    worker = server.worker
    first_events(server, CHAT, ENDLESS_CHAT)
    assert server.http.post("/v2/repository/models/tiny/unload").status_code == 200
    eventually(lambda: has_ended(worker))
