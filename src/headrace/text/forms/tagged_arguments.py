"""Arguments in tags, where a string has no quotes, so that only the schema can tell 1 from "1"."""

import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from headrace.core.generation import JsonObject
from headrace.text.forms.form import JsonArguments
from headrace.text.forms.scanner import Scanner, Sink, decode_json
from headrace.text.grammar.lark import Lark
from headrace.text.grammar.schema import ANNOTATIONS, DEFINITIONS

_END = "\n</parameter>"
_OBJECT_KEYWORDS = {"type", "properties", "required", "additionalProperties"}
_OTHER_REFERENCE = re.compile(r'"\$ref": "(?!#/(\$defs|definitions)/)')
# The chat template writes these as Python does, and the model has learnt that.
_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}
_TYPE_NAMES: dict[type, set[str]] = {
    **{bool: {"boolean"}, int: {"integer", "number"}, float: {"number"}},
    **{list: {"array"}, dict: {"object"}, type(None): {"null"}},
}


class _Parameter(NamedTuple):
    name: str
    schema: Any
    is_required: bool

    @property
    def tag(self) -> str:
        return f"<parameter={self.name}>\n"


class TaggedArguments(JsonArguments):
    """Under a grammar, what cannot be checked without quotes is written as JSON: one value, or all
    the arguments if the schema is more than a list of them."""

    def write(self, arguments: Mapping[str, Any]) -> str:
        return "".join(
            f"<parameter={name}>\n{value if isinstance(value, str) else _json(value)}{_END}\n"
            for name, value in arguments.items()
        )

    def rule(self, lark: Lark, schema: JsonObject) -> str:
        if (parameters := _parameters(schema)) is None:
            return lark.sequence(lark.json(schema), lark.literal("\n"))
        parts = []
        for each in parameters:
            value = _value_rule(lark, each.schema, schema)
            part = lark.sequence(lark.literal(each.tag), value, lark.literal("\n"))
            parts.append(part if each.is_required else lark.optional(part))
        return lark.sequence(*parts)

    async def pour(self, text: Scanner, schema: JsonObject, sink: Sink) -> None:
        if (parameters := _parameters(schema)) is None:
            await text.pour_json(sink)
            await text.skip("\n")
            return
        sink("{")
        comma = ""
        for each in parameters:
            if await text.skip(each.tag):
                sink(f"{comma}{_json(each.name)}: ")
                comma = ", "
                await _pour_value(text, each.schema, sink)
                await text.skip("\n")
        if not await text.sees("</function>"):
            raise ValueError("the arguments do not end")
        sink("}")


async def read_tagged(text: Scanner, schema: JsonObject) -> Any:
    """Unconstrained arguments. Raises ValueError."""
    if await text.sees("{"):
        return await text.json()
    arguments = {}
    properties = schema.get("properties")
    while await text.take("<parameter="):
        name = await text.until(">", "\n")
        await text.expect(">")
        value = (await text.until("</parameter>")).removeprefix("\n").removesuffix("\n")
        await text.expect("</parameter>")
        own = properties.get(name) if isinstance(properties, Mapping) else None
        arguments[name] = _typed(value, _types(own, schema))
    return arguments


def _typed(text: str, types: set[str]) -> Any:
    try:
        value = decode_json(_PYTHON_WORDS.get(text.strip(), text))
    except ValueError:
        return text
    is_meant = "string" not in types or types & _TYPE_NAMES.get(type(value), set())
    return value if is_meant else text


def _types(schema: Any, root: JsonObject, depth: int = 3) -> set[str]:
    """Those that it names, as far as that is plain to see. The schema has not been checked."""
    if not isinstance(schema, Mapping) or not depth:
        return set()
    named = schema.get("type", [])
    types = {str(each) for each in (named if isinstance(named, list) else [named])}
    if any(isinstance(each, str) for each in (*_list(schema.get("enum")), schema.get("const"))):
        types.add("string")
    members = [each for key in ("anyOf", "oneOf", "allOf") for each in _list(schema.get(key))]
    _, _, path = str(schema.get("$ref")).partition("#/")
    section, _, name = path.partition("/")
    if isinstance(definitions := root.get(section), Mapping):
        members.append(definitions.get(name))
    return types.union(*(_types(each, root, depth - 1) for each in members[:16]))


def _parameters(schema: JsonObject) -> list[_Parameter] | None:
    properties, required = schema.get("properties"), schema.get("required", [])
    if (
        not (isinstance(properties, Mapping) and isinstance(required, list))
        or schema.keys() - _OBJECT_KEYWORDS - ANNOTATIONS - DEFINITIONS
        or schema.get("additionalProperties") is not False
        or not all(isinstance(name, str) and name in properties for name in required)
        or any(">" in name or not isinstance(each, dict) for name, each in properties.items())
        or _OTHER_REFERENCE.search(json.dumps(schema))
    ):
        return None
    return [_Parameter(name, each, name in required) for name, each in properties.items()]


def _value_rule(lark: Lark, schema: Any, root: JsonObject) -> str:
    if _bare_types(schema):
        return lark.through(_END)
    if choices := _bare_choices(schema):
        return lark.choice([choice + _END for choice in choices])
    if "$ref" in json.dumps(schema):
        schema = {key: root[key] for key in DEFINITIONS & root.keys()} | {"allOf": [schema]}
    return lark.sequence(lark.json(schema), lark.literal(_END))


async def _pour_value(text: Scanner, schema: Any, sink: Sink) -> None:
    types = _bare_types(schema)
    if "null" in types and (await text.skip(f"null{_END}") or await text.skip(f"None{_END}")):
        sink("null")
        return
    quote = '"' if types or _bare_choices(schema) else ""
    sink(quote)
    await text.pour((_END,), (lambda piece: sink(_json(piece)[1:-1])) if quote else sink)
    if not await text.skip(_END):
        raise ValueError("the value does not end")
    sink(quote)


def _bare_types(schema: Any) -> set[str]:
    """Its types, if it allows any string, and beside strings only null."""
    is_union = schema.keys() - ANNOTATIONS == {"anyOf"}
    members = _list(schema["anyOf"]) if is_union else [schema]
    if not all(isinstance(m, dict) and m.keys() - ANNOTATIONS == {"type"} for m in members):
        return set()
    types = _types(schema, {})
    return types if types - {"null"} == {"string"} else set()


def _bare_choices(schema: Any) -> list[str]:
    choices = _list(schema.get("enum"))
    is_plain = schema.keys() - ANNOTATIONS <= {"enum", "type"}
    are_words = all(isinstance(each, str) and "\n" not in each for each in choices)
    return choices if is_plain and are_words and schema.get("type", "string") == "string" else []


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
