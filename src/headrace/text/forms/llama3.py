"""Llama 3.1 and later: an answer that is a JSON object, perhaps after a tag."""

from headrace.text.forms.form import Call, CallForm, Schemas
from headrace.text.forms.json_call import call_in
from headrace.text.forms.scanner import Scanner

_TAG = "<|python_tag|>"


async def _read(text: Scanner, schemas: Schemas) -> list[Call]:
    await text.take(_TAG)
    call = call_in(await text.json())
    await text.take(";")
    return [call]


CALLS = CallForm(
    sign=r'\|>\s*\{"name": "\w+", "parameters"',
    markers=(_TAG,),
    stop_markers=("<|eom_id|>",),
    opening=_TAG,
    before_name='{"name": "',
    after_name='", "parameters": ',
    after_arguments="}",
    separator="; ",
    only_first=True,
    # Not any brace, or an answer in JSON would be held back to its end.
    openers=(_TAG, '{ "name"', '{ "type" : "function"', '{ "parameters"'),
    read=_read,
)
