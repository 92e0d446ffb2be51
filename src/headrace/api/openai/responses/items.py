"""A response's input items, as the messages of a chat."""

import itertools
from collections.abc import Callable, Iterable
from typing import Any, Literal

import msgspec

from headrace.api import chat_parts
from headrace.api.chat_parts import required
from headrace.api.images import image_at
from headrace.core.generation import Image, Message
from headrace.text.unsupported import unsupported


class ItemPart(msgspec.Struct):
    type: str
    text: str | None = None
    refusal: str | None = None
    image_url: str | None = None
    file_id: str | None = None


class Item(msgspec.Struct):
    type: str | None = None
    id: str | None = None
    role: Literal["system", "developer", "user", "assistant"] | None = None
    content: str | list[ItemPart] | None = None
    summary: list[ItemPart] | None = None
    call_id: str | None = None
    name: str | None = None
    namespace: str | None = None
    # Some hosted tools' items have objects in these two, and are to be refused for their type.
    arguments: str | dict[str, Any] | None = None
    output: str | list[ItemPart] | dict[str, Any] | None = None


FindItem = Callable[[str, str], Item]
"""Gives the stored item with this id, or raises an error that names this path."""


def full_name(namespace: str | None, name: str) -> str:
    """Chat templates know no namespaces."""
    return f"{namespace}__{name}" if namespace else name


def messages_of(items: Iterable[Item], find: FindItem) -> list[Message]:
    """The reasoning, text and calls of an assistant's turn come as separate items."""
    pieces = (_message(item, f"input[{place}]", find) for place, item in enumerate(items))
    messages: list[Message] = []
    for is_turn, group in itertools.groupby(pieces, lambda each: each.role == "assistant"):
        run = list(group)
        messages += [_joined(run)] if is_turn else run
    return messages


def _message(item: Item, path: str, find: FindItem) -> Message:
    is_bare = item.type is None and item.role is None and item.id is not None
    if item.type == "item_reference" or is_bare:
        item = find(required(item.id, f"{path}.id"), f"{path}.id")
    match item.type:
        case None | "message":
            role = required(item.role, f"{path}.role")
            return Message(role, _content(item.content, f"{path}.content"))
        case "reasoning":
            reasoning = _content(item.content or item.summary or "", f"{path}.content")
            return Message(
                "assistant", "", reasoning=reasoning if isinstance(reasoning, str) else ""
            )
        case "function_call":
            call = chat_parts.tool_call(
                required(item.call_id, f"{path}.call_id"),
                full_name(item.namespace, required(item.name, f"{path}.name")),
                item.arguments,
            )
            return Message("assistant", "", tool_calls=(call,))
        case "function_call_output":
            if isinstance(item.output, dict):
                raise unsupported(f"{path}.output")
            content = _content(item.output, f"{path}.output")
            return Message("tool", content, tool_call_id=required(item.call_id, f"{path}.call_id"))
    raise chat_parts.unsupported_type(
        str(item.type), path, "An item is a message, reasoning, a function's call or its output."
    )


def _joined(pieces: list[Message]) -> Message:
    contents = ((m.content,) if isinstance(m.content, str) else m.content for m in pieces)
    return Message(
        "assistant",
        chat_parts.content_of(part for parts in contents for part in parts if part),
        tool_calls=tuple(call for each in pieces for call in each.tool_calls),
        reasoning="\n".join(each.reasoning for each in pieces if each.reasoning) or None,
    )


def _content(given: str | list[ItemPart] | None, path: str) -> str | tuple[str | Image, ...]:
    if isinstance(given, str):
        return given
    parts = enumerate(required(given, path))
    return chat_parts.content_of(_part(part, f"{path}[{place}]") for place, part in parts)


def _part(part: ItemPart, path: str) -> str | Image:
    if part.type in ("input_text", "output_text", "reasoning_text", "summary_text", "text"):
        return required(part.text, f"{path}.text")
    if part.type == "refusal":
        return required(part.refusal, f"{path}.refusal")
    if part.type != "input_image":
        raise chat_parts.unsupported_type(part.type, path, "A part is text or 'input_image'.")
    if part.file_id is not None:
        raise unsupported(f"{path}.file_id")
    return image_at(required(part.image_url, f"{path}.image_url"), f"{path}.image_url")
