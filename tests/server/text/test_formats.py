import json
import random
import re
from dataclasses import replace

import jsonschema
import pytest

from headrace.core import json_body
from headrace.core.errors import InvalidRequestError
from headrace.core.generation import (
    ChoiceFormat,
    GenerateRequest,
    GrammarFormat,
    JsonFormat,
    RegexFormat,
    SamplingOptions,
    Tool,
)
from headrace.text.grammar import check
from headrace.text.request_options import RequestOptions
from tests.server.text.families import asking
from tests.server.text.scripted import hermes_call

PERSON = {
    "$schema": "http://json-schema.org/draft-07/schema#",
    "type": "object",
    "properties": {
        "title": {"type": "string", "maxLength": 4, "description": "Not an annotation."},
        "age": {"type": "integer", "minimum": -(2**63), "maximum": 2**63 - 1},
        "tags": {"type": "array", "items": {"enum": ["a", 1, None]}, "uniqueItems": False},
        "friend": {"$ref": "#"},
    },
    "required": ["title", "age"],
    "additionalProperties": False,
    "x-guidance": {"lenient": True, "whitespace_flexible": True},
}
FORMATS = {
    "object": (JsonFormat(), lambda text: isinstance(json.loads(text), dict)),
    "schema": (
        JsonFormat(PERSON),
        lambda t: jsonschema.Draft7Validator(PERSON).is_valid(json.loads(t)),
    ),
    "regex": (RegexFormat(r"^ ?\d{2}/\n[ab]+$"), re.compile(r" ?[0-9]{2}/\n[ab]+").fullmatch),
    "choice": (ChoiceFormat((" a", ' a"\n', "\x7f🌊")), {" a", ' a"\n', "\x7f🌊"}.__contains__),
    "gbnf": (GrammarFormat('root ::= "(" root? ")"'), re.compile(r"\(+\)+").fullmatch),
    "lark": (GrammarFormat('?start: r0 "}"\nr0: /[ab]{2}/'), re.compile("[ab]{2}}").fullmatch),
}


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize(
    "name", ["plain", "hermes", "hermes without tokens", "deepseek_v3", "openai"]
)
def test_whatever_the_grammar_allows_has_the_format_after_any_reasoning(speakers, name, kind):
    speaker, (format, fits) = speakers[name], FORMATS[kind]
    request, chance = asking((), format), random.Random(0)
    opening = speaker.family.thought.partition("{}")[0]
    answers = [speaker.wander(request, chance, begun) for begun in ("", opening) * 4]
    heard = [speaker.hear(request, [token_ids]) for token_ids in answers if token_ids is not None]
    assert len(heard) > 4
    assert [each.text for each in heard if not fits(each.text)] == []
    assert any(each.parts[0][0] == "reasoning" for each in heard) == (name != "plain")


def test_a_prompt_that_has_closed_the_reasoning_allows_none(speakers):
    request = asking((), JsonFormat())
    unthinking = replace(request.prompt, template_variables={"enable_thinking": False})
    assert speakers["hermes"].allows(request, "<think>a</think>{}")
    for other in (replace(request, prompt=unthinking), replace(request, prompt="Once")):
        assert not speakers["hermes"].allows(other, "<think>a</think>{}")
        assert speakers["hermes"].allows(other, "{}")


@pytest.mark.parametrize(("kind", "time"), [("date", ""), ("date-time", "T10:00:00Z")])
def test_only_a_leap_year_has_a_leap_day(speakers, kind, time):
    request = asking((), JsonFormat({"type": "string", "format": kind}))
    days = ("2024-02-29", "2000-02-29", "2023-02-28", "2023-12-29", "2023-02-29", "1900-02-29")
    allowed = [speakers["plain"].allows(request, f'"{day}{time}"') for day in days]
    assert allowed == [True] * 4 + [False] * 2


def test_json_has_no_room_for_idle_whitespace(speakers):
    request = asking((), JsonFormat(PERSON))
    assert speakers["plain"].allows(request, '{"title": "a", "age":1}')
    for text in ('{"title":  "a", "age":1}', '{"title": "a", "age":1\n}', '{"title":"a","age":1} '):
        assert not speakers["plain"].allows(request, text)


@pytest.mark.parametrize("name", ["plain", "hermes"])
def test_a_stop_string_that_cuts_a_formatted_answer_says_so(speakers, name):
    request, speaker = asking((), JsonFormat(), (",",)), speakers[name]
    (delta,) = speaker.deltas(request, [speaker.tokenizer.encode('{"a": 1, "b": 2}').ids])
    assert (delta.text, delta.finish_reason, delta.stop_string) == ('{"a": 1', "length", ",")


def test_a_stop_token_that_could_cut_one_is_refused(speakers):
    speaker = speakers["plain"]

    def stopping_at(token):
        sampling = SamplingOptions(stop_token_ids=(speaker.tokenizer.token_to_id(token),))
        return speaker.encode(GenerateRequest("Once", sampling, format=JsonFormat()))

    assert stopping_at("<|im_start|>").constraint
    with pytest.raises(InvalidRequestError, match="halfway"):
        stopping_at(",")


def _nested(depth):
    return {"type": "array", "items": _nested(depth - 1)} if depth else {}


def _chain(length, link="{}"):
    rules = "".join(f"A{n}: {link.format(f'A{n + 1}')}\n" for n in range(length))
    return f'start: A0\n{rules}A{length}: "x"'


@pytest.mark.parametrize(
    ("format", "cause"),
    [
        (JsonFormat({"type": "array", "uniqueItems": True}), "uniqueItems"),
        (JsonFormat({"not": {}, "x-guidance": {"lenient": True}}), '"not"'),
        (JsonFormat({"type": "string", "format": "colour"}), "Unknown format: colour"),
        (JsonFormat({"type": "integer", "minimum": 3, "maximum": 1}), "Unsatisfiable"),
        (JsonFormat({**PERSON, "required": ["friend"]}), "requires itself"),
        (JsonFormat({"$ref": "other.json"}), "nothing is fetched"),
        (JsonFormat({"$ref": "#/$defs/none"}), "/$defs/none"),
        (JsonFormat({"enum": [2**53 + 1]}), "beyond 2^53"),
        (JsonFormat({"minimum": 2**53 + 1}), "beyond 2^53"),
        (JsonFormat({"type": "object", "minProperties": 2}), "minProperties"),
        (JsonFormat({"oneOf": [{"type": "integer"}, {"type": "number"}]}), "use anyOf"),
        (JsonFormat({"properties": 1}), "properties"),
        (JsonFormat(_nested(100)), "nested more than"),
        (JsonFormat({"enum": ["a" * 600_000]}), "larger than 512 KiB"),
        (RegexFormat("a(?=b)"), "look-around"),
        (RegexFormat(r"[^\s\S]"), "no text matches it"),
        (GrammarFormat("root := x"), "neither Lark"),
        (GrammarFormat("start: other"), "other"),
        (GrammarFormat('start: "a"\n}\nmore: %lark {\nstart: "b"'), "cannot be enforced"),
        (GrammarFormat(_chain(30_000)), "too complex"),
        (GrammarFormat(_chain(60, "(" * 27 + "{}" + ")" * 27)), "too complex"),
        (GrammarFormat("start: " + '("a" | "b") ' * 40_000), "too complex"),
        (GrammarFormat("\n" * 300_000), "neither Lark"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_enforced_is_refused_with_the_cause(speakers, format, cause):
    with pytest.raises(InvalidRequestError, match=re.escape(cause)) as refusal:
        speakers["plain"].encode(GenerateRequest("Once", format=format))
    assert len(str(refusal.value)) < 400


def test_a_long_grammar_is_judged_as_a_short_one_is(speakers):
    choices = tuple(f"choice {number}" for number in range(1000))
    assert speakers["plain"].allows(asking((), ChoiceFormat(choices)), "choice 999")
    with pytest.raises(InvalidRequestError, match="uniqueItems"):
        speakers["plain"].encode(asking((), JsonFormat({"enum": choices, "uniqueItems": True})))


def test_gbnf_has_its_escapes(speakers):
    gbnf = r'root ::= "\u00e9\[\\u0041" [\u0041-\u005a] [^\u0000-\u0430\]] "\U0001F30A"'
    request = asking((), GrammarFormat(gbnf))
    assert speakers["plain"].allows(request, "é[\\u0041Q日🌊")
    assert not speakers["plain"].allows(request, "é[\\u0041Qa🌊")


def test_a_long_gbnf_is_translated_too(speakers):
    gbnf = "root ::= " + " | ".join(f'"choice {number}"' for number in range(1000))
    assert speakers["plain"].allows(asking((), GrammarFormat(gbnf)), "choice 999")


@pytest.mark.parametrize(
    "format",
    [
        RegexFormat("(a{999}){999}"),
        GrammarFormat('%llguidance {"no_forcing": false}\nstart: /(a{999}){999}/'),
    ],
)
def test_an_engine_never_spells_out_the_text_that_must_come(speakers, format):
    assert speakers["plain"].matcher(asking((), format)).compute_ff_tokens() == []


def test_only_a_promised_schema_must_be_enforceable(speakers):
    speaker, odd = speakers["hermes"], Tool("odd", None, {"properties": {"a": {"not": {}}}})
    assert speaker.allows(asking((odd, Tool("even", strict=True))), hermes_call("odd", b=1))
    for request in (asking((odd,), mode="required"), asking((replace(odd, strict=True),))):
        with pytest.raises(InvalidRequestError, match=r"tool 'odd'.*\"not\""):
            speaker.encode(request)


def test_verdicts_are_kept_but_not_for_ever(monkeypatch):
    compiled = []
    monkeypatch.setattr(check, "_verdicts", type(check._verdicts)())
    monkeypatch.setattr(check, "_KEPT_VERDICTS", 2)
    monkeypatch.setattr(check, "_compile", lambda grammar: compiled.append(grammar) or "")
    for grammar in "abacab":
        check.fault_in(grammar)
    assert compiled == list("abcb")


def options(**fields):
    return json_body.convert(fields, RequestOptions).request("Once", None)


@pytest.mark.parametrize(
    ("fields", "format"),
    [
        ({"response_format": {"type": "text"}, "structured_outputs": {}}, None),
        ({"response_format": {"type": "json_object"}}, JsonFormat()),
        (
            {"response_format": {"type": "json_schema", "json_schema": {"schema": PERSON}}},
            JsonFormat(PERSON),
        ),
        ({"structured_outputs": {"json": json.dumps(PERSON)}}, JsonFormat(PERSON)),
        ({"structured_outputs": {"json_object": True, "disable_fallback": True}}, JsonFormat()),
        ({"response_format": {"json_schema": {"schema": PERSON}}}, JsonFormat(PERSON)),
        ({"guided_choice": ["a"]}, ChoiceFormat(("a",))),
    ],
)
def test_each_spelling_of_a_format_is_read(fields, format):
    assert options(**fields).format == format


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"guided_regex": "a", "response_format": {"type": "json_object"}}, "response_format"),
        ({"response_format": {"type": "json_schema"}}, "response_format.json_schema"),
        ({"structured_outputs": {"structural_tag": "a"}}, "structured_outputs.structural_tag"),
        ({"structured_outputs": {"regexp": "a"}}, "structured_outputs"),
        ({"guided_choice": []}, "guided_choice"),
        ({"logit_bias": {"-1": 1}}, "logit_bias"),
    ],
)
def test_a_bad_option_is_refused_by_name(fields, field):
    with pytest.raises(InvalidRequestError) as refusal:
        options(**fields)
    assert refusal.value.field == field
