"""Mistral: a JSON list of calls up to its tokenizer's version 7, and a marker for each from 11."""

from headrace.text.forms.form import Call, CallForm, ReasoningForm, Schemas
from headrace.text.forms.json_call import call_in
from headrace.text.forms.scanner import Scanner

_MARKERS = ("[TOOL_CALLS]", "[CALL_ID]", "[ARGS]")


async def _read(text: Scanner, schemas: Schemas) -> list[Call]:
    await text.expect("[TOOL_CALLS]")
    if await text.sees("["):
        return [call_in(each) for each in await text.json()]
    name = await text.until(*_MARKERS, "{", "\n")
    if await text.take("[CALL_ID]"):
        await text.until(*_MARKERS, "{", "\n")
    await text.take("[ARGS]")
    return [(name.strip(), await text.json())]


MARKED_CALLS = CallForm(
    sign=r"\[TOOL_CALLS\]\w+(\[CALL_ID\]\w+)?\[ARGS\]",
    markers=_MARKERS,
    before_name="[TOOL_CALLS]",
    after_name="[ARGS]",
    read=_read,
)

LISTED_CALLS = CallForm(
    sign=r"\[TOOL_CALLS\] ?\[\{",
    markers=_MARKERS,
    opening="[TOOL_CALLS][",
    before_name='{"name": "',
    after_name='", "arguments": ',
    after_arguments="}",
    separator=", ",
    closing="]",
    read=_read,
)

REASONING = ReasoningForm(
    sign=r"\[THINK\]", markers=("[THINK]", "[/THINK]"), opening="[THINK]", closing="[/THINK]"
)
