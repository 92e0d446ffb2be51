"""Qwen3-Coder and Qwen3.5: a tag for the function, and one for each of its arguments."""

from headrace.text.forms.form import Call, CallForm, Schemas
from headrace.text.forms.scanner import Scanner
from headrace.text.forms.tagged_arguments import TaggedArguments, read_tagged


async def _read(text: Scanner, schemas: Schemas) -> list[Call]:
    await text.take("<tool_call>")
    await text.expect("<function=")
    name = await text.until(">", "\n")
    await text.expect(">")
    arguments = await read_tagged(text, schemas.get(name, {}))
    await text.expect("</function>")
    await text.take("</tool_call>")
    return [(name, arguments)]


CALLS = CallForm(
    sign=r"<tool_call>\s*<function=",
    markers=("<tool_call>", "</tool_call>"),
    before_name="<tool_call>\n<function=",
    after_name=">\n",
    after_arguments="</function>\n</tool_call>",
    separator="\n",
    # The models often leave the outer tag out.
    openers=("<tool_call>", "<function="),
    read=_read,
    arguments=TaggedArguments(),
)
