"""Anthropic's request, checked once and turned into the server's own."""

import dataclasses
from collections.abc import Iterator
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from headrace.api import chat_parts
from headrace.api.chat_parts import Effort, ToolName, required
from headrace.api.images import image_at
from headrace.api.route import body_as
from headrace.core.generation import (
    Chat,
    GenerateRequest,
    Image,
    JsonFormat,
    Message,
    Tool,
    ToolUse,
)
from headrace.core.images import image_from_base64
from headrace.text.request_options import RequestOptions
from headrace.text.unsupported import unsupported

# `stop` is OpenAI's name, which would else be passed over.
_NOT_BUILT = ("container", "mcp_servers", "compaction", "thread", "stop")
# Claude Code opens its system prompt with this line, which changes from one request to the next.
# It is for Anthropic's accounts, and would keep all that follows out of the prefix cache.
_BILLING_LINE = "x-anthropic-billing-header:"

_Stops = Annotated[list[Annotated[str, Meta(max_length=256)]], Meta(max_length=64)]


class BlockSource(msgspec.Struct):
    type: str
    data: str | None = None
    url: str | None = None


class InnerBlock(msgspec.Struct):
    type: str
    text: str | None = None
    source: BlockSource | str | None = None
    title: str | None = None
    citations: Any = None


class ContentBlock(InnerBlock):
    thinking: str | None = None
    id: str | None = None
    name: str | None = None
    input: dict[str, Any] | None = None
    tool_use_id: str | None = None
    content: str | list[InnerBlock] | dict[str, Any] | None = None
    is_error: bool | None = None


class Turn(msgspec.Struct):
    role: Literal["user", "assistant", "system"]
    content: str | list[ContentBlock]


class AnthropicTool(msgspec.Struct):
    name: ToolName | None = None
    type: str | None = None
    description: str | None = None
    input_schema: dict[str, Any] | None = None
    input_examples: list[Any] | None = None
    strict: bool | None = None


class AnthropicToolChoice(msgspec.Struct):
    type: Literal["auto", "any", "tool", "none"] = "auto"
    name: str | None = None
    disable_parallel_tool_use: bool | None = None


class Thinking(msgspec.Struct):
    type: Literal["enabled", "adaptive", "between_tools", "disabled"]


class OutputFormat(msgspec.Struct):
    type: Literal["json_schema"]
    schema: dict[str, Any]


class OutputConfig(msgspec.Struct):
    effort: Effort | None = None
    format: OutputFormat | None = None


class ContextEdit(msgspec.Struct):
    type: str
    keep: Any = None


class ContextManagement(msgspec.Struct):
    edits: list[ContextEdit] | None = None


class MessagesBody(RequestOptions, kw_only=True):
    model: str
    messages: Annotated[list[Turn], Meta(min_length=1)]
    system: str | list[InnerBlock] | None = None
    stop: _Stops | None = msgspec.field(default=None, name="stop_sequences")
    stream: bool | None = None
    tools: list[AnthropicTool] | None = None
    tool_choice: AnthropicToolChoice | None = None
    thinking: Thinking | None = None
    output_config: OutputConfig | None = None
    output_format: OutputFormat | None = None
    """The beta's name for output_config.format."""

    context_management: ContextManagement | None = None
    # vLLM's
    chat_template_kwargs: dict[str, Any] | None = None


def parse_messages(data: bytes) -> tuple[MessagesBody, GenerateRequest]:
    body = body_as(MessagesBody, data, lacks=_NOT_BUILT)
    _refuse_context_edits(body.context_management)
    config = body.output_config or OutputConfig()
    thinks = body.thinking is not None and body.thinking.type != "disabled"
    variables = {"enable_thinking": thinks} | (body.chat_template_kwargs or {})
    messages = chat_parts.with_one_system_message([*_messages(body)])
    last = messages[-1]
    is_prefilled = last.role == "assistant" and not last.tool_calls
    if is_prefilled and not last.content:
        messages, is_prefilled = messages[:-1], False
    chat = Chat(
        messages,
        _tool_use(body.tools or [], body.tool_choice or AnthropicToolChoice()),
        chat_parts.template_variables(config.effort, variables),
        add_generation_prompt=not is_prefilled,
        continue_final_message=is_prefilled,
    )
    format = config.format or body.output_format
    request = chat_parts.one_answer(body, chat, JsonFormat(format.schema) if format else None)
    sampling = dataclasses.replace(request.sampling, may_shorten=True)
    return body, dataclasses.replace(request, sampling=sampling)


def _refuse_context_edits(management: ContextManagement | None) -> None:
    for place, edit in enumerate(management.edits or () if management else ()):
        if not (edit.type.startswith("clear_thinking") and edit.keep in ("all", {"type": "all"})):
            raise unsupported(f"context_management.edits[{place}]")


def _messages(body: MessagesBody) -> Iterator[Message]:
    parts = _parts(body.system or [], "system")
    kept = [p for p in parts if isinstance(p, Image) or not _is_billing_line(p)]
    if kept:
        yield Message("system", chat_parts.content_of(kept))
    for place, turn in enumerate(body.messages):
        if isinstance(turn.content, str):
            yield Message(turn.role, turn.content)
        else:
            yield from _turn(turn.role, turn.content, f"messages[{place}].content")


def _is_billing_line(text: str) -> bool:
    return text.startswith(_BILLING_LINE) and "\n" not in text.strip()


def _turn(role: str, blocks: list[ContentBlock], blocks_path: str) -> Iterator[Message]:
    """Each tool result is a message of its own, before the rest of the turn."""
    parts: list[str | Image] = []
    calls, thoughts, has_results = [], [], False
    for place, block in enumerate(blocks):
        path = f"{blocks_path}[{place}]"
        if block.type == "tool_result" and role == "user":
            has_results = True
            yield _result(block, path)
        elif block.type == "tool_use" and role == "assistant":
            id, name = required(block.id, f"{path}.id"), required(block.name, f"{path}.name")
            calls.append(chat_parts.tool_call(id, name, block.input))
        elif block.type == "thinking":
            thoughts.append(required(block.thinking, f"{path}.thinking"))
        elif block.type != "redacted_thinking":  # Only Anthropic's own models can read it.
            parts.append(_part(block, path))
    if parts or not has_results:
        content, reasoning = chat_parts.content_of(parts), "\n".join(thoughts) or None
        yield Message(role, content, tool_calls=tuple(calls), reasoning=reasoning)


def _result(block: ContentBlock, path: str) -> Message:
    if isinstance(block.content, dict):
        raise unsupported(f"{path}.content")
    parts = _parts(block.content or [], f"{path}.content")
    # No chat template has a field for a failure.
    content = chat_parts.content_of(["Error:", *parts] if block.is_error else parts)
    return Message("tool", content, tool_call_id=required(block.tool_use_id, f"{path}.tool_use_id"))


def _parts(content: str | list[InnerBlock], path: str) -> list[str | Image]:
    if isinstance(content, str):
        return [content]
    return [_part(block, f"{path}[{place}]") for place, block in enumerate(content)]


def _part(block: InnerBlock, path: str) -> str | Image:
    if block.type == "text":
        return required(block.text, f"{path}.text")
    if block.type not in ("image", "document"):
        raise chat_parts.unsupported_type(block.type, path, "Here a block is 'text' or 'image'.")
    source = required(
        block.source if isinstance(block.source, BlockSource) else None, f"{path}.source"
    )
    if isinstance(block.citations, dict) and block.citations.get("enabled"):
        raise unsupported(f"{path}.citations")
    path += ".source"
    match block.type, source.type:
        case "image", "base64":
            return image_from_base64(required(source.data, f"{path}.data"), path)
        case "image", "url":
            return image_at(required(source.url, f"{path}.url"), path)
        case "document", "text":
            text = required(source.data, f"{path}.data")
            return f"{block.title}\n{text}" if block.title else text
    raise chat_parts.unsupported_type(
        source.type, path, "An image's is 'base64' or 'url', and a document's is 'text'."
    )


def _tool_use(given: list[AnthropicTool], choice: AnthropicToolChoice) -> ToolUse:
    tools = [_tool(each, f"tools[{place}]") for place, each in enumerate(given)]
    if choice.type == "tool":
        name = required(choice.name, "tool_choice.name")
        return chat_parts.tool_use_of(tools, "required", [name], parallel=False)
    parallel = not choice.disable_parallel_tool_use
    return chat_parts.tool_use_of(
        tools, "required" if choice.type == "any" else choice.type, None, parallel
    )


def _tool(tool: AnthropicTool, path: str) -> Tool:
    if tool.type is not None and tool.type != "custom":
        raise chat_parts.hosted_tool(tool.type, path)
    schema = required(tool.input_schema, f"{path}.input_schema")
    if tool.input_examples:
        schema = schema | {"examples": tool.input_examples}
    return Tool(required(tool.name, f"{path}.name"), tool.description, schema, bool(tool.strict))
