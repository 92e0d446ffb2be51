"""What a request's answer may be made of. Its grammar and its reader both follow this."""

from dataclasses import dataclass

from headrace.core.errors import UnsupportedOptionError
from headrace.core.generation import Chat, Format, JsonFormat, Tool, ToolUse
from headrace.text.forms.form import CallForm, ReasoningForm
from headrace.text.forms.json_call import BARE


@dataclass(frozen=True, slots=True)
class Calls:
    form: CallForm
    tools: tuple[Tool, ...]
    """Those that may be called."""

    are_required: bool
    are_parallel: bool
    are_guided: bool
    """By a grammar, so that a call is sure to be well formed."""

    openings: tuple[str, ...]
    """What may stand before the first, under a grammar."""


@dataclass(frozen=True, slots=True)
class Outline:
    reasoning: ReasoningForm | None = None
    is_reasoning: bool = False
    """The prompt has opened it."""

    calls: Calls | None = None
    format: Format | None = None

    @property
    def is_guided(self) -> bool:
        return self.format is not None or (self.calls is not None and self.calls.are_guided)

    @property
    def markers(self) -> tuple[str, ...]:
        of_calls = self.calls.form.markers if self.calls else ()
        return (*of_calls, *(self.reasoning.markers if self.reasoning else ()))

    @property
    def may_be_spaced(self) -> bool:
        """Whether whitespace before the text or the calls can be told from the text itself."""
        is_exact = not isinstance(self.format, JsonFormat | None)
        return not (is_exact or (self.reasoning and self.reasoning.before_text))

    @property
    def trigger(self) -> str | None:
        """What ends the text and begins the calls, under a grammar that allows both."""
        if self.calls is None or self.calls.form.only_first or self.format is not None:
            return None
        return self.calls.form.trigger


def outline_of(
    chat: Chat,
    prompt_text: str,
    format: Format | None,
    call_form: CallForm | None,
    reasoning: ReasoningForm | None,
) -> Outline:
    calls = _calls(chat.tool_use, call_form, format)
    if reasoning is None:
        return Outline(calls=calls, format=format)
    if chat.continue_final_message:
        final = chat.messages[-1].content
        tail = final if isinstance(final, str) else ""
        is_open = tail.rfind(reasoning.opening) > tail.rfind(reasoning.closing)
        is_closed = not is_open
    else:
        tail = prompt_text.rstrip()
        is_open, is_closed = tail.endswith(reasoning.opening), tail.endswith(reasoning.closing)
    return Outline(None if is_closed else reasoning, is_open, calls, format)


def _calls(use: ToolUse, form: CallForm | None, format: Format | None) -> Calls | None:
    tools = _callable(use)
    if use.mode == "none" or not tools:
        return None
    if form is None and use.mode == "auto":
        raise UnsupportedOptionError(
            "tool_choice 'auto' is not supported for this model, as the form of its tool calls is "
            "not known. Require a call or name a tool, or start the server with "
            "--tool-call-parser.",
            "tool_choice",
        )
    form = form or BARE
    is_required, is_strict = use.mode == "required", any(tool.strict for tool in tools)
    # Without its opening, a call could not be told from an answer in the format.
    may_be_bare = form.only_first and form.opening and (is_required or format is None)
    return Calls(
        form,
        tools,
        is_required,
        use.parallel,
        is_required or is_strict or format is not None or use.allowed is not None,
        (form.opening, "") if may_be_bare else (form.opening,),
    )


def _callable(use: ToolUse) -> tuple[Tool, ...]:
    if use.allowed is None:
        return use.tools
    by_name = {tool.name: tool for tool in use.tools}
    return tuple(by_name[name] for name in dict.fromkeys(use.allowed))
