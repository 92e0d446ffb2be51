"""What the three formats of a chat have in common, once their field names are gone."""

import dataclasses
import itertools
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta

from headrace.core.errors import InvalidRequestError, UnsupportedOptionError, quoted
from headrace.core.generation import (
    Chat,
    Format,
    GenerateRequest,
    Image,
    Message,
    Tool,
    ToolCall,
    ToolUse,
)
from headrace.text.request_options import RequestOptions
from headrace.text.unsupported import unsupported

_T = TypeVar("_T")

ToolName = Annotated[str, Meta(min_length=1, max_length=256)]
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]


def required(value: _T | None, path: str) -> _T:
    if value is None:
        raise InvalidRequestError(f"The field '{path}' is required.", path)
    return value


def unsupported_type(type: str, path: str, instead: str) -> UnsupportedOptionError:
    return UnsupportedOptionError(
        f"'{path}.type' is {quoted(type)}, which is not supported. {instead}", f"{path}.type"
    )


def hosted_tool(type: str, path: str) -> UnsupportedOptionError:
    return unsupported_type(type, path, "A tool must be a function that the client runs.")


def content_of(parts: Iterable[str | Image]) -> str | tuple[str | Image, ...]:
    """Texts that stand side by side are joined by newlines."""
    joined: list[str | Image] = []
    for is_text, group in itertools.groupby(parts, lambda part: isinstance(part, str)):
        run = list(group)
        joined += ["\n".join(map(str, run))] if is_text else run
    return tuple(joined) if any(isinstance(p, Image) for p in joined) else "".join(map(str, joined))


def tool_call(id: str, name: str, arguments: str | dict[str, Any] | None) -> ToolCall:
    given = arguments or "{}"
    return ToolCall(
        id, name, given if isinstance(given, str) else msgspec.json.encode(given).decode()
    )


def with_one_system_message(messages: Sequence[Message]) -> tuple[Message, ...]:
    """Agents open with several, and many templates take only the first."""
    opening = list(
        itertools.takewhile(
            lambda each: each.role in ("system", "developer") and isinstance(each.content, str),
            messages,
        )
    )
    if len(opening) < 2:
        return tuple(messages)
    text = "\n\n".join(str(each.content) for each in opening)
    return (Message("system", text), *messages[len(opening) :])


def tool_use_of(
    tools: Sequence[Tool],
    mode: Literal["none", "auto", "required"],
    allowed: Sequence[str] | None,
    parallel: bool,
    choice_field: str = "tool_choice",
) -> ToolUse:
    names: set[str] = set()
    for tool in tools:
        if tool.name in names:
            raise InvalidRequestError(f"Two tools have the name {quoted(tool.name)}.", "tools")
        names.add(tool.name)
    if unknown := [name for name in allowed or () if name not in names]:
        raise InvalidRequestError(
            f"'{choice_field}' names {quoted(unknown[0])}, which is not among the tools.",
            choice_field,
        )
    if not (names if allowed is None else allowed):
        if mode == "required":
            raise InvalidRequestError(
                f"'{choice_field}' asks for a call, but there is no tool to call.", choice_field
            )
        return ToolUse(tuple(tools), "none") if tools else ToolUse()
    return ToolUse(tuple(tools), mode, None if allowed is None else tuple(allowed), parallel)


def template_variables(effort: Effort | None, given: dict[str, Any] | None) -> dict[str, Any]:
    """Some templates take an effort, and others only a switch."""
    if effort is None:
        return given or {}
    return {"enable_thinking": effort != "none"} | (given or {}) | {"reasoning_effort": effort}


def one_answer(options: RequestOptions, chat: Chat, format: Format | None) -> GenerateRequest:
    """For a protocol that has no room for several choices, and its own field for a format."""
    request = options.request(chat, default_max_tokens=None)
    if request.choices > 1:
        raise unsupported("n")
    if format is None:
        return request
    if request.format is not None:
        raise InvalidRequestError("Two fields give the answer a format. Leave one out.")
    return dataclasses.replace(request, format=format)
