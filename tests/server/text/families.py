"""Stand-ins for the model families: tokenizers with their markers, and templates written for these
tests that have the habits of theirs. `calls` is how each family writes CALLS."""

import json
from dataclasses import dataclass, replace

from headrace.core.generation import Chat, GenerateRequest, JsonFormat, Message, Tool, ToolUse
from headrace.text.codec import TextCodec
from tests.server.text import scripted

WEATHER = Tool(
    "weather",
    "Tells the weather.",
    {
        "type": "object",
        "properties": {"city": {"type": "string"}, "days": {"type": "integer"}},
        "required": ["city"],
    },
)
CLOCK = Tool("clock", "Tells the time.")
TOOLS = (WEATHER, CLOCK)
CALLS = [("weather", {"city": 'Tromsø "}" </tool_call', "days": 2}), ("clock", {})]
FIRST = json.dumps(CALLS[0][1], ensure_ascii=False)
ASKING = Message("user", "Well?")


@dataclass(frozen=True)
class Family:
    template: str
    calls: tuple[str, ...]
    """The first alone, and both if it can."""
    special: tuple[str, ...] = ()
    added: tuple[str, ...] = ()
    thought: str = ""
    """With {} for the reasoning."""
    before_text: str = ""

    def codec(self, folder, **parsers):
        return TextCodec(
            scripted.save_checkpoint(folder, self.template, self.special, self.added), **parsers
        )


def _template(calls, *, tools="{{ tools | tojson if tools }}", end="Answer:", note=""):
    return (
        f"{{# {note} #}}{tools}{{% for m in messages %}}<|im_start|>{{{{ m.role }}}}: "
        f"{{% if m.tool_calls %}}{calls}{{% else %}}{{{{ '' + m.content }}}}{{% endif %}}"
        f"<|im_end|>{{% endfor %}}{{% if add_generation_prompt %}}{end}{{% endif %}}"
    )


def _each(call):
    return f"{{% for c in m.tool_calls %}}{{% set f = c.function %}}{call}{{% endfor %}}"


_HERMES = (
    f'<tool_call>\n{{"name": "weather", "arguments": {FIRST}}}\n</tool_call>',
    '<tool_call>\n{"name": "clock", "arguments": {}}\n</tool_call>',
)
_TAGGED = (
    '<tool_call>\n<function=weather>\n<parameter=city>\nTromsø "}" </tool_call\n</parameter>\n'
    "<parameter=days>\n2\n</parameter>\n</function>\n</tool_call>",
    "<tool_call>\n<function=clock>\n</function>\n</tool_call>",
)
_LLAMA = f'{{"name": "weather", "parameters": {FIRST}}}'
_LISTED = f'[TOOL_CALLS][{{"name": "weather", "arguments": {FIRST}}}'
_MARKED = f"[TOOL_CALLS]weather[ARGS]{FIRST}"
_ALL, _ONE, _SEP = "<｜tool▁calls▁begin｜>", "<｜tool▁call▁begin｜>", "<｜tool▁sep｜>"
_END_ALL, _END_ONE = "<｜tool▁calls▁end｜>", "<｜tool▁call▁end｜>"
_DEEPSEEK = (_ALL, _ONE, _SEP, _END_ALL, _END_ONE, "<think>", "</think>")
_V3 = f"{_ALL}{_ONE}function{_SEP}weather\n```json\n{FIRST}\n```{_END_ONE}"
_V31 = f"{_ALL}{_ONE}weather{_SEP}{FIRST}{_END_ONE}"
_NINE = "{{ raise_exception('an id has nine characters') if c.id | length != 9 }}"
_THINK = "<think>\n{}\n</think>\n\n"
_QWEN3 = {
    "template": scripted.TEMPLATE,
    "calls": (_HERMES[0], "\n".join(_HERMES)),
    "thought": _THINK,
}

FAMILIES = {
    "hermes": Family(**_QWEN3, added=scripted.ADDED),
    "hermes without tokens": Family(**_QWEN3),
    "qwen3_coder": Family(
        _template(
            _each(
                "<tool_call><function={{ f.name }}>{% for k, v in f.arguments | items %}"
                "<parameter={{ k }}>{{ v }}</parameter>{% endfor %}</function></tool_call>"
            )
        ),
        (_TAGGED[0], "\n".join(_TAGGED)),
        added=scripted.ADDED,
    ),
    "llama3_json": Family(
        _template(
            "{{ raise_exception('one call') if m.tool_calls | length > 1 }}<|python_tag|>"
            + _each('{"name": "{{ f.name }}", "parameters": {{ f.arguments | tojson }} }')
        ),
        (_LLAMA, f'<|python_tag|>{_LLAMA}; {{"name": "clock", "parameters": {{}}}}'),
        special=("<|python_tag|>", "<|eom_id|>"),
    ),
    "mistral, listed": Family(
        _template(f"[TOOL_CALLS][{_each('{{ f | tojson }}{{ c.id }}' + _NINE)}]"),
        (f"{_LISTED}]", f'{_LISTED}, {{"name": "clock", "arguments": {{}}}}]'),
        special=("[TOOL_CALLS]",),
    ),
    "mistral, marked": Family(
        _template(
            _each("[TOOL_CALLS]{{ f.name }}[ARGS]{{ f.arguments | tojson }}"), note="[THINK]"
        ),
        (_MARKED, f"{_MARKED}[TOOL_CALLS]clock[ARGS]{{}}"),
        special=("[TOOL_CALLS]", "[THINK]", "[/THINK]"),
        added=("[ARGS]",),
        thought="[THINK]{}[/THINK]",
    ),
    "deepseek_v3": Family(
        _template(
            "{% if m.content is none %}"
            + _each(f"{_ONE}function{_SEP}{{{{ f.name + '\n```json\n' + f.arguments }}}}")
            + "{% else %}{{ m.content }}{% endif %}",
            tools="",
            end="<think>\n",
        ),
        (
            _V3 + _END_ALL,
            f"{_V3}\n{_ONE}function{_SEP}clock\n```json\n{{}}\n```{_END_ONE}{_END_ALL}",
        ),
        added=_DEEPSEEK,
        thought=_THINK.removeprefix("<think>\n"),
    ),
    "deepseek_v31": Family(
        _template(_each(f"{_ONE}{{{{ f.name + '{_SEP}' + f.arguments }}}}"), end="</think>"),
        (_V31 + _END_ALL, f"{_V31}{_ONE}clock{_SEP}{{}}{_END_ONE}{_END_ALL}"),
        special=_DEEPSEEK,
    ),
    "openai": Family(
        _template(
            "{{ raise_exception('not both') if m.content and m.thinking }}"
            "{% set f = m.tool_calls[0].function %} to=functions.{{ f.name }}"
            "<|channel|>commentary json<|message|>{{ f.arguments | tojson }}<|call|>",
            end="<|end|><|start|>assistant",
            note="<|channel|>analysis",
        ),
        (f"<|channel|>commentary to=functions.weather <|constrain|>json<|message|>{FIRST}",),
        special=(
            *("<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>"),
            *("<|call|>", "<|return|>"),
        ),
        thought="<|channel|>analysis<|message|>{}<|end|><|start|>assistant",
        before_text="<|channel|>final<|message|>",
    ),
}
PLAIN = Family(_template("", tools=""), ())


def asking(tools=TOOLS, format=None, stop_strings=(), **use):
    chat = Chat((ASKING,), ToolUse(tools, **use))
    return GenerateRequest(chat, stop_strings=stop_strings, format=format)


STRICT = (replace(WEATHER, strict=True), CLOCK)
WAYS = {
    "auto": asking(),
    "one call": asking(parallel=False),
    "stop": asking(stop_strings=("So", "\n\n")),
    "none": asking(mode="none"),
    "required": asking(mode="required"),
    "strict": asking(STRICT),
    "format": asking(format=JsonFormat()),
}
