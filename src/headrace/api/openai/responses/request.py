"""A response's request, checked once and turned into the server's own."""

import dataclasses
from collections.abc import Iterator
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from headrace.api import chat_parts
from headrace.api.chat_parts import Effort, ToolName, required
from headrace.api.openai.logprobs import TopCount
from headrace.api.openai.responses.items import Item, full_name
from headrace.api.route import body_as
from headrace.core.generation import Chat, GenerateRequest, JsonFormat, Message, Tool, ToolUse
from headrace.text.request_options import RequestOptions
from headrace.text.unsupported import unsupported

# `max_tokens` is chat's name, which would else be passed over.
_NOT_BUILT = ("background", "conversation", "prompt", "context_management", "max_tokens")
_LOGPROBS = "message.output_text.logprobs"

_TokenLimit = Annotated[int, Meta(ge=1, le=2**31 - 1)]
_Metadata = dict[Annotated[str, Meta(max_length=64)], Annotated[str, Meta(max_length=512)]]


class FunctionTool(msgspec.Struct, omit_defaults=True):
    type: str
    name: ToolName | None = None
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = None


class ResponseTool(FunctionTool):
    tools: list[FunctionTool] | None = None
    """Of a namespace."""


class NamedTool(msgspec.Struct, omit_defaults=True):
    type: str
    name: str | None = None
    namespace: str | None = None


class ResponseToolChoice(NamedTool):
    mode: Literal["auto", "required"] | None = None
    tools: list[NamedTool] | None = None


class TextFormat(msgspec.Struct, omit_defaults=True):
    type: Literal["text", "json_object", "json_schema"]
    name: str | None = None
    description: str | None = None
    schema: dict[str, Any] | None = None
    strict: bool | None = None


class TextConfig(msgspec.Struct):
    format: TextFormat | None = None
    verbosity: Literal["low", "medium", "high"] | None = None


class Reasoning(msgspec.Struct):
    effort: Effort | None = None


class ResponseBody(RequestOptions, kw_only=True):
    model: str
    input: str | list[Item] | None = None
    instructions: str | None = None
    max_tokens: _TokenLimit | None = msgspec.field(default=None, name="max_output_tokens")
    previous_response_id: str | None = None
    store: bool | None = None
    stream: bool | None = None
    tools: list[ResponseTool] | None = None
    tool_choice: Literal["none", "auto", "required"] | ResponseToolChoice | None = None
    parallel_tool_calls: bool | None = None
    text: TextConfig | None = None
    reasoning: Reasoning | None = None
    include: list[str] | None = None
    top_logprobs: TopCount | None = None
    metadata: Annotated[_Metadata, Meta(max_length=16)] | None = None
    # vLLM's
    chat_template_kwargs: dict[str, Any] | None = None

    def items(self) -> list[Item]:
        if isinstance(self.input, str):
            return [Item(role="user", content=self.input)]
        if self.previous_response_id is None and not self.instructions:
            required(self.input or None, "input")
        return self.input or []

    def functions(self) -> Iterator[tuple[str | None, str, FunctionTool]]:
        """Each with its namespace and its name there."""
        for place, tool in enumerate(self.tools or ()):
            path = f"tools[{place}]"
            if tool.type != "namespace":
                yield None, _function_name(tool, path), tool
                continue
            namespace = required(tool.name, f"{path}.name")
            for number, inner in enumerate(required(tool.tools, f"{path}.tools")):
                yield namespace, _function_name(inner, f"{path}.tools[{number}]"), inner


def parse_response(data: bytes) -> ResponseBody:
    body = body_as(ResponseBody, data, lacks=_NOT_BUILT)
    if body.text is not None and body.text.verbosity not in (None, "medium"):
        raise unsupported("text.verbosity")
    return body


def request_of(body: ResponseBody, conversation: tuple[Message, ...]) -> GenerateRequest:
    instructions = [Message("system", body.instructions)] if body.instructions else []
    effort = body.reasoning.effort if body.reasoning else None
    chat = Chat(
        chat_parts.with_one_system_message([*instructions, *conversation]),
        _tool_use(body),
        chat_parts.template_variables(effort, body.chat_template_kwargs),
    )
    request = chat_parts.one_answer(body, chat, _format(body.text.format if body.text else None))
    if body.top_logprobs or _LOGPROBS in (body.include or ()):
        return dataclasses.replace(request, top_logprobs=body.top_logprobs or 0)
    return request


def _format(format: TextFormat | None) -> JsonFormat | None:
    if format is None or format.type == "text":
        return None
    if format.type == "json_object":
        return JsonFormat()
    required(format.name, "text.format.name")
    return JsonFormat(required(format.schema, "text.format.schema"))


def _tool_use(body: ResponseBody) -> ToolUse:
    tools = [
        Tool(full_name(namespace, name), each.description, each.parameters, bool(each.strict))
        for namespace, name, each in body.functions()
    ]
    choice, parallel = body.tool_choice or "auto", body.parallel_tool_calls is not False
    if isinstance(choice, str):
        return chat_parts.tool_use_of(tools, choice, None, parallel)
    if choice.type != "allowed_tools":
        name = full_name(choice.namespace, _function_name(choice, "tool_choice"))
        return chat_parts.tool_use_of(tools, "required", [name], parallel=False)
    names = [
        full_name(each.namespace, _function_name(each, f"tool_choice.tools[{place}]"))
        for place, each in enumerate(required(choice.tools, "tool_choice.tools"))
    ]
    return chat_parts.tool_use_of(tools, required(choice.mode, "tool_choice.mode"), names, parallel)


def _function_name(tool: FunctionTool | NamedTool, path: str) -> str:
    if tool.type != "function":
        raise chat_parts.hosted_tool(tool.type, path)
    return required(tool.name, f"{path}.name")
