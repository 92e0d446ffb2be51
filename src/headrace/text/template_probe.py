"""Learns a template's habits by rendering small chats, and seeing what comes through."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

from headrace.core.errors import OperatorError
from headrace.core.generation import Image, Message, Tool, ToolCall
from headrace.text.chat_template import ChatTemplate
from headrace.text.template_messages import Habits, messages_as_mappings, tool_as_mapping
from headrace.text.template_sandbox import TemplateLimitError

_WORD, _OTHER_WORD, _RESULT = "Quokka", "Numbat", "Dunnart"
_SCHEMA = {"type": "object", "properties": {"key": {"type": "string", "description": "A key."}}}
_TOOL = Tool("look_up", "Looks it up.", _SCHEMA)
_ASKING = Message("user", "Well?")
_CALLS = tuple(
    ToolCall(f"call_for_the_{word}", _TOOL.name, f'{{"key": "{word}"}}')
    for word in (_WORD, _OTHER_WORD)
)
_CALLING = Message("assistant", "", tool_calls=_CALLS[:1])
_RESULTS = [Message("tool", _RESULT, tool_call_id=call.id) for call in _CALLS]
# Of a value that the template printed as Python would, or encoded a second time.
_GARBLED = ("'type'", "'key'", r"\"key\"")


def probe(template: ChatTemplate) -> tuple[Habits, str]:
    """Also gives what the template makes of a chat with a tool and, if it can, a call."""
    trial = _Trial(template)
    source = template.source
    habits = Habits(knows_developer="'developer'" in source or '"developer"' in source)
    for role in ("user", "system", "assistant"):
        habits = _with_content_of(role, trial, habits)
    thought = Message("assistant", "So.", reasoning=_WORD)
    in_parts = replace(habits, reasoning_is_part=True)
    if trial.shows_only_with(in_parts, habits, [_ASKING, thought], _WORD):
        habits = in_parts
    sample = trial.render(habits, [_ASKING], _TOOL)
    habits = replace(
        habits,
        shows_system=trial.shows(habits, [Message("system", _WORD), _ASKING], _WORD),
        shows_tools=_TOOL.name in sample,
    )
    habits = _with_calls(trial, habits)
    if habits.shows_calls:
        habits = _with_content_of("tool", trial, habits)
        sample = trial.render(habits, [_ASKING, _CALLING, _RESULTS[0]], _TOOL)
    return habits, sample


class _Trial:
    def __init__(self, template: ChatTemplate) -> None:
        self._template = template

    def render(self, habits: Habits, messages: Sequence[Message], tool: Tool | None = None) -> str:
        """Nothing, if the template rejects them."""
        tools = tool and [tool_as_mapping(tool)]
        variables = {"messages": messages_as_mappings(messages, habits), "tools": tools}
        try:
            return self._template.render(variables)
        except TemplateLimitError as error:
            raise OperatorError(f"the chat template cannot be used: {error}") from None
        except Exception:  # a template is a program, and can fail in any way
            return ""

    def shows(self, habits: Habits, messages: Sequence[Message], *words: str) -> bool:
        texts = (self.render(habits, messages, tool) for tool in (None, _TOOL))
        return any(
            all(word in text for word in words) and not any(each in text for each in _GARBLED)
            for text in texts
        )

    def shows_only_with(
        self, changed: Habits, habits: Habits, messages: Sequence[Message], word: str
    ) -> bool:
        return self.shows(changed, messages, word) and not self.shows(habits, messages, word)


def _with_content_of(role: str, trial: _Trial, habits: Habits) -> Habits:
    def chat(content: str | tuple[str | Image, ...]) -> list[Message]:
        return {
            "system": [Message(role, content), _ASKING],
            "user": [Message(role, content)],
            "assistant": [_ASKING, Message(role, content), _ASKING],
            "tool": [_ASKING, _CALLING, replace(_RESULTS[0], content=content)],
        }[role]

    word = _RESULT
    as_list = replace(habits, list_roles=habits.list_roles | {role})
    if trial.shows_only_with(as_list, habits, chat(word), word):
        habits = as_list
    seeing = replace(habits, image_roles=habits.image_roles | {role})
    pictured = chat((word, Image("image/png", b"")))
    differs = trial.render(seeing, pictured) != trial.render(seeing, chat((word,)))
    return seeing if differs and trial.shows(seeing, pictured, word) else habits


def _with_calls(trial: _Trial, habits: Habits) -> Habits:
    as_lists = habits.list_roles | ({"tool"} if habits.list_roles else set())
    either = (False, True)
    choices = itertools.product((habits.list_roles, as_lists), either, either, either)
    for list_roles, has_short_ids, no_text_is_none, arguments_are_text in choices:
        tried = replace(
            habits,
            shows_calls=True,
            list_roles=list_roles,
            has_short_ids=has_short_ids,
            no_text_is_none=no_text_is_none,
            arguments_are_text=arguments_are_text,
        )
        if trial.shows(tried, [_ASKING, _CALLING, _RESULTS[0]], _WORD, _RESULT):
            break
    else:
        return habits
    parallel = [_ASKING, replace(_CALLING, tool_calls=_CALLS), *_RESULTS]
    talking = replace(_CALLING, content="Wait.")
    thinking = replace(talking, reasoning="Hm.")
    return replace(
        tried,
        shows_parallel_calls=trial.shows(tried, parallel, _WORD, _OTHER_WORD),
        shows_calls_beside_text=trial.shows(tried, [_ASKING, talking, _RESULTS[0]], _WORD),
        takes_reasoning_beside_both=bool(trial.render(tried, [_ASKING, thinking], _TOOL)),
    )
