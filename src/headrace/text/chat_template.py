"""Renders a chat as transformers does. A template comes with the model, so it is sandboxed."""

import json
from collections.abc import Mapping
from datetime import datetime
from typing import NoReturn

import jinja2
import jinja2.ext
import jinja2.nodes
import jinja2.parser

from headrace.core.errors import OperatorError
from headrace.text.template_sandbox import BoundedEnvironment, render_within

# Of CPU time. A short chat is rendered on the loop, which a template may hold for the first.
_BASE_S = 0.5
_S_PER_ENTRY = 0.005
_MOST_S = 20.0


class ChatTemplate:
    def __init__(self, source: str, named_tokens: Mapping[str, str]) -> None:
        self.source = source
        environment = BoundedEnvironment(
            trim_blocks=True,
            lstrip_blocks=True,
            extensions=[jinja2.ext.loopcontrols, _GenerationTag],
        )
        environment.filters["tojson"] = _to_json
        environment.globals.update(raise_exception=_reject, strftime_now=_strftime_now)
        try:
            self._template = environment.bounded(source)
        except jinja2.TemplateSyntaxError as error:
            raise OperatorError(f"chat template, line {error.lineno}: {error.message}") from None
        self._variables = {
            **named_tokens,
            "documents": None,
            "add_generation_prompt": True,
        }

    def render(self, variables: Mapping[str, object]) -> str:
        """It may raise anything."""
        entries = sum(len(each) for each in variables.values() if isinstance(each, list))
        cpu_s = min(_BASE_S + _S_PER_ENTRY * entries, _MOST_S)
        return render_within(cpu_s, self._template, {**self._variables, **variables})


class _GenerationTag(jinja2.ext.Extension):
    """{% generation %} marks the assistant's text for training. Here it only encloses it."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: jinja2.parser.Parser) -> jinja2.nodes.Node:
        opening = next(parser.stream)
        enclosed = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return jinja2.nodes.Scope(enclosed, lineno=opening.lineno)


def _to_json(
    value: object,
    ensure_ascii: bool = False,
    indent: int | str | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """Jinja's own filter escapes for HTML and sorts keys, which no model was trained on."""
    encoder = json.JSONEncoder(
        ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )
    return encoder.encode(value)


def _reject(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _strftime_now(format: str) -> str:
    return f"{datetime.now():{format}}"
