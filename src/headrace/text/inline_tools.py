"""Writes into the messages' text whatever of tools their template would leave out."""

import json
from collections.abc import Sequence
from dataclasses import replace

from headrace.core.generation import Image, Message, Tool
from headrace.text.forms.form import CallForm
from headrace.text.template_messages import Habits, arguments_of, tool_as_mapping

_Content = str | tuple[str | Image, ...]


def with_tools_inline(
    messages: Sequence[Message], tools: Sequence[Tool], form: CallForm, habits: Habits
) -> list[Message]:
    written = [_with_calls(message, form, habits) for message in messages]
    if not habits.shows_calls:
        names = {call.id: call.name for message in messages for call in message.tool_calls}
        written = _with_results_from_user(written, names)
    if tools and not habits.shows_tools:
        description = _description(tools, form)
        first = written[0]
        if first.role in ("system", "developer"):
            written[0] = replace(first, content=_joined(first.content, description))
        elif habits.shows_system:
            written.insert(0, Message("system", description))
        else:
            written[0] = replace(first, content=_joined(description, first.content))
    return written


def _description(tools: Sequence[Tool], form: CallForm) -> str:
    lines = (json.dumps(tool_as_mapping(tool)["function"], ensure_ascii=False) for tool in tools)
    example = form.write([("TOOL_NAME", {"ARGUMENT_NAME": "VALUE"})])
    return "\n".join(["You have these tools:", *lines, "", "To call one, write:", example])


def _with_calls(message: Message, form: CallForm, habits: Habits) -> Message:
    is_shown = habits.shows_calls and (habits.shows_calls_beside_text or not message.content)
    if is_shown or not message.tool_calls:
        return message
    calls = form.write([(call.name, arguments_of(call)) for call in message.tool_calls])
    return replace(message, content=_joined(message.content, calls), tool_calls=())


def _with_results_from_user(messages: Sequence[Message], names: dict[str, str]) -> list[Message]:
    """They join the user's next words in one message, as many templates want roles to alternate."""
    written: list[Message] = []
    results: list[_Content] = []
    for message in messages:
        if message.role == "tool":
            name = names.get(message.tool_call_id or "") or message.name or "the tool"
            results += [f"The result of {name}:", message.content]
            continue
        if results and message.role == "user":
            message = replace(message, content=_joined(*results, message.content))
        elif results:
            written.append(Message("user", _joined(*results)))
        written.append(message)
        results = []
    return [*written, Message("user", _joined(*results))] if results else written


def _joined(*contents: _Content) -> _Content:
    if all(isinstance(each, str) for each in contents):
        return "\n\n".join(str(each) for each in contents if each)
    return tuple(
        part for each in contents for part in ((f"{each}\n\n",) if isinstance(each, str) else each)
    )
