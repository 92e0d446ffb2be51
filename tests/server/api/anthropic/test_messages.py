"""/v1/messages, from the real `anthropic` client. The model's words are scripted."""

import base64

import anthropic
import pytest
from anthropic.types import ErrorResponse, Message, RawMessageStreamEvent

from tests.server.api import strict
from tests.server.api.samples import CLOCK, EVERYTHING, NOW, OSLO, WEATHER, Place, in_order, png
from tests.server.text.scripted import CONTEXT_TOKENS, say, scripted_server

TOOLS = [{"name": each["name"], "input_schema": each["parameters"]} for each in (WEATHER, CLOCK)]
THINKING = {"type": "enabled", "budget_tokens": 1024}
CACHED = {"cache_control": {"type": "ephemeral"}}


@pytest.fixture(scope="module")
def client(scripted):
    with strict.anthropic_client(scripted) as client:
        yield client


def request(content="Hi", **fields):
    messages = [{"role": "user", "content": content}]
    return {"model": "tiny", "max_tokens": 2000, "messages": messages} | fields


def post(server, content="Hi", **fields):
    return server.http.post("/v1/messages?beta=true", json=request(content, **fields))


def message_of(server, content="Hi", **fields):
    return strict.whole(Message, post(server, content, **fields))


def without_ids(message):
    fields = {"type", "thinking", "signature", "text", "name", "input"}
    return [each.model_dump(include=fields) for each in message.content]


def test_thinking_text_and_calls_are_blocks(scripted):
    message = message_of(scripted, EVERYTHING, tools=TOOLS, thinking=THINKING)
    thinking, text, *calls = message.content
    assert (thinking.thinking, text.text) == ("Hm, 🙂.", "Let me look.")
    assert [(c.name, c.input) for c in calls] == [("weather", {"city": "Oslo"}), ("clock", {})]
    assert message.stop_reason == "tool_use"


def test_the_stream_helper_assembles_the_same_message(scripted, client):
    options = {"tools": TOOLS, "thinking": THINKING}
    whole = message_of(scripted, EVERYTHING, **options)
    events = strict.streamed(
        RawMessageStreamEvent, post(scripted, EVERYTHING, stream=True, **options)
    )
    assert [each.type for each in events if each.type != "content_block_delta"] == [
        *("message_start", *["content_block_start", "content_block_stop"] * 4),
        *("message_delta", "message_stop"),
    ]
    with client.messages.stream(**request(EVERYTHING, **options)) as stream:
        streamed = stream.get_final_message()
    assert without_ids(streamed) == without_ids(whole)
    assert (streamed.stop_reason, streamed.usage) == (whole.stop_reason, whole.usage)


def test_each_way_of_stopping_has_its_reason(scripted):
    def ending(content, **fields):
        message = message_of(scripted, content, **fields)
        return message.content[0].text, message.stop_reason, message.stop_sequence

    script = say("One, two")
    assert ending(script) == ("One, two", "end_turn", None)
    assert ending(script, max_tokens=3) == ("One", "max_tokens", None)
    assert ending(script, stop_sequences=["x", ", t"]) == ("One", "stop_sequence", ", t")
    long = "x" * (CONTEXT_TOKENS - 100) + say("y" * 20)
    room = CONTEXT_TOKENS - message_of(scripted, long, max_tokens=1).usage.input_tokens
    assert ending("x" * (room - 2) + long) == ("yy", "model_context_window_exceeded", None)


@pytest.mark.parametrize(
    ("tool_choice", "possible", "impossible"),
    [
        ({"type": "any"}, f"{OSLO}\n{NOW}", "No."),
        ({"type": "any", "disable_parallel_tool_use": True}, OSLO, f"{OSLO}\n{NOW}"),
        ({"type": "tool", "name": "clock"}, NOW, OSLO),
    ],
)
def test_a_tool_choice_is_kept_to(scripted, tool_choice, possible, impossible):
    options = {"tools": TOOLS, "tool_choice": tool_choice}
    assert len(message_of(scripted, say(possible), **options).content) == possible.count("name")
    assert "grammar forbids" in post(scripted, say(impossible), **options).text


def test_a_call_that_is_cut_short_has_no_input(scripted):
    options = {"tools": TOOLS, "tool_choice": {"type": "any"}, "max_tokens": 40}
    message = message_of(scripted, say(OSLO), **options)
    assert (message.content[0].input, message.stop_reason) == ({}, "max_tokens")


def test_a_number_beyond_a_double_does_not_empty_a_call(scripted):
    tools = [{"name": "f", "input_schema": {"properties": {"x": {"type": "number"}}}}]
    call = '<tool_call>\n{"name": "f", "arguments": {"x": 1e999}}\n</tool_call>'
    response = post(scripted, say(call), tools=tools, tool_choice={"type": "any"})
    assert '"input":{"x": 1e999}' in response.text


def test_parse_gives_a_typed_answer(client):
    parsed = client.messages.parse(**request(say('{"city": "Oslo"}')), output_format=Place)
    assert parsed.parsed_output == Place(city="Oslo")
    with pytest.raises(anthropic.BadRequestError, match="grammar forbids"):
        client.messages.parse(**request(say("Oslo")), output_format=Place)


def test_what_a_coding_agent_sends_reaches_the_template_and_is_counted(scripted):
    source = {"type": "base64", "media_type": "image/png", "data": base64.b64encode(png()).decode()}
    result = [{"type": "text", "text": "No such city"}, {"type": "image", "source": source}]
    notes = {"type": "text", "media_type": "text/plain", "data": "Notes"}
    called = [
        {"type": "redacted_thinking", "data": "opaque"},
        {"type": "thinking", "thinking": "Ask.", "signature": "any"},
        {"type": "tool_use", "id": "a", "name": "weather", "input": {"city": "Olso"}},
    ]
    answered = [
        {"type": "tool_result", "tool_use_id": "a", "is_error": True, "content": result, **CACHED},
        {"type": "document", "source": notes},
    ]
    turns = zip(("user", "assistant", "user"), ("Weather?", called, answered), strict=True)
    fields = {
        "messages": [{"role": role, "content": content} for role, content in turns],
        "system": [
            {"type": "text", "text": "x-anthropic-billing-header: cc_version=1; cch=abc;"},
            {"type": "text", "text": "Be brief.", **CACHED},
        ],
        "tools": [each | CACHED for each in TOOLS],
        "tool_choice": {"type": "none"},
        "metadata": {"user_id": "ann"},
        "thinking": {"type": "adaptive"},
        "output_config": {"effort": "high"},
        "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
        "max_tokens": 64000,
    }
    message = message_of(scripted, **fields)
    prompt = message.content[0].text
    in_order(prompt, "system\nBe brief.", "Weather?", "Ask.", "Olso", "tool\nError:\nNo such city")
    in_order(prompt, "No such city", "(|image|)", "user\nNotes")
    counted = scripted.http.post("/v1/messages/count_tokens", json=request(**fields)).json()
    assert counted == {"input_tokens": message.usage.input_tokens}


def test_the_model_thinks_only_if_asked_and_goes_on_from_a_prefill(scripted, client):
    assert message_of(scripted).content[0].text.endswith("(think)(/think)")
    assert message_of(scripted, thinking=THINKING).content[0].text.endswith("assistant\n")
    begun = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Well"}]
    message = message_of(scripted, messages=begun)
    assert message.content[0].text.endswith("assistant\nWell")
    counted = client.messages.count_tokens(model="tiny", messages=begun)
    assert counted.input_tokens == message.usage.input_tokens


PDF = {"type": "document", "source": {"type": "base64", "data": ""}}


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"max_tokens": None}, "'max_tokens' is required"),
        ({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "web_search_20250305"),
        (
            {"content": [{"type": "web_search_tool_result", "content": {}}]},
            "web_search_tool_result",
        ),
        ({"content": [PDF]}, "messages[0].content[0].source.type"),
        ({"content": [{"type": "tool_result"}]}, "messages[0].content[0].tool_use_id"),
        ({"tool_choice": {"type": "tool", "name": "absent"}}, "absent"),
        ({"mcp_servers": [{"type": "url"}]}, "mcp_servers"),
        ({"context_management": {"edits": [{"type": "compact"}]}}, "context_management"),
        ({"stop_sequences": [1]}, "stop_sequences"),
    ],
)
def test_what_cannot_be_done_is_named_in_anthropics_shape(scripted, fields, named):
    response = post(scripted, **fields)
    error = strict.checked(ErrorResponse, response.text).error
    assert (response.status_code, error.type) == (400, "invalid_request_error")
    assert named in error.message


def test_the_key_comes_in_either_header(tmp_path):
    with scripted_server(tmp_path, "--api-key=secret") as server:
        with strict.anthropic_client(server, "secret") as client:
            assert client.messages.create(**request(say("Yes."))).content[0].text == "Yes."
            with pytest.raises(anthropic.NotFoundError, match="not_found_error"):
                client.messages.create(**request(model="absent"))
            with pytest.raises(anthropic.AuthenticationError, match="authentication_error"):
                client.with_options(api_key="wrong").messages.create(**request())
        bearer = {"authorization": "Bearer secret"}
        assert server.http.post("/v1/messages", json=request(), headers=bearer).status_code == 200
