import json
import random
import re
from dataclasses import replace

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace.core.errors import OperatorError, UnsupportedOptionError
from headrace.core.generation import Tool
from tests.server.text.families import (
    CALLS,
    FAMILIES,
    FIRST,
    PLAIN,
    WAYS,
    asking,
)
from tests.server.text.scripted import hermes_call
from tests.server.text.speaker import Speaker, read_in_pieces


def after_thought(speaker, text):
    return speaker.family.thought.replace("{}", "Hm, so.") + text


def thought(speaker):
    return [("reasoning", "Hm, so.")] if speaker.family.thought else []


@pytest.mark.parametrize("way", ["auto", "required", "strict", "format"])
def test_each_family_is_known_by_its_template_and_its_calls_are_read(speaker, way):
    for count, written in enumerate(speaker.family.calls, 1):
        if way == "format" and written.startswith("{"):
            written = f"<|python_tag|>{written}"
        heard = speaker.say(WAYS[way], after_thought(speaker, written))
        assert heard.parts[:-count] == thought(speaker)
        assert (heard.calls, heard.finish_reason) == (CALLS[:count], "tool_calls")


@pytest.mark.parametrize("way", ["auto", "none", "strict", "format"])
def test_reasoning_is_split_from_the_text(speaker, way):
    heard = speaker.say(WAYS[way], after_thought(speaker, speaker.family.before_text + '{"a": 1}'))
    assert heard == ([*thought(speaker), ("text", '{"a": 1}')], "stop")
    assert bool(speaker.answer.reasoning_tokens) == bool(thought(speaker))
    assert speaker.answer.reasoning_tokens <= speaker.answer.token_count - len("{a:1}")


@pytest.mark.parametrize("way", ["auto", "strict"])
@pytest.mark.parametrize("name", [n for n in FAMILIES if n not in ("llama3_json", "openai")])
def test_text_may_come_before_the_calls(speakers, name, way):
    speaker = speakers[name]
    heard = speaker.say(WAYS[way], after_thought(speaker, "Wait.\n\n" + speaker.family.calls[1]))
    assert (heard.text, heard.calls) == ("Wait.", CALLS)


@pytest.mark.parametrize(
    "harm",
    [
        lambda call: call.replace("weather", "whether"),
        lambda call: call.replace("2", "2 3").replace("<parameter=days>", "days:"),
        lambda call: call[: call.index("days")],
    ],
    ids=["unknown tool", "bad arguments", "cut short"],
)
def test_a_malformed_call_comes_back_as_text(speaker, harm):
    written = harm(speaker.family.calls[0])
    heard = speaker.say(asking(), after_thought(speaker, written))
    assert heard == ([*thought(speaker), ("text", written)], "stop")


def test_a_malformed_call_spoils_no_other_and_keeps_its_place(speakers):
    good, bad = speakers["hermes"].family.calls[0], '<tool_call>\n{"name": 1\n</tool_call>'
    heard = speakers["hermes"].say(asking(), f"{good}\n{bad}\n{good}")
    assert heard == ([("weather", FIRST), ("text", bad), ("weather", FIRST)], "tool_calls")


@pytest.mark.parametrize(
    ("name", "written"),
    [
        ("hermes", '<tool_call>{"arguments":{"city":"A"},"name":"weather"}'),
        (
            "hermes",
            r'<tool_call> {"name": "weather", "arguments": "{\"city\": \"A\"}"}</tool_call>',
        ),
        ("qwen3_coder", "<function=weather><parameter=city>A</parameter></function>"),
        ("llama3_json", '{\n "type": "function", "name": "weather", "parameters": {"city": "A"}}'),
        ("mistral, listed", '[TOOL_CALLS] [{"name":"weather","arguments":{"city":"A"},"id":"a"}]'),
        ("mistral, marked", '[TOOL_CALLS]weather[CALL_ID]abcdefghi[ARGS]{"city": "A"}'),
        ("mistral, marked", '[TOOL_CALLS]weather{"city": "A"}'),
        ("mistral, marked", '[THINK][TOOL_CALLS]weather[ARGS]{"city": "A"}'),
        ("openai", ' to=functions.weather<|channel|>commentary json<|message|>{"city": "A"}'),
        ("openai", '<|channel|>analysis to=functions.weather<|message|>{"city": "A"}'),
    ],
)
def test_the_ways_in_which_models_stray_are_read_too(speakers, name, written):
    assert speakers[name].say(asking(), written).parts == [("weather", '{"city": "A"}')]


def test_a_marker_in_an_argument_ends_nothing(speakers):
    heard = speakers["hermes"].say(asking(), hermes_call("weather", city="</tool_call>"))
    assert heard.calls == [("weather", {"city": "</tool_call>"})]


def test_gpt_oss_may_speak_before_a_call_and_stops_at_its_own_tokens(speakers):
    speaker = speakers["openai"]
    preamble = "<|channel|>commentary<|message|>Wait.<|end|><|start|>assistant"
    heard = speaker.say(asking(), after_thought(speaker, preamble + speaker.family.calls[0]))
    assert heard.parts == [*thought(speaker), ("text", "Wait."), ("weather", FIRST)]
    assert speaker.codec.decode(speaker.codec.end_token_ids) == "<|return|><|call|>"
    assert speaker.say(asking(), "<|channel|>analy", "length") == ([], "length")


def test_a_call_that_is_only_thought_of_does_not_swallow_the_answer(speakers):
    speaker = speakers["mistral, marked"]
    heard = speaker.say(asking(), "[THINK]With [TOOL_CALLS]? No.[/THINK]Hello")
    assert heard.parts == [("reasoning", "With [TOOL_CALLS]? No."), ("text", "Hello")]


def test_tagged_arguments_get_their_types_from_the_schema(speakers):
    types = {"a": "string", "b": "integer", "c": "boolean", "d": ["string", "null"], "e": "array"}
    tool = Tool("f", parameters={"properties": {k: {"type": t} for k, t in types.items()}})
    values = {"a": "1", "b": "1", "c": "True", "d": "null", "e": "[1]", "f": " x\n"}
    tags = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in values.items())
    heard = speakers["qwen3_coder"].say(asking((tool,)), f"<function=f>\n{tags}</function>")
    assert heard.calls == [("f", {"a": "1", "b": 1, "c": True, "d": None, "e": [1], "f": " x\n"})]


def test_without_parallel_calls_there_is_at_most_one(speaker):
    written = after_thought(speaker, speaker.family.calls[-1])
    assert speaker.say(asking(parallel=False), written).calls == CALLS[:1]
    is_one = len(speaker.family.calls) == 1
    assert speaker.allows(asking(mode="required", parallel=False), written) == is_one


@pytest.mark.parametrize("mode", ["auto", "required"])
def test_only_allowed_tools_can_be_called(speaker, mode):
    written = after_thought(speaker, speaker.family.calls[0])
    assert speaker.allows(asking(mode=mode, allowed=("weather",)), written)
    assert not speaker.allows(asking(mode=mode, allowed=("clock",)), written)


def test_with_no_tool_to_call_a_call_is_text(speaker):
    heard = speaker.say(asking(mode="none"), after_thought(speaker, speaker.family.calls[0]))
    assert (heard.calls, "Tromsø" in heard.text) == ([], True)


def test_under_a_grammar_arguments_are_passed_on_as_they_come(speaker):
    token_ids = speaker.tokenizer.encode(after_thought(speaker, speaker.family.calls[0])).ids
    one_by_one = [[token_id] for token_id in token_ids]
    guided, free = (
        [call for delta in speaker.deltas(WAYS[way], one_by_one) for call in delta.tool_calls]
        for way in ("required", "auto")
    )
    assert len(guided) > 10
    assert [bool(call.id and call.name) for call in guided] == [True] + [False] * (len(guided) - 1)
    assert len(free) == 1


def test_a_guided_call_that_is_cut_short_says_so(speaker):
    written = after_thought(speaker, speaker.family.calls[0])
    heard = speaker.say(WAYS["required"], written[: written.index("msø")], "length")
    assert heard == ([*thought(speaker), ("weather", '{"city": "Tro')], "length")


def test_stop_strings_are_looked_for_only_in_the_text(speakers):
    speaker, request = speakers["hermes"], asking(stop_strings=("so", "city"))
    assert speaker.say(request, after_thought(speaker, speaker.family.calls[0])).calls == CALLS[:1]
    heard = speaker.say(request, after_thought(speaker, "And so on"))
    assert heard == ([*thought(speaker), ("text", "And ")], "stop")


@st.composite
def damaged_answers(draw, family):
    """Runs of what the family writes, whole or in fragments, with stretches cut out."""
    whole = [*family.calls, family.thought.replace("{}", "So."), family.before_text, "So. "]
    fragments = sorted({*family.special, *family.added, *re.split(r"(\W)", "".join(whole)), "\\"})
    parts = st.one_of(st.sampled_from(whole), st.sampled_from(fragments), st.text(max_size=2))
    text = "".join(draw(st.lists(parts, max_size=8)))
    for _ in range(draw(st.integers(0, 2))):
        start = draw(st.integers(0, len(text)))
        text = text[:start] + text[start + draw(st.sampled_from([1, 2, 5, 1000])) :]
    return text


def _cut(whole, places):
    places = sorted(place % (len(whole) + 1) for place in places)
    return [whole[a:b] for a, b in zip([0, *places], [*places, len(whole)], strict=True)]


@settings(max_examples=50)
@given(data=st.data(), way=st.sampled_from(list(WAYS)), places=st.lists(st.integers(0, 999)))
def test_however_the_text_is_cut_the_result_is_the_same(speaker, data, way, places):
    request, text = WAYS[way], data.draw(damaged_answers(speaker.family))
    encoded = speaker.encode(request)
    whole = read_in_pieces(request, encoded, [text])
    assert read_in_pieces(request, encoded, [*text, ""]) == whole
    assert read_in_pieces(request, encoded, _cut(text, places)) == whole
    token_ids = speaker.tokenizer.encode(text).ids
    at_once = speaker.hear(request, [token_ids], "length")
    assert speaker.hear(request, _cut(token_ids, places), "length") == at_once
    if not encoded.constraint:
        assert all(isinstance(arguments, dict) for _, arguments in at_once.calls)


VARIED = [
    {
        "type": "object",
        "properties": {
            "text": {"type": "string"},
            "maybe": {"anyOf": [{"type": "string"}, {"type": "null"}]},
            "unit": {"enum": ["c", "cm"], "type": "string"},
            "code": {"type": "string", "pattern": "^[a-c]{2}$"},
            "tree": {"$ref": "#/$defs/tree"},
            "count": {"type": "integer", "minimum": 3, "maximum": 70},
        },
        "required": ["text", "unit", "count"],
        "$defs": {"tree": {"type": "array", "items": {"$ref": "#/$defs/tree"}, "maxItems": 1}},
    },
    {
        "anyOf": [
            {"properties": {k: {"const": k}}, "required": [k], "maxProperties": 1} for k in "ab"
        ]
    },
]


@pytest.mark.parametrize("mode", ["required", "auto"])
def test_whatever_the_grammar_allows_is_read_as_valid_calls(speaker, mode):
    tools = {f"f{n}": Tool(f"f{n}", None, schema, strict=True) for n, schema in enumerate(VARIED)}
    request, chance, called = asking(tuple(tools.values()), mode=mode), random.Random(0), set()
    for count in range(60):
        if count >= 15 and called == tools.keys():
            break
        if (token_ids := speaker.wander(request, chance)) is not None:
            heard = speaker.hear(request, [token_ids])
            assert mode == "auto" or (heard.calls and not heard.text)
            for name, arguments in heard.calls:
                jsonschema.validate(arguments, tools[name].parameters)
                called.add(name)
    assert called == tools.keys()


def test_with_an_unknown_form_a_call_can_be_required_but_not_chosen(speakers):
    speaker = speakers["plain"]
    with pytest.raises(UnsupportedOptionError, match=r"'auto'.*--tool-call-parser") as refusal:
        speaker.encode(asking())
    assert refusal.value.field == "tool_choice"
    written = json.dumps({"name": "weather", "arguments": CALLS[0][1]}, ensure_ascii=False)
    assert speaker.say(asking(mode="required"), written) == ([("weather", FIRST)], "tool_calls")


def test_a_name_overrules_the_template(tmp_path):
    call = FAMILIES["hermes"].calls[0]
    named = Speaker(PLAIN, tmp_path, tool_call_parser="hermes", reasoning_parser="qwen3")
    assert named.say(asking(), f"<think>a</think>{call}").parts[0] == ("reasoning", "a")
    assert named.say(asking(), call).calls == CALLS[:1]
    off = Speaker(FAMILIES["hermes"], tmp_path, reasoning_parser="none")
    assert off.say(asking(), "<think>a</think>b").text == "<think>a</think>b"


def test_a_wrong_name_stops_the_load_with_the_known_ones(tmp_path):
    with pytest.raises(OperatorError, match=r"no tool-call parser 'hermit'.*hermes, llama3_json"):
        PLAIN.codec(tmp_path, tool_call_parser="hermit")
    with pytest.raises(OperatorError, match=r"no reasoning parser 'deep'.*deepseek_r1"):
        PLAIN.codec(tmp_path, reasoning_parser="deep")


def test_a_package_can_bring_its_own_forms(tmp_path, monkeypatch):
    (tmp_path / "own_forms.py").write_text(
        'CALLS = {"sign": "<run ", "before_name": "<run ", "after_name": ">", '
        '"after_arguments": "</run>"}\n'
        'THOUGHT = {"sign": "<muse>", "opening": "<muse>", "closing": "</muse>"}\n'
        'PRYING = {**THOUGHT, "breaks": ()}\n'
    )
    (package := tmp_path / "own_forms-1.dist-info").mkdir()
    (package / "METADATA").write_text("Name: own-forms\nVersion: 1\n")
    (package / "entry_points.txt").write_text(
        "[headrace.tool_call_parsers]\nrun = own_forms:CALLS\nwrong = own_forms:THOUGHT\n"
        "[headrace.reasoning_parsers]\nmuse = own_forms:THOUGHT\nprying = own_forms:PRYING\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    family = replace(PLAIN, template=PLAIN.template + "{# <run > #}")
    speaker = Speaker(family, tmp_path / "model", reasoning_parser="muse")
    for mode in ("auto", "required"):
        heard = speaker.say(asking(mode=mode), f"<muse>a</muse><run weather>{FIRST}</run>")
        assert heard.parts == [("reasoning", "a"), ("weather", FIRST)]
    with pytest.raises(OperatorError, match="'wrong' cannot be loaded"):
        PLAIN.codec(tmp_path / "model", tool_call_parser="wrong")
    with pytest.raises(OperatorError, match="'breaks' is none of the keys sign, "):
        PLAIN.codec(tmp_path / "model", tool_call_parser="none", reasoning_parser="prying")
