"""A chat's messages as the dictionaries that a template reads, in the shape that it takes."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from headrace.core.errors import InvalidRequestError, UnsupportedOptionError, quoted
from headrace.core.generation import Image, Message, Tool, ToolCall
from headrace.text.forms.scanner import decode_json

_SHORT_ID = re.compile("[A-Za-z0-9]{9}")


@dataclass(frozen=True)
class Habits:
    """Of one template."""

    knows_developer: bool = False
    shows_system: bool = False
    list_roles: frozenset[str] = frozenset()
    """Those whose content must be a list of parts, even for text."""

    image_roles: frozenset[str] = frozenset()
    reasoning_is_part: bool = False
    shows_tools: bool = False
    shows_calls: bool = False
    shows_parallel_calls: bool = True
    shows_calls_beside_text: bool = True
    takes_reasoning_beside_both: bool = True
    arguments_are_text: bool = False
    no_text_is_none: bool = False
    has_short_ids: bool = False


def tool_as_mapping(tool: Tool) -> dict[str, Any]:
    """Some templates fail on a tool that lacks a field."""
    function = {
        "name": tool.name,
        "description": tool.description or "",
        "parameters": tool.parameters or {"type": "object", "properties": {}},
    }
    return {"type": "function", "function": function}


def messages_as_mappings(messages: Sequence[Message], habits: Habits) -> list[dict[str, Any]]:
    names = {call.id: call.name for message in messages for call in message.tool_calls}
    mappings = []
    for message in messages if habits.shows_parallel_calls else _one_call_each(messages):
        mapping = _as_mapping(message, habits)
        if message.tool_call_id in names:
            mapping.setdefault("name", names[message.tool_call_id])
        mappings.append(mapping)
    return mappings


def arguments_of(call: ToolCall) -> dict[str, Any]:
    try:
        arguments = decode_json(call.arguments.strip() or "{}")
    except ValueError:
        arguments = None
    if not isinstance(arguments, dict):
        raise InvalidRequestError(
            f"The arguments of the tool call {quoted(call.id)} must be a JSON object.", "messages"
        )
    return arguments


def _as_mapping(message: Message, habits: Habits) -> dict[str, Any]:
    # OpenAI's newer name for the system role, which few models were trained on.
    is_system = message.role == "developer" and not habits.knows_developer
    role = "system" if is_system else message.role
    mapping: dict[str, Any] = {"role": role, "content": _content(message, role, habits)}
    if message.name is not None:
        mapping["name"] = message.name
    has_both = message.content and message.tool_calls
    if message.reasoning and (habits.takes_reasoning_beside_both or not has_both):
        mapping |= dict.fromkeys(("reasoning_content", "reasoning", "thinking"), message.reasoning)
    if message.tool_calls:
        mapping["tool_calls"] = [_call_as_mapping(call, habits) for call in message.tool_calls]
    if message.tool_call_id is not None:
        mapping["tool_call_id"] = _id(message.tool_call_id, habits)
    return mapping


def _content(message: Message, role: str, habits: Habits) -> str | list[dict[str, str]] | None:
    content = message.content
    has_thought = habits.reasoning_is_part and message.reasoning
    if not isinstance(content, str) and role not in habits.image_roles:
        where = f"in a {quoted(role)} message" if habits.image_roles else "at all"
        raise UnsupportedOptionError(
            f"This model takes no images {where}: its chat template would leave them out.",
            "messages",
        )
    if not content and message.tool_calls and habits.no_text_is_none:
        return None
    if isinstance(content, str) and role not in habits.list_roles and not has_thought:
        return content
    parts = [{"type": "thinking", "thinking": message.reasoning or ""}] if has_thought else []
    return parts + [
        {"type": "image"} if isinstance(part, Image) else {"type": "text", "text": part}
        for part in ([content] if isinstance(content, str) else content)
    ]


def _call_as_mapping(call: ToolCall, habits: Habits) -> dict[str, Any]:
    arguments = (call.arguments or "{}") if habits.arguments_are_text else arguments_of(call)
    function = {"name": call.name, "arguments": arguments}
    return {"id": _id(call.id, habits), "type": "function", "function": function}


def _id(given: str, habits: Habits) -> str:
    if not habits.has_short_ids or _SHORT_ID.fullmatch(given):
        return given
    return hashlib.blake2b(given.encode()).hexdigest()[:9]


def _one_call_each(messages: Sequence[Message]) -> Iterator[Message]:
    """Parallel calls as if they had been made in turn, each followed by its result."""
    place = 0
    while place < len(messages):
        message = messages[place]
        place += 1
        if len(message.tool_calls) <= 1:
            yield message
            continue
        results: dict[str | None, list[Message]] = {}
        while place < len(messages) and messages[place].role == "tool":
            results.setdefault(messages[place].tool_call_id, []).append(messages[place])
            place += 1
        for call in message.tool_calls:
            yield replace(message, tool_calls=(call,))
            yield from results.pop(call.id, ())
            message = replace(message, content="", reasoning=None)
        yield from (result for others in results.values() for result in others)
