"""A chat as the input `messages` holds it: a JSON list of messages."""

from typing import Annotated, Literal

import msgspec

from headrace.core.errors import InvalidRequestError
from headrace.core.generation import Chat, Message


class _Message(msgspec.Struct, forbid_unknown_fields=True):
    role: Literal["system", "developer", "user", "assistant"]
    content: str
    name: str | None = None


# Routes set these on any chat, for the templates that have a use for them.
_HINTS = {"enable_thinking", "reasoning_effort"}
_DECODER = msgspec.json.Decoder(Annotated[list[_Message], msgspec.Meta(min_length=1)])


def read_chat(text: str) -> Chat:
    try:
        messages = _DECODER.decode(text)
    except msgspec.MsgspecError as error:
        raise InvalidRequestError(
            f"Input 'messages' must be a JSON list of messages: {str(error)[:200]}.", "messages"
        ) from None
    return Chat(tuple(Message(each.role, each.content, each.name) for each in messages))


def beyond_json(chat: Chat) -> str | None:
    """The name of something in it that `write_chat` would lose."""
    messages = chat.messages
    used = {
        "tools": chat.tool_use.tools or chat.tool_use.mode == "required",
        "tool_calls": any(each.tool_calls or each.role == "tool" for each in messages),
        "image": any(not isinstance(each.content, str) for each in messages),
        "chat_template_kwargs": chat.template_variables.keys() - _HINTS,
        "continue_final_message": chat.continue_final_message,
        "add_generation_prompt": not chat.add_generation_prompt,
    }
    return next((name for name, is_used in used.items() if is_used), None)


def write_chat(chat: Chat) -> bytes:
    """Earlier reasoning is left out, as templates leave it out."""
    return msgspec.json.encode(
        [
            {"role": each.role, "content": each.content}
            | ({} if each.name is None else {"name": each.name})
            for each in chat.messages
        ]
    )
