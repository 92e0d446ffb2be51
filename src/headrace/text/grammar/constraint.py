"""The one grammar for an answer's outline: reasoning, and then calls or text."""

import time
from collections.abc import Mapping
from typing import NamedTuple

from llguidance import regex_to_lark

from headrace.core.errors import InvalidRequestError, quoted
from headrace.core.generation import (
    ChoiceFormat,
    Format,
    GrammarFormat,
    JsonFormat,
    JsonObject,
    RegexFormat,
    Tool,
)
from headrace.text.forms.form import Schemas
from headrace.text.grammar.check import as_lark, fault_in, with_any_marker
from headrace.text.grammar.errors import GrammarError
from headrace.text.grammar.lark import NO_FORCING, Lark
from headrace.text.grammar.schema import arguments_schema, enforceable
from headrace.text.outline import Calls, Outline

_ANY_OBJECT = {"type": "object"}
_GAP = r"[ \n]{1,2}"
_MOST_SEARCH_S = 10
_TITLES = {
    JsonFormat: ("JSON schema", "response_format"),
    RegexFormat: ("regular expression", "structured_outputs"),
    ChoiceFormat: ("list of choices", "structured_outputs"),
    GrammarFormat: ("grammar", "structured_outputs"),
}


class Constraint(NamedTuple):
    lark: str
    schemas: Schemas
    """What it holds each tool's arguments to."""


def constrain(outline: Outline, token_ids: Mapping[str, int]) -> Constraint:
    """`token_ids` has the markers that are tokens. It may block for seconds."""
    if outline.format is not None:
        _check_format(outline.format)
    calls = outline.calls
    # Trying each tool by itself is slower, and is needed only to find the one at fault.
    for search_s in (0, _MOST_SEARCH_S):
        is_required, until = calls is not None and calls.are_required, time.monotonic() + search_s
        schemas = {
            tool.name: _schema_of(tool, is_required, tries_it=time.monotonic() < until)
            for tool in (calls.tools if calls else ())
        }
        lark = Lark(token_ids)
        grammar = lark.grammar(_answer(lark, outline, schemas))
        if not (fault := fault_in(with_any_marker(grammar))):
            return Constraint(grammar, schemas)
    field = "tools" if calls else "response_format"
    raise InvalidRequestError(f"The grammar for this answer cannot be enforced: {fault}.", field)


def _check_format(format: Format) -> None:
    lark = Lark({})
    try:
        if isinstance(format, GrammarFormat):
            # By itself, so that it cannot close what it will be nested in.
            fault = fault_in(f"{as_lark(format.text)}\n{NO_FORCING}")
        else:
            fault = fault_in(lark.grammar(_text(lark, format)))
    except GrammarError as error:
        fault = str(error)
    if fault:
        title, field = _TITLES[type(format)]
        raise InvalidRequestError(f"The {title} cannot be enforced: {fault}.", field)


def _schema_of(tool: Tool, is_required: bool, tries_it: bool) -> JsonObject:
    lark = Lark({})
    try:
        schema = arguments_schema(tool.parameters)
        if tries_it and (fault := fault_in(lark.grammar(lark.json(schema)))):
            raise GrammarError(fault)
    except GrammarError as error:
        if not (is_required or tool.strict):
            return _ANY_OBJECT  # nothing more was promised
        raise InvalidRequestError(
            f"The schema of the tool {quoted(tool.name)} cannot be enforced: {error}.", "tools"
        ) from None
    return schema


def _answer(lark: Lark, outline: Outline, schemas: Schemas) -> str:
    reasoning, calls = outline.reasoning, outline.calls
    first = ""
    if reasoning is not None:
        first = lark.through(reasoning.closing + reasoning.after_closing)
        if not outline.is_reasoning:
            first = lark.optional(lark.sequence(lark.literal(reasoning.opening), first))
    bodies = []
    if calls is not None:
        rest = _calls_from_name(lark, calls, schemas)
        leads = [opening + calls.form.before_name for opening in calls.openings]
        bodies += [lark.sequence(lark.literal(lead), rest) for lead in leads]
    before_text = lark.literal(reasoning.before_text if reasoning else "")
    if calls is not None and calls.are_required:
        pass
    elif outline.format is not None:
        bodies.append(lark.sequence(before_text, _text(lark, outline.format)))
    else:
        # The reader must not find in free text what the grammar has not held to its rules.
        not_first = [*leads, *([reasoning.opening] if reasoning else [])]
        trigger = outline.trigger
        text = lark.text(without=[trigger] if trigger else [], not_first=not_first)
        bodies.append(lark.sequence(before_text, text))
        if trigger:
            lead = lark.through(trigger, not_first=not_first)
            after = lark.literal(leads[0].removeprefix(trigger))
            bodies.append(lark.sequence(before_text, lead, after, rest))
    has_gap = outline.may_be_spaced and (reasoning or calls)
    gap = lark.optional(lark.regex(_GAP)) if has_gap else ""
    return lark.sequence(first, gap, lark.either(*bodies))


def _calls_from_name(lark: Lark, calls: Calls, schemas: Schemas) -> str:
    form = calls.form
    call = lark.either(
        *(
            lark.sequence(lark.literal(name + form.after_name), form.arguments.rule(lark, schema))
            for name, schema in schemas.items()
        )
    )
    more = ""
    if calls.are_parallel and form.separator is not None:
        between = lark.literal(form.after_arguments + form.separator + form.before_name)
        more = lark.repeated(lark.sequence(between, call))
    return lark.sequence(call, more, lark.literal(form.after_arguments + form.closing))


def _text(lark: Lark, format: Format) -> str:
    match format:
        case JsonFormat(schema):
            return lark.json(_ANY_OBJECT if schema is None else enforceable(schema))
        case RegexFormat(pattern):
            return lark.regex(regex_to_lark(pattern, use_ascii="d"))
        case ChoiceFormat(choices):
            return lark.choice(choices)
        case GrammarFormat(text):
            return lark.nested(as_lark(text))
