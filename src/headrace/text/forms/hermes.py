"""Hermes, Qwen2.5 and Qwen3: each call is a JSON object between tags."""

from headrace.text.forms.form import Call, CallForm, Schemas
from headrace.text.forms.json_call import call_in
from headrace.text.forms.scanner import Scanner


async def _read(text: Scanner, schemas: Schemas) -> list[Call]:
    await text.expect("<tool_call>")
    call = call_in(await text.json())
    # A model may end its turn in place of the tag.
    if not await text.take("</tool_call>"):
        await text.skip_space()
        if not await text.is_over():
            raise ValueError("the call does not end")
    return [call]


CALLS = CallForm(
    sign=r'<tool_call>\s*\{"(name|arguments)"',
    markers=("<tool_call>", "</tool_call>"),
    before_name='<tool_call>\n{"name": "',
    after_name='", "arguments": ',
    after_arguments="}\n</tool_call>",
    separator="\n",
    read=_read,
)
