"""The options that ask for a structured answer, by OpenAI's and vLLM's names."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from headrace.core import json_body
from headrace.core.errors import InvalidRequestError
from headrace.core.generation import ChoiceFormat, Format, GrammarFormat, JsonFormat, RegexFormat
from headrace.text.unsupported import unsupported

_Schema = dict[str, Any] | str
_Choices = Annotated[list[str], Meta(min_length=1)]
_NOT_BUILT = (
    *("disable_any_whitespace", "disable_additional_properties"),
    *("whitespace_pattern", "structural_tag"),
)


class NamedSchema(msgspec.Struct):
    """Its `strict` is not read: every schema is enforced."""

    schema: dict[str, Any] | None = None


class ResponseFormat(msgspec.Struct):
    type: Literal["text", "json_object", "json_schema"] | None = None
    json_schema: NamedSchema | None = None

    @property
    def asks_for_json(self) -> bool:
        return self.type != "text" if self.type else self.json_schema is not None


class StructuredOutputs(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    json: _Schema | None = None
    json_object: bool | None = None
    regex: str | None = None
    choice: _Choices | None = None
    grammar: str | None = None
    # vLLM's own objects write these out, with the values that ask for nothing.
    disable_fallback: bool | None = None
    disable_any_whitespace: bool | None = None
    disable_additional_properties: bool | None = None
    whitespace_pattern: str | None = None
    structural_tag: str | None = None


class FormatOptions(msgspec.Struct, kw_only=True):
    response_format: ResponseFormat | None = None
    structured_outputs: StructuredOutputs | str | None = None
    """As JSON text in Triton's sampling_parameters."""

    guided_json: _Schema | None = None
    guided_regex: str | None = None
    guided_choice: _Choices | None = None
    guided_grammar: str | None = None

    def format(self) -> Format | None:
        guided = StructuredOutputs(
            json=self.guided_json,
            regex=self.guided_regex,
            choice=self.guided_choice,
            grammar=self.guided_grammar,
        )
        asked = _formats(guided, "guided_")
        if (structured := self.structured_outputs) is not None:
            if isinstance(structured, str):
                document = _object(structured, "structured_outputs")
                structured = json_body.convert(document, StructuredOutputs)
            asked |= _formats(structured, "structured_outputs.")
        if self.response_format and self.response_format.asks_for_json:
            asked["response_format"] = _json_format(self.response_format)
        if len(asked) > 1:
            first, second, *_ = asked
            raise InvalidRequestError(
                f"'{first}' and '{second}' both give the answer a format. Leave one out.", second
            )
        return next(iter(asked.values()), None)


def as_structured_outputs(format: Format) -> StructuredOutputs:
    match format:
        case JsonFormat(None):
            return StructuredOutputs(json_object=True)
        case JsonFormat(schema):
            return StructuredOutputs(json=dict(schema or {}))
        case RegexFormat(pattern):
            return StructuredOutputs(regex=pattern)
        case ChoiceFormat(choices):
            return StructuredOutputs(choice=list(choices))
        case GrammarFormat(text):
            return StructuredOutputs(grammar=text)


def _formats(options: StructuredOutputs, prefix: str) -> dict[str, Format]:
    for name in _NOT_BUILT:
        if getattr(options, name):
            raise unsupported(prefix + name)
    asked: dict[str, Format] = {}
    if options.json is not None:
        asked[f"{prefix}json"] = JsonFormat(_object(options.json, f"{prefix}json"))
    if options.json_object:
        asked[f"{prefix}json_object"] = JsonFormat()
    if options.regex is not None:
        asked[f"{prefix}regex"] = RegexFormat(options.regex)
    if options.choice:
        asked[f"{prefix}choice"] = ChoiceFormat(tuple(options.choice))
    if options.grammar is not None:
        asked[f"{prefix}grammar"] = GrammarFormat(options.grammar)
    return asked


def _json_format(asked: ResponseFormat) -> JsonFormat:
    if asked.type == "json_object":
        return JsonFormat()
    if asked.json_schema is None:
        field = "response_format.json_schema"
        raise InvalidRequestError(f"The field '{field}' is required.", field)
    return JsonFormat(asked.json_schema.schema)


def _object(given: _Schema, field: str) -> dict[str, Any]:
    return json_body.parse_object(given.encode(), f"'{field}'") if isinstance(given, str) else given
