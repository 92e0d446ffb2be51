"""A stream whose tokens are held back still shows that it lives."""

from types import SimpleNamespace

import pytest
from openai.types.chat import ChatCompletionChunk
from openai.types.responses import ResponseInProgressEvent

from headrace.api import pulse
from headrace.api.anthropic.reply import MessageReply
from headrace.api.openai.chat_reply import ChatReply
from headrace.api.openai.chat_request import ChatCompletionBody
from headrace.api.openai.responses.reply import ResponseReply
from headrace.api.openai.responses.request import ResponseBody
from headrace.core.generation import Delta, Usage
from tests.server.api import strict

FORMATS = {
    "chat": (
        lambda: ChatReply(ChatCompletionBody(model="m", messages=[], stream=True), "id"),
        lambda data: strict.checked(ChatCompletionChunk, data).choices[0].delta.content == "",
    ),
    "responses": (
        lambda: ResponseReply(ResponseBody(model="m", stream=True), None),
        lambda data: strict.checked(ResponseInProgressEvent, data).response.output_text == "Look",
    ),
    "messages": (lambda: MessageReply("m", 9, True, "id"), lambda data: data == '{"type":"ping"}'),
}


@pytest.mark.parametrize("name", FORMATS)
def test_a_silent_stream_sends_an_empty_event_now_and_then(monkeypatch, name):
    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(pulse, "time", clock)
    reply, is_sign_of_life = FORMATS[name]
    take = reply().choice(0, SimpleNamespace(usage=Usage(1, 0, 1)))
    assert take(Delta("Look"))
    assert not take(Delta())
    clock.monotonic = lambda: 16
    (event,) = strict.events_in(take(Delta()).decode())
    assert is_sign_of_life(event["data"])
    assert not take(Delta())


def test_reasoning_that_is_left_out_counts_as_silence(monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(pulse, "time", clock)
    body = ChatCompletionBody(model="m", messages=[], stream=True, include_reasoning=False)
    take = ChatReply(body, "id").choice(0, None)
    take(Delta())
    clock.monotonic = lambda: 16
    (event,) = strict.events_in(take(Delta(reasoning="Hm")).decode())
    assert FORMATS["chat"][1](event["data"])
