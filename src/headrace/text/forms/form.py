"""What a form says of itself. A plug-in gives these fields as a dictionary: see docs/tools.md."""

import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from headrace.core.generation import JsonObject
from headrace.text.forms.scanner import Scanner, Sink
from headrace.text.grammar.lark import Lark

Call = tuple[str, dict[str, Any]]
"""A name, and the arguments."""

Schemas = Mapping[str, JsonObject]
"""Of the tools that may be called, by name."""


class JsonArguments:
    """How a call's arguments are written. A form with another way has a subclass."""

    def write(self, arguments: Mapping[str, Any]) -> str:
        return json.dumps(arguments, ensure_ascii=False)

    def rule(self, lark: Lark, schema: JsonObject) -> str:
        return lark.json(schema)

    async def pour(self, text: Scanner, schema: JsonObject, sink: Sink) -> None:
        """Gives as JSON what was written under `rule`. Raises ValueError if it is cut short."""
        await text.pour_json(sink)


@dataclass(frozen=True, kw_only=True)
class CallForm:
    """Calls are `opening`, then for each `before_name` NAME `after_name` ARGUMENTS
    `after_arguments`, with `separator` between them, and then `closing`."""

    sign: str
    """A pattern, found in a chat template that has this form, or in what it makes of a call."""

    markers: tuple[str, ...] = ()
    """The parts that a tokenizer may have as tokens of their own."""

    stop_markers: tuple[str, ...] = ()
    opening: str = ""
    before_name: str
    after_name: str
    after_arguments: str = ""
    separator: str | None = ""
    """None if an answer has only one call."""

    closing: str = ""
    only_first: bool = False
    """Calls count only before any text, and may come without the opening."""

    openers: tuple[str, ...] = ()
    """What an unconstrained call may begin with, if not only with `trigger`."""

    read: Callable[[Scanner, Schemas], Awaitable[list[Call]]] | None = None
    """Reads unconstrained calls from an opener on, where models stray from the layout by more than
    whitespace. Raises ValueError."""

    arguments: JsonArguments = JsonArguments()  # noqa: RUF009 (it has no state)

    @property
    def trigger(self) -> str:
        """After this, a grammar allows nothing but a call."""
        lead = self.opening + self.before_name
        return next((marker for marker in self.markers if lead.startswith(marker)), lead)

    def write(self, calls: Sequence[Call]) -> str:
        written = (
            f"{self.before_name}{name}{self.after_name}"
            f"{self.arguments.write(arguments)}{self.after_arguments}"
            for name, arguments in calls
        )
        return self.opening + (self.separator or "").join(written) + self.closing

    async def read_calls(self, text: Scanner, schemas: Schemas) -> list[Call]:
        if self.read is not None:
            return await self.read(text, schemas)
        calls = []
        if not (await text.take(self.opening) or self.only_first):
            raise ValueError("expected the opening")
        while True:
            await text.expect(self.before_name)
            name = await text.until(*self.after_name.split()[:1], *self.markers, "{")
            await text.expect(self.after_name)
            calls.append((name.strip(), await text.json()))
            await text.expect(self.after_arguments)
            if self.closing:
                if await text.take(self.closing):
                    return calls
            elif not (self.opening and await text.sees(f"{self.separator} {self.before_name}")):
                return calls
            await text.expect(self.separator or "")


@dataclass(frozen=True, kw_only=True)
class ReasoningForm:
    """An answer is `opening` REASONING `closing` `after_closing`, which may be left out, and then
    either calls or `before_text` TEXT."""

    sign: str
    markers: tuple[str, ...] = ()
    stop_markers: tuple[str, ...] = ()
    opening: str
    closing: str
    after_closing: str = ""
    before_text: str = ""
    breaks: tuple[str, ...] = ()
    """What may end unconstrained text, and bring more reasoning."""

    read: Callable[[Scanner], Awaitable[bool]] | None = None
    """Passes whatever stands between the parts of an unconstrained answer, and says whether
    reasoning comes next. It must pass any of `breaks`."""

    async def opens(self, text: Scanner) -> bool:
        return await (text.take(self.opening) if self.read is None else self.read(text))
