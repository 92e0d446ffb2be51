"""gpt-oss: an answer is a run of messages, each with a header that names its channel.

The analysis channel is reasoning. A message with a recipient is a call, and ends the answer.
"""

import re

from headrace.text.forms.form import Call, CallForm, ReasoningForm, Schemas
from headrace.text.forms.scanner import Scanner

_MARKERS = ("<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>")
_STOP_MARKERS = ("<|return|>", "<|call|>")
_PLAIN_HEADER = re.compile(r"\s*<\|channel\|>(\w*) ?(<\|constrain\|>)? ?\w*")
# It stands either before the channel or after it.
_RECIPIENT = re.compile(r"to=functions\.([^\s<]+)")


async def _read_header(text: Scanner) -> bool:
    await text.take("<|end|>")
    if await text.take("<|start|>"):
        await text.take("assistant")
    if not await text.sees("<|channel|>"):
        return False
    start = text.position
    header = _PLAIN_HEADER.fullmatch(await text.until("<|message|>", "<|end|>"))
    if header is None:
        text.position = start
        return False
    await text.take("<|message|>")
    return header[1] == "analysis"


async def _read_call(text: Scanner, schemas: Schemas) -> list[Call]:
    recipient = _RECIPIENT.search(await text.until("<|message|>", "<|end|>"))
    if recipient is None:
        raise ValueError("not a call to a function")
    await text.expect("<|message|>")
    return [(recipient[1], await text.json())]


CALLS = CallForm(
    sign=r"to=functions\.\w+ ?<\|(channel|constrain|message)\|>",
    markers=_MARKERS,
    stop_markers=_STOP_MARKERS,
    before_name="<|channel|>commentary to=functions.",
    after_name=" <|constrain|>json<|message|>",
    separator=None,
    only_first=True,
    openers=("<|channel|>", "to=functions."),
    read=_read_call,
)

REASONING = ReasoningForm(
    sign=r"<\|channel\|>analysis",
    markers=_MARKERS,
    stop_markers=_STOP_MARKERS,
    opening="<|channel|>analysis<|message|>",
    closing="<|end|>",
    after_closing="<|start|>assistant",
    before_text="<|channel|>final<|message|>",
    breaks=("<|end|>", "<|start|>"),
    read=_read_header,
)
