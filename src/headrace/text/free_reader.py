"""Reads an answer that no grammar holds. A call is kept back until it is known to be well formed,
and is text if it is not."""

import json

from headrace.text.forms.form import ReasoningForm
from headrace.text.forms.scanner import Scanner, Sink
from headrace.text.outline import Outline
from headrace.text.transcript import Transcript


async def read_freely(outline: Outline, text: Scanner, out: Transcript) -> None:
    await _Reader(outline, text, out).read()


class _Reader:
    def __init__(self, outline: Outline, text: Scanner, out: Transcript) -> None:
        self._outline = outline
        self._text = text
        self._out = out
        self._openers: tuple[str, ...] = ()
        self._openers_in_text: tuple[str, ...] = ()
        if calls := outline.calls:
            self._schemas = {tool.name: tool.parameters or {} for tool in calls.tools}
            self._openers = calls.form.openers or (calls.form.trigger,)
            self._openers_in_text = () if calls.form.only_first else self._openers

    async def read(self) -> None:
        text, reasoning = self._text, self._outline.reasoning
        ends = self._openers_in_text + (reasoning.breaks if reasoning else ())
        if reasoning is not None:
            await self._read_reasoning(reasoning, self._outline.is_reasoning)
        while not await text.is_over():
            if await text.sees(*self._openers) and await self._read_calls(self._out.add_text):
                continue
            await text.pour(ends, self._out.add_text)
            if reasoning is not None and await text.sees(*reasoning.breaks):
                await self._read_reasoning(reasoning, is_open=False)

    async def _read_reasoning(self, form: ReasoningForm, is_open: bool) -> None:
        text, out = self._text, self._out
        while is_open or await form.opens(text):
            is_open = False
            out.begin_reasoning()
            await text.skip_space()
            while not (await text.skip(form.closing) or await text.is_over()):
                await text.pour((form.closing, *self._openers_in_text), out.add_reasoning)
                # Some models go straight from a thought to a call.
                is_at_call = await text.sees(*self._openers_in_text)
                if is_at_call and await self._read_calls(out.add_reasoning, form.closing):
                    return
            out.end_reasoning()
            await text.skip_space()

    async def _read_calls(self, otherwise: Sink, *ends: str) -> bool:
        """At an opener, which it passes in any case. A malformed call ends at any of `ends`."""
        text, out, expected = self._text, self._out, self._outline.calls
        assert expected is not None
        start = text.position
        await text.take(*self._openers)
        past_opener, text.position = text.position, start
        try:
            calls = await expected.form.read_calls(text, self._schemas)
            if not calls or any(n not in self._schemas or type(a) is not dict for n, a in calls):
                raise ValueError("not calls to the tools")
            written = [(name, json.dumps(each, ensure_ascii=False)) for name, each in calls]
        except (ValueError, RecursionError):
            # What has been read is not searched again, which could take quadratic time.
            read = text.since(past_opener)
            sizes = (len(read.partition(end)[0]) for end in ends)
            text.position = past_opener + min(sizes, default=len(read))
            otherwise(text.since(start))
            return False
        if out.is_reasoning:
            out.end_reasoning()
        for name, arguments in written:
            out.begin_call(name)
            out.add_arguments(arguments)
            out.is_over |= not expected.are_parallel
        await text.skip_space()
        return True
