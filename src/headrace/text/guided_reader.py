"""Reads an answer that was written under its outline's grammar. A call cannot turn out to be
malformed, so its arguments are passed on as they come."""

import contextlib

from headrace.text.forms.form import CallForm, Schemas
from headrace.text.forms.scanner import Scanner
from headrace.text.outline import Outline
from headrace.text.transcript import Transcript


async def read_guided(outline: Outline, schemas: Schemas, text: Scanner, out: Transcript) -> None:
    reasoning, calls = outline.reasoning, outline.calls
    if reasoning and (outline.is_reasoning or await text.skip(reasoning.opening)):
        out.begin_reasoning()
        await text.skip_space()
        await text.pour((reasoning.closing,), out.add_reasoning)
        await text.skip(reasoning.closing)
        out.end_reasoning()
        await text.skip(reasoning.after_closing)
    if outline.may_be_spaced:
        await text.skip_space()
    if calls and await _read_calls(calls.form, calls.openings, schemas, text, out):
        return
    await text.skip(reasoning.before_text if reasoning else "")
    if calls and outline.trigger:
        await text.pour((outline.trigger,), out.add_text)
        if await _read_calls(calls.form, calls.openings, schemas, text, out):
            return
    await text.pour((), out.add_text)


async def _read_calls(
    form: CallForm, openings: tuple[str, ...], schemas: Schemas, text: Scanner, out: Transcript
) -> bool:
    """Whether there were any. Nothing follows them but the rest of their layout."""
    name = None
    for opening in openings:
        name = name or await _read_name(opening, form, schemas, text)
    has_calls = name is not None
    with contextlib.suppress(ValueError):  # the answer was cut short
        while name is not None:
            out.begin_call(name)
            await form.arguments.pour(text, schemas[name], out.add_arguments)
            between = form.after_arguments + (form.separator or "")
            name = await _read_name(between, form, schemas, text)
    return has_calls


async def _read_name(before: str, form: CallForm, schemas: Schemas, text: Scanner) -> str | None:
    start = text.position
    if await text.skip(before + form.before_name):
        for name in schemas:
            if await text.skip(name + form.after_name):
                return name
    text.position = start
    return None
