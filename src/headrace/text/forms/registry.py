"""Finds a model's forms: by vLLM's names for its parsers, or by the chat template."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib import metadata
from typing import Generic, TypeVar

from headrace.core.errors import OperatorError, quoted
from headrace.text.forms import deepseek, harmony, hermes, llama3, mistral, qwen3_coder, think
from headrace.text.forms.form import CallForm, ReasoningForm

_Form = TypeVar("_Form", CallForm, ReasoningForm)

_NONE = "none"


@dataclass(frozen=True)
class Registry(Generic[_Form]):
    kind: type[_Form]
    title: str
    plug_in_group: str
    built_in: Mapping[str, Sequence[_Form]]
    """Where a name has several forms, the template chooses, and the last is the default."""

    plug_in_keys: tuple[str, ...]
    """The fields that are public. The others are only for the built-in forms, and may change."""

    def find(self, name: str | None, evidence: str) -> _Form | None:
        """`evidence` is a chat template, and what it makes of a call. Raises OperatorError."""
        if name == _NONE:
            return None
        if name is None:
            return next((form for form in self._all() if re.search(form.sign, evidence)), None)
        forms = self.built_in.get(name) or [self._plug_in(name)]
        return next((form for form in forms if re.search(form.sign, evidence)), forms[-1])

    def _all(self) -> Iterator[_Form]:
        """Plug-ins come last, so installing one changes nothing for a model that had a form."""
        for forms in self.built_in.values():
            yield from forms
        yield from map(self._plug_in, sorted(self._plug_ins().names))

    def _plug_ins(self) -> metadata.EntryPoints:
        return metadata.entry_points(group=self.plug_in_group)

    def _plug_in(self, name: str) -> _Form:
        plug_ins: metadata.EntryPoints = self._plug_ins()
        if name not in plug_ins.names:
            known = ", ".join(sorted({*self.built_in, *plug_ins.names, _NONE}))
            raise OperatorError(f"there is no {self.title} {quoted(name)}; the names are {known}")
        try:
            given = plug_ins[name].load()
            for key in sorted(given.keys() - self.plug_in_keys):
                raise TypeError(f"{key!r} is none of the keys {', '.join(self.plug_in_keys)}")
            form = self.kind(**given)
            re.compile(form.sign)
        except Exception as error:  # a plug-in is a program, and can fail in any way
            raise OperatorError(f"the {self.title} {name!r} cannot be loaded: {error!r}") from None
        return form


CALL_FORMS = Registry(
    CallForm,
    "tool-call parser",
    "headrace.tool_call_parsers",
    {
        **dict.fromkeys(("qwen3_coder", "qwen3_xml"), (qwen3_coder.CALLS,)),
        **dict.fromkeys(("hermes", "qwen3_json"), (hermes.CALLS,)),
        "mistral": (mistral.MARKED_CALLS, mistral.LISTED_CALLS),
        "deepseek_v3": (deepseek.V3_CALLS,),
        "deepseek_v31": (deepseek.V31_CALLS,),
        "openai": (harmony.CALLS,),
        **dict.fromkeys(("llama3_json", "llama4_json"), (llama3.CALLS,)),
    },
    plug_in_keys=(
        *("sign", "markers", "stop_markers", "opening", "separator", "closing", "only_first"),
        *("before_name", "after_name", "after_arguments", "openers", "read"),
    ),
)

REASONING_FORMS = Registry(
    ReasoningForm,
    "reasoning parser",
    "headrace.reasoning_parsers",
    {
        "openai_gptoss": (harmony.REASONING,),
        "mistral": (mistral.REASONING,),
        **dict.fromkeys(("deepseek_r1", "deepseek_v3", "qwen3"), (think.REASONING,)),
    },
    plug_in_keys=("sign", "markers", "stop_markers", "opening", "closing"),
)
