import json
import re
from dataclasses import replace

import pytest
import transformers

from headrace.core.errors import InvalidRequestError
from headrace.core.generation import Chat, Image, Message, ToolCall, ToolUse
from headrace.text.template_messages import tool_as_mapping
from tests.server.text import scripted
from tests.server.text.families import ASKING, FAMILIES, PLAIN, TOOLS, WEATHER, asking
from tests.server.text.speaker import Speaker

PICTURE = Image("image/png", b"")
CALLING = Message(
    "assistant",
    "",
    tool_calls=tuple(
        ToolCall(f"call_to_{city}", "weather", f'{{"city": "{city}"}}') for city in ("Oslo", "Lima")
    ),
)
RESULTS = (
    Message("tool", "Snow.", tool_call_id="call_to_Oslo"),
    Message("tool", "Mist.", tool_call_id="call_to_Lima"),
)
LOOP = Chat((ASKING, CALLING, *RESULTS), ToolUse(TOOLS))
ONLY_PARTS = (
    "{% for m in messages %}{% for p in m.content | selectattr('type', 'eq', 'image') %}[image]"
    "{% endfor %}{% for p in m.content | selectattr('type', 'eq', 'text') %}{{ p.text }}"
    "{% endfor %}|{% endfor %}"
)


@pytest.fixture
def with_template(tmp_path):
    return lambda template: Speaker(replace(PLAIN, template=template), tmp_path)


@pytest.mark.parametrize(
    "options",
    [
        {"add_generation_prompt": True},
        {"add_generation_prompt": True, "enable_thinking": False},
        {"add_generation_prompt": False},
        {"continue_final_message": True},
    ],
    ids=str,
)
def test_a_chat_with_everything_is_rendered_as_transformers_does(tmp_path, options):
    calls = [
        {
            "type": "function",
            "function": {"name": each.name, "arguments": json.loads(each.arguments)},
        }
        for each in CALLING.tool_calls
    ]
    theirs = [
        {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "Where?"}]},
        {"role": "assistant", "content": "Wait.", "reasoning": "Hm.", "tool_calls": calls},
        *({"role": "tool", "content": each.content} for each in RESULTS),
        {"role": "assistant", "content": "It is "},
    ]
    ours = (
        Message("user", (PICTURE, "Where?")),
        replace(CALLING, content="Wait.", reasoning="Hm."),
        *RESULTS,
        Message("assistant", "It is "),
    )
    speaker = Speaker(FAMILIES["hermes"], tmp_path)
    reference = transformers.PreTrainedTokenizerFast.from_pretrained(tmp_path).apply_chat_template(
        theirs, tools=list(map(tool_as_mapping, TOOLS)), return_dict=False, **options
    )
    variables = {name: value for name, value in options.items() if name == "enable_thinking"}
    switches = {name: value for name, value in options.items() if name not in variables}
    assert speaker.codec.tokenize(Chat(ours, ToolUse(TOOLS), variables, **switches)) == reference


@pytest.mark.parametrize("name", [*FAMILIES, "plain"])
@pytest.mark.parametrize("beside", [{}, {"content": "Wait.", "reasoning": "Hm."}], ids=str)
def test_no_template_loses_a_tool_a_call_or_a_result(speakers, name, beside):
    chat = replace(LOOP, messages=(ASKING, replace(CALLING, **beside), *RESULTS))
    prompt = speakers[name].prompt(chat)
    for words in ("Tells the weather.", "Tells the time.", "Snow.", "Mist."):
        assert prompt.count(words) == 1
    for city in ("Oslo", "Lima"):
        assert f'{{"city": "{city}"}}' in prompt or f"<parameter=city>{city}<" in prompt


def test_parallel_calls_are_told_in_turn_where_a_template_takes_one(speakers):
    prompt = speakers["llama3_json"].prompt(LOOP)
    assert re.findall("Oslo|Lima|Snow|Mist", prompt) == ["Oslo", "Snow", "Lima", "Mist"]


def test_a_call_and_its_result_get_the_same_short_id(with_template):
    template = FAMILIES["mistral, listed"].template.replace("m.role", "m.tool_call_id")
    first, second, *of_results = re.findall(
        r"\b[0-9a-f]{9}\b", with_template(template).prompt(LOOP)
    )
    assert first != second
    assert of_results == [first, second]


def test_without_a_system_role_the_tools_are_described_to_the_user(with_template):
    speaker = with_template(
        "{% for m in messages %}{{ raise_exception('no') if m.role != loop.cycle('user', "
        "'assistant') }}{{ m.content }}|{% endfor %}"
    )
    prompt = speaker.prompt(replace(LOOP, messages=(*LOOP.messages, ASKING)))
    assert re.fullmatch(
        r"You have these.*Well\?\|.*Lima.*\|.*Mist\.\n\nWell\?\|", prompt, re.DOTALL
    )


def test_the_template_for_tools_is_used_only_with_tools(with_template):
    named = {"default": "plain {{ messages[0].content }}", "tool_use": scripted.TEMPLATE}
    speaker = with_template([{"name": name, "template": text} for name, text in named.items()])
    assert speaker.prompt(Chat((ASKING,))) == "plain Well?"
    assert "Call one of these" in speaker.prompt(LOOP)
    assert speaker.say(asking(), scripted.hermes_call("clock")).calls == [("clock", {})]


def test_a_processors_template_is_preferred_and_may_want_parts_even_for_text(tmp_path):
    (tmp_path / "chat_template.json").write_text(json.dumps({"chat_template": ONLY_PARTS}))
    chat = Chat((Message("system", "Look."), Message("user", ("This?", PICTURE)), ASKING))
    assert Speaker(PLAIN, tmp_path).prompt(chat) == "Look.|[image]This?|Well?|"


def test_reasoning_is_a_part_where_a_template_reads_it_so(with_template):
    speaker = with_template(
        "{% for m in messages %}{% if m.content is string %}{{ m.content }}{% else %}"
        "{% for p in m.content %}({{ p[p.type] }}){% endfor %}{% endif %}{% endfor %}"
    )
    chat = Chat((ASKING, Message("assistant", "Yes.", reasoning="Hm.")))
    assert speaker.prompt(chat) == "Well?(Hm.)(Yes.)"


@pytest.mark.parametrize(
    "template",
    [
        PLAIN.template,
        "{% for m in messages %}{{ m.content }}{% endfor %}",
        ONLY_PARTS.replace("[image]", ""),
    ],
    ids=["fails", "prints the list", "skips it"],
)
def test_an_image_that_a_template_would_not_show_is_refused(with_template, template):
    with pytest.raises(InvalidRequestError, match="takes no images"):
        with_template(template).prompt(Chat((Message("user", ("This?", PICTURE)),)))


@pytest.mark.parametrize(
    ("chat", "cause"),
    [
        (Chat((Message("system", "Hm."),), ToolUse((WEATHER,))), "leaves out the tool 'weather'"),
        (Chat((ASKING,), template_variables={"tools": []}), "'tools' is a field of its own"),
        (Chat((Message("system", "Hm."),), continue_final_message=True), "cannot be continued"),
    ],
)
def test_what_would_be_lost_is_refused(with_template, chat, cause):
    speaker = with_template(
        "{% for m in messages if m.role == 'user' %}{{ tools | tojson }}{{ m.content }}{% endfor %}"
    )
    with pytest.raises(InvalidRequestError, match=cause):
        speaker.prompt(chat)


def test_arguments_in_the_history_must_be_an_object(speakers):
    calling = replace(CALLING, tool_calls=(ToolCall("a", "weather", '{"city": "Os'),))
    with pytest.raises(InvalidRequestError, match="call 'a' must be a JSON object"):
        speakers["hermes"].prompt(Chat((ASKING, calling)))


@pytest.mark.parametrize(
    ("begun", "first_part"), [("<think>Well", "reasoning"), ("<think>a</think>Well", "text")]
)
def test_a_continued_message_goes_on_where_it_was(speakers, begun, first_part):
    chat = Chat((ASKING, Message("assistant", begun)), continue_final_message=True)
    heard = speakers["hermes"].say(replace(asking(), prompt=chat), ", then")
    assert heard.parts == [(first_part, ", then")]
