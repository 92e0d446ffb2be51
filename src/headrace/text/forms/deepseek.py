# ruff: noqa: RUF001 (the bars in DeepSeek's markers are full-width)
"""DeepSeek: V3 and R1 put the arguments in a code block, and V3.1 does not."""

from dataclasses import replace

from headrace.text.forms.form import CallForm

_OPENING, _CLOSING = "<｜tool▁calls▁begin｜>", "<｜tool▁calls▁end｜>"
_BEGIN, _MIDDLE, _END = "<｜tool▁call▁begin｜>", "<｜tool▁sep｜>", "<｜tool▁call▁end｜>"

V31_CALLS = CallForm(
    sign=rf"{_BEGIN}(?!function<)\w+{_MIDDLE}",
    markers=(_OPENING, _CLOSING, _BEGIN, _MIDDLE, _END),
    opening=_OPENING,
    before_name=_BEGIN,
    after_name=_MIDDLE,
    after_arguments=_END,
    closing=_CLOSING,
)

V3_CALLS = replace(
    V31_CALLS,
    sign=f"{_BEGIN}function{_MIDDLE}",
    before_name=f"{_BEGIN}function{_MIDDLE}",
    after_name="\n```json\n",
    after_arguments=f"\n```{_END}",
    separator="\n",
)
