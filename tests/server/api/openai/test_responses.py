"""/v1/responses, from the real `openai` client. The model's words are scripted."""

import asyncio
import itertools
import json

import openai
import pytest
from openai.types.responses import Response, ResponseItemList, ResponseStreamEvent

from headrace.api.openai.responses import store
from headrace.core.errors import NotFoundError
from headrace.core.generation import Message
from tests.server.api import strict
from tests.server.api.samples import (
    CLOCK,
    EVERYTHING,
    NOW,
    OSLO,
    WEATHER,
    Place,
    data_url,
    in_order,
    png,
)
from tests.server.text.scripted import hermes_call, say, scripted_server

TOOLS = [{"type": "function", **each} for each in (WEATHER, CLOCK)]
ONLY_CLOCK = {"type": "function", "name": "clock"}
SDK_KEY = {"authorization": "Bearer none"}


def post(server, input="Hi", headers=None, **fields):
    body = {"model": "tiny", "input": input} | fields
    return server.http.post("/v1/responses", json=body, headers=headers or SDK_KEY)


def respond(server, input="Hi", **fields):
    return strict.whole(Response, post(server, input, **fields))


def events_of(server, input, **fields):
    return strict.streamed(ResponseStreamEvent, post(server, input, stream=True, **fields))


def prompt_of(server, input, **fields):
    """Without a script, the scripted engine repeats its prompt."""
    return respond(server, input, **fields).output_text


def without_ids(response):
    return [each.model_dump(exclude={"id", "call_id"}) for each in response.output]


def test_reasoning_text_and_calls_are_items(scripted):
    response = respond(scripted, EVERYTHING, tools=TOOLS, metadata={"run": "7"})
    reasoning, message, *calls = response.output
    assert (reasoning.content[0].text, message.content[0].text) == ("Hm, 🙂.", "Let me look.")
    assert [(each.name, json.loads(each.arguments)) for each in calls] == [
        ("weather", {"city": "Oslo"}),
        ("clock", {}),
    ]
    assert (response.status, response.metadata) == ("completed", {"run": "7"})
    assert response.usage.output_tokens_details.reasoning_tokens > 0


def test_events_come_in_order_and_add_up_to_the_whole(scripted):
    events = events_of(scripted, EVERYTHING, tools=TOOLS)
    assert [each.sequence_number for each in events] == list(range(len(events)))

    def item(name, *parts):
        opened, closed = [f"content_part.{how}" for how in parts[:1]], ["content_part.done"]
        inner = [*opened, f"{name}.delta", f"{name}.done", *closed[: len(parts)]]
        return ["output_item.added", *inner, "output_item.done"]

    kinds = [kind for kind, _ in itertools.groupby(e.type.partition(".")[2] for e in events)]
    assert kinds == [
        *("created", "in_progress", *item("reasoning_text", "added")),
        *(*item("output_text", "added"), *item("function_call_arguments") * 2, "completed"),
    ]
    final = events[-1].response
    assert without_ids(final) == without_ids(respond(scripted, EVERYTHING, tools=TOOLS))
    assert [e.item for e in events if e.type == "response.output_item.done"] == final.output
    for each in final.output:
        pieces = [e.delta for e in events if e.type.endswith(".delta") and e.item_id == each.id]
        assert "".join(pieces) == (getattr(each, "arguments", None) or each.content[0].text)


def test_the_stream_helper_and_parse_give_typed_answers(scripted):
    client, script = scripted.openai.responses, say('{"city": "Oslo"}')
    assert client.parse(model="tiny", input=script, text_format=Place).output_parsed.city == "Oslo"
    with client.stream(model="tiny", input=script, text_format=Place) as stream:
        assert stream.get_final_response().output_parsed == Place(city="Oslo")
    with pytest.raises(openai.BadRequestError, match="grammar forbids"):
        client.parse(model="tiny", input=say("Oslo"), text_format=Place)
    tools = [openai.pydantic_function_tool(Place, name="weather")]
    with client.stream(model="tiny", input=say(OSLO), tools=tools) as stream:
        assert stream.get_final_response().output[0].parsed_arguments == Place(city="Oslo")


def test_an_answer_that_is_cut_short_is_incomplete(scripted):
    last = events_of(scripted, say("Long answer"), max_output_tokens=4)[-1]
    assert (last.type, last.response.output_text) == ("response.incomplete", "Long")
    assert last.response.incomplete_details.reason == "max_output_tokens"
    assert last.response.output[0].status == "incomplete"


@pytest.mark.parametrize(
    "tool_choice",
    [ONLY_CLOCK, {"type": "allowed_tools", "mode": "required", "tools": [ONLY_CLOCK]}],
)
def test_a_tool_choice_is_kept_to(scripted, tool_choice):
    options = {"tools": TOOLS, "tool_choice": tool_choice}
    assert [each.name for each in respond(scripted, say(NOW), **options).output] == ["clock"]
    assert "grammar forbids" in post(scripted, say(OSLO), **options).text


def test_a_stored_turn_is_the_same_prompt_as_one_sent_back_or_referred_to(scripted):
    first = respond(scripted, EVERYTHING, tools=TOOLS, instructions="Not carried over.")
    results = [
        {"type": "function_call_output", "call_id": each.call_id, "output": say("Rain.")}
        for each in first.output[2:]
    ]
    asked = {"role": "user", "content": EVERYTHING}
    references = [{"type": "item_reference", "id": each.id} for each in first.output]
    count = scripted.openai.responses.input_tokens.count
    second = respond(scripted, results, previous_response_id=first.id)
    assert second.output_text == "Rain."
    for input in ([asked, *first.output, *results], [asked, *references, *results]):
        assert count(model="tiny", input=input).input_tokens == second.usage.input_tokens
    assert "names it twice" in post(scripted, references * 2).text


def test_a_chain_outlasts_its_first_link(scripted):
    first = respond(scripted, "One", max_output_tokens=3)
    second = respond(scripted, "Two", max_output_tokens=3, previous_response_id=first.id)
    assert scripted.openai.responses.retrieve(first.id).to_dict() == first.to_dict()
    scripted.openai.responses.delete(first.id)
    with pytest.raises(openai.NotFoundError):
        scripted.openai.responses.retrieve(first.id)
    prompt = prompt_of(scripted, "Three", previous_response_id=second.id)
    in_order(prompt, "One", "assistant\n" + first.output_text, "Two", "Three")


def test_the_input_of_a_whole_chain_is_listed_in_pages_and_can_be_sent_again(scripted):
    first = respond(scripted, EVERYTHING, tools=TOOLS)
    results = [
        {"type": "function_call_output", "call_id": each.call_id, "output": say("Done.")}
        for each in first.output[2:]
    ]
    last = respond(scripted, results, previous_response_id=first.id)
    path = f"/v1/responses/{last.id}/input_items"
    items = strict.whole(ResponseItemList, scripted.http.get(path, headers=SDK_KEY)).data[::-1]
    kinds = ["message", "reasoning", "message", *["function_call"] * 2]
    assert [each.type for each in items] == [*kinds, *["function_call_output"] * 2]
    pages = scripted.openai.responses.input_items.list(last.id, order="asc", limit=2)
    assert (len(pages.data), [each.id for each in pages]) == (2, [each.id for each in items])
    again = respond(scripted, [each.model_dump(exclude_none=True) for each in items])
    assert again.usage.input_tokens == last.usage.input_tokens
    for query, status in (("limit=0", 400), ("order=up", 400), ("after=msg_1", 404)):
        answer = scripted.http.get(f"{path}?{query}", headers=SDK_KEY)
        assert strict.refusal(answer, status) == query.partition("=")[0]


def test_a_listed_image_has_its_data_only_if_that_is_asked_for(scripted):
    image = {"type": "input_image", "image_url": data_url(png())}
    id = respond(scripted, [{"role": "user", "content": [image]}]).id
    for include, url in (([], None), (["message.input_image.image_url"], image["image_url"])):
        (item,) = scripted.openai.responses.input_items.list(id, include=include)
        assert item.content[0].image_url == url


def test_a_response_is_hidden_from_other_keys_and_tenants_or_not_stored_at_all(scripted):
    own = {"authorization": "Bearer a", "x-headrace-tenant": "t"}
    id = respond(scripted, headers=own).id
    for other in (own | {"authorization": "Bearer b"}, own | {"x-headrace-tenant": "u"}):
        response = post(scripted, previous_response_id=id, headers=other)
        assert strict.refusal(response, 404) == "previous_response_id"
        for method, path in (("GET", id), ("DELETE", id), ("GET", f"{id}/input_items")):
            answer = scripted.http.request(method, f"/v1/responses/{path}", headers=other)
            strict.refusal(answer, 404)
    assert scripted.http.get(f"/v1/responses/{id}", headers=own).status_code == 200
    with pytest.raises(openai.NotFoundError):
        scripted.openai.responses.retrieve(respond(scripted, store=False).id)


def test_the_operator_can_turn_storing_off(tmp_path):
    with scripted_server(tmp_path, "--response-store-secs=0") as server:
        response = respond(server)
        assert response.store is False
        strict.refusal(post(server, previous_response_id=response.id), 404)


def test_the_store_is_bounded_in_number_in_bytes_and_in_age(monkeypatch):
    monkeypatch.setattr(store, "_MAX_RESPONSES", 3)
    monkeypatch.setattr(store, "_MAX_BYTES", 10_000)

    def kept(responses, **sizes):
        for id, size in sizes.items():
            responses.put(id, store.Stored(b"", b"{}", (Message("user", "x" * size),)))
        return "".join(id for id in "abcd" if has(responses, id))

    def has(responses, id):
        try:
            return responses.get(id, b"")
        except NotFoundError:
            return None

    async def scenario():
        assert kept(store.ResponseStore(60), a=1, b=1, c=1, d=1) == "bcd"
        assert kept(store.ResponseStore(60), a=4000, b=4000, c=4000, d=20_000) == "bc"
        brief = store.ResponseStore(0.001)
        assert kept(brief, a=1) == "a"
        while kept(brief):
            await asyncio.sleep(0)

    asyncio.run(scenario())


def test_what_a_coding_agent_sends_is_taken(scripted):
    def message(role, kind, text):
        return {"type": "message", "role": role, "content": [{"type": kind, "text": text}]}

    tools = [*TOOLS, {"type": "namespace", "name": "files", "description": "", "tools": TOOLS[1:]}]
    image = {"type": "input_image", "image_url": data_url(png()), "detail": "auto"}
    input = [
        message("developer", "input_text", "Sandbox."),
        message("user", "input_text", "Fix it."),
        {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": None},
        message("assistant", "output_text", "Looking.") | {"phase": "commentary"},
        {"type": "function_call", "call_id": "c", "namespace": "files", "name": "clock"},
        {"type": "function_call_output", "call_id": "c", "output": [image]},
    ]
    extras = {
        "instructions": "Be brief.",
        "tools": tools,
        "reasoning": {"effort": "medium", "summary": "auto"},
        "include": ["reasoning.encrypted_content"],
        "store": False,
        "prompt_cache_key": "thread",
        "client_metadata": {"a": "b"},
        "truncation": "auto",
    }
    prompt = prompt_of(scripted, input, tool_choice="none", **extras)
    in_order(prompt, "Be brief.\n\nSandbox.", "Fix it.", "Looking.(tool_call)", "files__clock")
    assert "(|image|)" in prompt
    (call,) = respond(scripted, say(hermes_call("files__clock")), **extras).output
    assert (call.namespace, call.name) == ("files", "clock")


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"tools": [{"type": "web_search"}]}, "tools[0].type"),
        ({"tools": [{"type": "custom", "name": "patch"}]}, "tools[0].type"),
        ({"tool_choice": {"type": "file_search"}}, "tool_choice.type"),
        ({"input": [{"type": "web_search_call", "id": "w"}]}, "input[0].type"),
        (
            {"input": [{"role": "user", "content": [{"type": "input_file"}]}]},
            "input[0].content[0].type",
        ),
        ({"input": [{"role": "user"}]}, "input[0].content"),
        ({"input": []}, "input"),
        ({"background": True}, "background"),
        ({"conversation": "c"}, "conversation"),
        ({"text": {"verbosity": "low"}}, "text.verbosity"),
        ({"text": {"format": {"type": "json_schema", "name": "n"}}}, "text.format.schema"),
        ({"max_output_tokens": 0}, "max_output_tokens"),
        ({"n": 2}, "n"),
    ],
)
def test_what_cannot_be_done_is_named(scripted, fields, field):
    assert strict.refusal(post(scripted, **fields)) == field
