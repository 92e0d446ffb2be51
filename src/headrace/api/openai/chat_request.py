"""A chat completion's request, checked once and turned into the server's own."""

import dataclasses
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from headrace.api import chat_parts
from headrace.api.answering import Call
from headrace.api.chat_parts import Effort, ToolName, required
from headrace.api.images import image_at
from headrace.api.openai.chunks import StreamOptions
from headrace.api.openai.logprobs import TopCount
from headrace.api.route import body_as
from headrace.core.errors import InvalidRequestError
from headrace.core.generation import Chat, Image, Message, Tool, ToolCall, ToolUse
from headrace.text.request_options import RequestOptions
from headrace.text.unsupported import unsupported


class ImageUrl(msgspec.Struct):
    url: str


class ContentPart(msgspec.Struct):
    type: str
    text: str | None = None
    refusal: str | None = None
    image_url: ImageUrl | str | None = None


class FunctionCall(msgspec.Struct):
    name: str
    arguments: str | dict[str, Any] | None = None


class ChatToolCall(msgspec.Struct):
    id: str
    type: str = "function"
    function: FunctionCall | None = None


class ChatMessage(msgspec.Struct):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[ContentPart] | None = None
    name: str | None = None
    refusal: str | None = None
    tool_calls: list[ChatToolCall] | None = None
    tool_call_id: str | None = None
    function_call: FunctionCall | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    audio: dict[str, Any] | None = None


class Function(msgspec.Struct):
    name: ToolName
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = None

    def tool(self) -> Tool:
        return Tool(self.name, self.description, self.parameters, bool(self.strict))


class ChatTool(msgspec.Struct):
    type: str = "function"
    function: Function | None = None


class AllowedTools(msgspec.Struct):
    mode: Literal["auto", "required"]
    tools: list[ChatTool]


class ChatToolChoice(ChatTool):
    allowed_tools: AllowedTools | None = None


class ChatCompletionBody(RequestOptions, kw_only=True):
    model: str
    messages: Annotated[list[ChatMessage], Meta(min_length=1)]
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    tools: list[ChatTool] | None = None
    tool_choice: Literal["none", "auto", "required"] | ChatToolChoice | None = None
    parallel_tool_calls: bool | None = None
    functions: list[Function] | None = None
    function_call: Literal["none", "auto"] | Function | None = None
    reasoning_effort: Effort | None = None
    logprobs: bool | None = None
    top_logprobs: TopCount | None = None
    # vLLM's
    prompt_logprobs: TopCount | None = None
    include_reasoning: bool | None = None
    chat_template_kwargs: dict[str, Any] | None = None
    add_generation_prompt: bool | None = None
    continue_final_message: bool | None = None


def parse_chat_completion(data: bytes) -> tuple[ChatCompletionBody, Call]:
    body = body_as(ChatCompletionBody, data)
    if body.top_logprobs and not body.logprobs:
        raise InvalidRequestError("'top_logprobs' needs 'logprobs' to be true.", "top_logprobs")
    if body.stream and body.prompt_logprobs is not None:
        raise InvalidRequestError("'prompt_logprobs' cannot be streamed.", "prompt_logprobs")
    request = body.request(chat_of(body), default_max_tokens=None)
    if is_scored := bool(body.logprobs) or body.prompt_logprobs is not None:
        top = (body.top_logprobs or 0) if body.logprobs else None
        request = dataclasses.replace(
            request, top_logprobs=top, prompt_top_logprobs=body.prompt_logprobs
        )
    return body, Call(body.model, (request,), bool(body.stream), is_heavy=is_scored)


def chat_of(body: ChatCompletionBody) -> Chat:
    continues = bool(body.continue_final_message)
    if continues and body.add_generation_prompt:
        raise InvalidRequestError(
            "'continue_final_message' and 'add_generation_prompt' cannot both be true.",
            "continue_final_message",
        )
    messages: list[Message] = []
    for place, given in enumerate(body.messages):
        messages.append(_message(given, place, messages[-1] if messages else None))
    return Chat(
        tuple(messages),
        _function_use(body) if body.functions else _tool_use(body),
        chat_parts.template_variables(body.reasoning_effort, body.chat_template_kwargs),
        add_generation_prompt=body.add_generation_prompt is not False and not continues,
        continue_final_message=continues,
    )


def _message(given: ChatMessage, place: int, previous: Message | None) -> Message:
    path = f"messages[{place}]"
    if given.audio:
        raise unsupported(f"{path}.audio")
    if given.content is None and given.role not in ("assistant", "function"):
        required(None, f"{path}.content")
    parts = given.content or given.refusal or ""
    content = parts if isinstance(parts, str) else _content(parts, f"{path}.content")
    if given.role == "assistant":
        reasoning = given.reasoning or given.reasoning_content
        return Message("assistant", content, given.name, _calls(given, place), None, reasoning)
    if given.role == "tool":
        answered = required(given.tool_call_id, f"{path}.tool_call_id")
        return Message("tool", content, given.name, tool_call_id=answered)
    if given.role == "function":
        calls = previous.tool_calls if previous else ()
        answered = calls[-1].id if calls else _made_up_id(place)
        return Message("tool", content, given.name, tool_call_id=answered)
    return Message(given.role, content, given.name)


def _content(parts: list[ContentPart], path: str) -> str | tuple[str | Image, ...]:
    return chat_parts.content_of(_part(each, f"{path}[{at}]") for at, each in enumerate(parts))


def _part(part: ContentPart, path: str) -> str | Image:
    if part.type == "text":
        return required(part.text, f"{path}.text")
    if part.type == "refusal":
        return required(part.refusal, f"{path}.refusal")
    if part.type == "image_url":
        where = required(part.image_url, f"{path}.image_url")
        return image_at(where if isinstance(where, str) else where.url, f"{path}.image_url")
    raise chat_parts.unsupported_type(part.type, path, "A part is 'text' or 'image_url'.")


def _calls(message: ChatMessage, place: int) -> tuple[ToolCall, ...]:
    calls = []
    for number, call in enumerate(message.tool_calls or ()):
        path = f"messages[{place}].tool_calls[{number}]"
        if call.type != "function":
            raise chat_parts.hosted_tool(call.type, path)
        calls.append(_call(call.id, required(call.function, f"{path}.function")))
    if message.function_call is not None:
        calls.append(_call(_made_up_id(place), message.function_call))
    return tuple(calls)


def _call(id: str, function: FunctionCall) -> ToolCall:
    return chat_parts.tool_call(id, function.name, function.arguments)


def _made_up_id(place: int) -> str:
    """The older form of call has none. Mistral's templates want nine letters and digits."""
    return f"call{place:05d}"


def _tool_use(body: ChatCompletionBody) -> ToolUse:
    if isinstance(body.function_call, Function):
        required(None, "functions")
    tools, choice = _tools(body.tools or [], "tools"), body.tool_choice or "auto"
    parallel = body.parallel_tool_calls is not False
    if isinstance(choice, str):
        return chat_parts.tool_use_of(tools, choice, None, parallel)
    if choice.type == "allowed_tools":
        allowed = required(choice.allowed_tools, "tool_choice.allowed_tools")
        names = [each.name for each in _tools(allowed.tools, "tool_choice.allowed_tools.tools")]
        return chat_parts.tool_use_of(tools, allowed.mode, names, parallel)
    name = _tool(choice, "tool_choice").name
    return chat_parts.tool_use_of(tools, "required", [name], parallel=False)


def _function_use(body: ChatCompletionBody) -> ToolUse:
    if body.tools or body.tool_choice not in (None, "auto"):
        raise InvalidRequestError(
            "'functions' cannot stand beside 'tools' or 'tool_choice', which replace it.",
            "functions",
        )
    tools, choice = [each.tool() for each in body.functions or ()], body.function_call or "auto"
    if isinstance(choice, str):
        return chat_parts.tool_use_of(tools, choice, None, parallel=False)
    return chat_parts.tool_use_of(tools, "required", [choice.name], False, "function_call")


def _tools(tools: list[ChatTool], path: str) -> list[Tool]:
    return [_tool(each, f"{path}[{place}]") for place, each in enumerate(tools)]


def _tool(tool: ChatTool, path: str) -> Tool:
    if tool.type != "function":
        raise chat_parts.hosted_tool(tool.type, path)
    return required(tool.function, f"{path}.function").tool()
