"""Tools, reasoning and formats in chat completions. The model's words are scripted."""

import json

import openai
import pytest
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from tests.server.api import strict
from tests.server.api.samples import CLOCK, EVERYTHING, NOW, OSLO, WEATHER, Place, in_order
from tests.server.text.scripted import say

TOOLS = [{"type": "function", "function": each} for each in (WEATHER, CLOCK)]
ONLY_CLOCK = {"type": "function", "function": {"name": "clock"}}


def user(content):
    return [{"role": "user", "content": content}]


def post(server, content="Hi", **fields):
    body = {"model": "tiny", "messages": user(content)} | fields
    return server.http.post("/v1/chat/completions", json=body)


def choice(server, content="Hi", **fields):
    (only,) = strict.whole(ChatCompletion, post(server, content, **fields)).choices
    return only


def deltas(server, content, **fields):
    chunks = strict.streamed(ChatCompletionChunk, post(server, content, stream=True, **fields))
    return [each.choices[0].delta for each in chunks], chunks[-1].choices[0].finish_reason


def calls_of(message):
    return [
        (each.function.name, json.loads(each.function.arguments)) for each in message.tool_calls
    ]


def test_reasoning_text_and_parallel_calls_come_apart(scripted):
    answer = strict.whole(ChatCompletion, post(scripted, EVERYTHING, tools=TOOLS))
    message = answer.choices[0].message
    assert (message.reasoning, message.content) == ("Hm, 🙂.", "Let me look.")
    assert calls_of(message) == [("weather", {"city": "Oslo"}), ("clock", {})]
    assert len({each.id for each in message.tool_calls}) == 2
    assert answer.choices[0].finish_reason == "tool_calls"
    assert 0 < answer.usage.completion_tokens_details.reasoning_tokens < 20


def test_the_stream_helper_assembles_the_same_answer(scripted):
    whole = choice(scripted, EVERYTHING, tools=TOOLS).message
    pieces, reason = deltas(scripted, EVERYTHING, tools=TOOLS)
    assert (pieces[0].role, reason) == ("assistant", "tool_calls")
    options = {"model": "tiny", "messages": user(EVERYTHING), "tools": TOOLS}
    with scripted.openai.chat.completions.stream(**options) as stream:
        done = [e.name for e in stream if e.type == "tool_calls.function.arguments.done"]
        message = stream.get_final_completion().choices[0].message
    assert done == ["weather", "clock"]
    assert (message.reasoning, message.content) == (whole.reasoning, whole.content)
    assert calls_of(message) == calls_of(whole)


def test_each_of_several_choices_has_its_own_calls(scripted):
    options = {"model": "tiny", "messages": user(EVERYTHING), "tools": TOOLS, "n": 3}
    with scripted.openai.chat.completions.stream(**options) as stream:
        choices = stream.get_final_completion().choices
    assert [len(each.message.tool_calls) for each in choices] == [2, 2, 2]


def allowed(mode, *tools):
    return {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": list(tools)}}


@pytest.mark.parametrize(
    ("options", "possible", "impossible"),
    [
        ({"tool_choice": "required"}, f"{OSLO}\n{NOW}", "No."),
        ({"tool_choice": "required", "parallel_tool_calls": False}, OSLO, f"{OSLO}\n{NOW}"),
        ({"tool_choice": ONLY_CLOCK}, NOW, OSLO),
        ({"tool_choice": ONLY_CLOCK}, NOW, f"{NOW}\n{NOW}"),
        ({"tool_choice": allowed("required", ONLY_CLOCK)}, f"{NOW}\n{NOW}", OSLO),
    ],
)
def test_a_tool_choice_becomes_a_grammar(scripted, options, possible, impossible):
    message = choice(scripted, say(possible), tools=TOOLS, **options).message
    assert (message.content, len(message.tool_calls)) == (None, possible.count("<tool_call>"))
    assert "grammar forbids" in post(scripted, say(impossible), tools=TOOLS, **options).text


def test_a_choice_of_none_or_of_allowed_tools_leaves_room_for_text(scripted):
    for tool_choice in ("none", allowed("auto", ONLY_CLOCK)):
        answer = choice(scripted, say("No."), tools=TOOLS, tool_choice=tool_choice)
        assert (answer.message.content, answer.message.tool_calls) == ("No.", None)


def test_the_older_functions_are_answered_in_their_own_form(scripted):
    for function_call in ("auto", {"name": "weather"}):
        options = {"functions": [WEATHER], "function_call": function_call}
        answer = choice(scripted, say(OSLO), **options)
        called = answer.message.function_call
        assert (called.name, json.loads(called.arguments)) == ("weather", {"city": "Oslo"})
        assert (answer.finish_reason, answer.message.tool_calls) == ("function_call", None)
        pieces, reason = deltas(scripted, say(OSLO), **options)
        assert "".join(p.function_call.arguments for p in pieces[1:-1]) == called.arguments
        assert reason == "function_call"


def test_the_template_is_given_the_whole_history(scripted):
    function = {"name": "weather", "arguments": '{"city": "Oslo"}'}
    messages = [
        *user("Weather?"),
        {
            "role": "assistant",
            "reasoning": "Ask.",
            "tool_calls": [{"id": "a", "function": function}],
        },
        {"role": "tool", "tool_call_id": "a", "content": [{"type": "text", "text": "Rain"}]},
        {"role": "assistant", "reasoning_content": "Again.", "function_call": function},
        {"role": "function", "name": "weather", "content": "Snow"},
    ]
    prompt = choice(scripted, messages=messages, tools=TOOLS, tool_choice="none").message.content
    in_order(prompt, "Weather?", "Ask.", "Oslo", "tool\nRain", "Again.", "Oslo", "tool\nSnow")


def test_options_reach_the_template(scripted):
    def prompt(**fields):
        return choice(scripted, **fields).message.content

    assert prompt().endswith("assistant\n")
    assert prompt(reasoning_effort="high") == prompt()
    assert prompt(reasoning_effort="none").endswith("(think)(/think)")
    assert prompt(chat_template_kwargs={"enable_thinking": False}).endswith("(think)(/think)")
    assert "assistant" not in prompt(add_generation_prompt=False)
    begun = [*user("Hi"), {"role": "assistant", "content": "Well"}]
    assert prompt(messages=begun, continue_final_message=True).endswith("Well")


def test_reasoning_can_be_left_out(scripted):
    script = say("<think>Hm.</think>Yes.")
    assert not choice(scripted, script, include_reasoning=False).message.model_extra
    pieces, _ = deltas(scripted, script, include_reasoning=False)
    assert not any(each.model_extra for each in pieces)
    assert "".join(each.content or "" for each in pieces) == "Yes."


def test_parse_gives_typed_answers_and_typed_calls(scripted):
    parse = scripted.openai.chat.completions.parse
    answer = parse(model="tiny", messages=user(say('{"city": "Oslo"}')), response_format=Place)
    assert answer.choices[0].message.parsed == Place(city="Oslo")
    with pytest.raises(openai.BadRequestError, match="grammar forbids"):
        parse(model="tiny", messages=user(say('{"town": "Oslo"}')), response_format=Place)
    tools = [openai.pydantic_function_tool(Place, name="weather")]
    (call,) = (
        parse(model="tiny", messages=user(say(OSLO)), tools=tools).choices[0].message.tool_calls
    )
    assert call.function.parsed_arguments == Place(city="Oslo")


@pytest.mark.parametrize("streams", [False, True])
def test_a_langchain_tool_loop_runs_to_its_end(scripted, streams):
    @tool
    def weather(city: str):
        """Today's weather."""
        return say(f"Rain in {city}.")

    model = ChatOpenAI(
        model="tiny", base_url=f"{scripted.url}/v1", api_key="none", streaming=streams
    ).bind_tools([weather])
    history = [HumanMessage(say(OSLO))]
    while (answer := model.invoke(history)).tool_calls and len(history) < 5:
        history += [answer, *map(weather.invoke, answer.tool_calls)]
    assert (answer.content, len(history)) == ("Rain in Oslo.", 3)


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"tools": [{"type": "custom", "custom": {"name": "sql"}}]}, "tools[0].type"),
        ({"tools": [{"type": "function"}]}, "tools[0].function"),
        ({"tools": TOOLS * 2}, "tools"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"tools": TOOLS[:1], "tool_choice": ONLY_CLOCK}, "tool_choice"),
        ({"tools": TOOLS, "tool_choice": allowed("required")}, "tool_choice"),
        ({"tools": TOOLS, "functions": [CLOCK]}, "functions"),
        ({"function_call": {"name": "clock"}}, "functions"),
        ({"top_logprobs": 2}, "top_logprobs"),
        ({"prompt_logprobs": 1, "stream": True}, "prompt_logprobs"),
        ({"echo": True}, "echo"),
        ({"continue_final_message": True, "add_generation_prompt": True}, "continue_final_message"),
    ],
)
def test_options_that_cannot_be_met_are_named(scripted, fields, field):
    assert strict.refusal(post(scripted, **fields)) == field


def test_tokenize_gives_the_prompt_that_a_completion_has(scripted):
    chat = {"messages": user(say("Yes.")), "tools": TOOLS, "reasoning_effort": "none"}
    counted = scripted.http.post("/tokenize", json=chat).json()
    used = strict.whole(ChatCompletion, post(scripted, **chat)).usage.prompt_tokens
    assert counted["count"] == len(counted["tokens"]) == used
    text = scripted.http.post("/detokenize", json={"tokens": counted["tokens"]}).json()["prompt"]
    in_order(text, "<|im_start|>system", "weather", "<think></think>")


def test_tokenize_spells_a_text_and_names_what_is_wrong(scripted):
    def tokenize(**fields):
        return scripted.http.post("/tokenize", json=fields)

    answer = tokenize(model="tiny", prompt="aé", return_token_strs=True).json()
    assert answer["token_strs"] == ["a", r"bytes:\xc3", r"bytes:\xa9"]
    assert answer["max_model_len"] == 32768
    assert strict.refusal(tokenize()) == "prompt"
    assert strict.refusal(tokenize(prompt="a", messages=user("a"))) == "prompt"
    assert strict.refusal(tokenize(prompt="a", model="other"), 404) == "model"
    assert strict.refusal(scripted.http.post("/detokenize", json={"tokens": [10**6]})) == "tokens"
