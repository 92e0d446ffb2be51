"""How one model chats: its templates, and the forms of its calls and its reasoning."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from headrace.core.errors import InvalidRequestError, quoted
from headrace.core.generation import Chat, Message
from headrace.text.chat_template import ChatTemplate
from headrace.text.forms.json_call import BARE
from headrace.text.forms.registry import CALL_FORMS, REASONING_FORMS
from headrace.text.inline_tools import with_tools_inline
from headrace.text.template_messages import messages_as_mappings, tool_as_mapping
from headrace.text.template_probe import probe

_OWN_VARIABLES = ("messages", "tools", "add_generation_prompt", "continue_final_message")
# Its space shows whether the template trims a message.
_CONTINUATION = "HEADRACE_CONTINUES_HERE "
_PLAIN_NAME = re.compile(r"[\w.-]+", re.ASCII)


class ChatStyle:
    def __init__(
        self,
        sources: Mapping[str, str],
        named_tokens: Mapping[str, str],
        tool_call_parser: str | None,
        reasoning_parser: str | None,
    ) -> None:
        """`sources` has the templates by transformers' names for them. Raises OperatorError."""
        self._templates = {}
        evidence = ""
        for name in ("default", "tool_use"):
            if name in sources:
                template = ChatTemplate(sources[name], named_tokens)
                habits, sample = probe(template)
                self._templates[name] = template, habits
                evidence += f"{sources[name]}\n{sample}\n"
        self.can_chat = "default" in self._templates
        self.call_form = CALL_FORMS.find(tool_call_parser, evidence)
        self.reasoning_form = REASONING_FORMS.find(reasoning_parser, evidence)
        forms = (self.call_form, self.reasoning_form)
        self.stop_markers = [marker for form in forms if form for marker in form.stop_markers]

    def render(self, chat: Chat) -> str:
        if not self.can_chat:
            raise InvalidRequestError(
                "This model has no chat template. Ask it for a plain completion, "
                "or start the server with --chat-template.",
                "messages",
            )
        if not chat.messages:
            raise InvalidRequestError("A chat needs at least one message.", "messages")
        for name in _OWN_VARIABLES:
            if name in chat.template_variables:
                field = "chat_template_kwargs"
                raise InvalidRequestError(f"'{name}' is a field of its own, not of {field}.", field)
        if not chat.continue_final_message:
            return self._render(chat, chat.messages, chat.add_generation_prompt)
        *earlier, final = chat.messages
        text = self._render(chat, [*earlier, _marked(final)], add_generation_prompt=False)
        before, mark, after = text.rpartition(_CONTINUATION.strip())
        if not mark:
            raise InvalidRequestError(
                "The final message cannot be continued: the model's chat template leaves it out.",
                "continue_final_message",
            )
        return before if after.startswith(" ") else before.rstrip()

    def _render(self, chat: Chat, messages: Sequence[Message], add_generation_prompt: bool) -> str:
        tools = chat.tool_use.tools
        name = "tool_use" if tools and "tool_use" in self._templates else "default"
        template, habits = self._templates[name]
        if tools or any(each.tool_calls or each.role == "tool" for each in messages):
            messages = with_tools_inline(messages, tools, self.call_form or BARE, habits)
        variables = {
            **chat.template_variables,
            "messages": messages_as_mappings(messages, habits),
            "tools": list(map(tool_as_mapping, tools)) if tools and habits.shows_tools else None,
            "add_generation_prompt": add_generation_prompt,
        }
        try:
            text = template.render(variables)
        except Exception as error:  # a template is a program, and can fail in any way
            raise InvalidRequestError(
                f"The model's chat template rejects these messages: {str(error)[:500]}", "messages"
            ) from None
        # As where a template puts them before the user's last message, and there is none.
        if tools and _PLAIN_NAME.fullmatch(last := tools[-1].name) and last not in text:
            raise InvalidRequestError(
                f"With these messages, the chat template leaves out the tool {quoted(last)}.",
                "tools",
            )
        return text


def _marked(message: Message) -> Message:
    content = message.content
    if message.tool_calls:
        raise InvalidRequestError(
            "A final message with tool calls cannot be continued.", "continue_final_message"
        )
    if isinstance(content, str):
        return replace(message, content=content + _CONTINUATION)
    return replace(message, content=(*content, _CONTINUATION))
