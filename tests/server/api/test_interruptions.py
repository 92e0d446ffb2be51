"""What a stream of each format does when its worker is killed, or its server stops."""

import json
import signal

import anthropic
import psutil
import pytest
from openai.types.responses import ResponseStreamEvent

from tests.server.api import strict
from tests.server.running_server import (
    ADMIN_FLAG,
    ENDLESS,
    HELLO,
    TINY_FLAGS,
    RunningServer,
)
from tests.server.text.scripted import TEMPLATE

DIGITS = {"type": "array", "items": {"enum": list(range(10))}, "minItems": 300, "maxItems": 300}
SCHEMA = {
    "type": "object",
    "properties": {"digits": DIGITS},
    "required": ["digits"],
    "additionalProperties": False,
}
DIAL = {"type": "function", "function": {"name": "dial", "parameters": SCHEMA}}


@pytest.fixture(scope="module")
def pair(tiny_checkpoint, tmp_path_factory):
    template = tmp_path_factory.mktemp("tools") / "template.jinja"
    template.write_text(TEMPLATE)
    flags = ("--replicas=2", ADMIN_FLAG, f"--chat-template={template}")
    with RunningServer(tiny_checkpoint, *TINY_FLAGS, *flags) as server:
        yield server.wait_until_ready()


def test_calls_logprobs_and_choices_survive_a_kill_unchanged(pair):
    def choices(harm):
        processes = {name: psutil.Process(each["pid"]) for name, each in pair.workers().items()}
        stream = pair.openai.chat.completions.create(
            model="tiny",
            messages=HELLO,
            stream=True,
            n=2,
            seed=5,
            max_tokens=4000,
            logprobs=True,
            top_logprobs=2,
            tools=[DIAL],
            tool_choice={"type": "function", "function": {"name": "dial"}},
            reasoning_effort="none",
        )
        arguments, tokens = ["", ""], [[], []]
        for chunk in stream:
            (choice,) = chunk.choices
            for call in choice.delta.tool_calls or ():
                arguments[choice.index] += call.function.arguments
            tokens[choice.index] += choice.logprobs.content if choice.logprobs else ()
            if harm and all(arguments):
                harm = harm(processes[stream.response.headers["x-headrace-worker"]])
        return arguments, tokens

    arguments, tokens = undisturbed = choices(None)
    assert [len(json.loads(each)["digits"]) for each in arguments] == [300, 300]
    assert arguments[0] != arguments[1]
    assert min(map(len, tokens)) > 300
    assert choices(psutil.Process.kill) == undisturbed
    assert pair.metric("streams_moved_total") == 2


def test_a_stream_that_is_cut_off_ends_in_its_formats_own_error(start_tiny):
    server = start_tiny()
    body = {"model": "tiny", "input": "Hi", "stream": True, "ignore_eos": True}
    with (
        strict.anthropic_client(server) as client,
        server.http.stream("POST", "/v1/responses", json=body) as response,
    ):
        options = {"model": "tiny", "messages": HELLO, "max_tokens": 60000, "extra_body": ENDLESS}
        messages = client.messages.create(stream=True, **options)
        server.process.send_signal(signal.SIGINT)
        response.read()
        with pytest.raises(anthropic.APIStatusError, match="overloaded_error"):
            list(messages)
    *_, before, last = strict.streamed(ResponseStreamEvent, response)
    assert (last.type, last.response.error.code) == ("response.failed", "server_error")
    assert last.sequence_number == before.sequence_number + 1
