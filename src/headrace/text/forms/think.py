"""Reasoning between think tags, as DeepSeek-R1 and Qwen3 write it."""

from headrace.text.forms.form import ReasoningForm

REASONING = ReasoningForm(
    sign="</?think>", markers=("<think>", "</think>"), opening="<think>", closing="</think>"
)
