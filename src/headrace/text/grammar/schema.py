"""Makes a JSON schema fit for llguidance. It may narrow what the schema allows, but never widens.

llguidance refuses by name the keywords that it cannot enforce. What it would get wrong in silence
is refused here.
"""

from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

from headrace.core.generation import JsonObject
from headrace.text.grammar.errors import GrammarError

ANNOTATIONS = {"title", "description", "default", "examples", "deprecated", "$comment", "$schema"}
DEFINITIONS = {"$defs", "definitions"}

_NAMED_SCHEMAS = {"properties", "patternProperties", *DEFINITIONS}
_SCHEMAS = {
    *("items", "prefixItems", "additionalItems", "additionalProperties"),
    *("anyOf", "allOf", "oneOf"),
}
# Generators such as Zod write these, which say nothing and which llguidance would refuse.
_VACUOUS = (("uniqueItems", False), ("propertyNames", {"type": "string"}))
_BOUNDS = {"minimum": -1, "exclusiveMinimum": -1, "maximum": 1, "exclusiveMaximum": 1}
# llguidance reads every number as a double.
_LARGEST_EXACT = 2**53 - 1
_DEEPEST = 40
# llguidance gives every year a 29th of February.
_LEAP_YEAR = r"\d\d(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00"
_REAL_DAY = rf"^(\d{{4}}-(0[13-9]|1|02-([01]|2[0-8]))|({_LEAP_YEAR})-02-29)"


def enforceable(schema: JsonObject) -> JsonObject:
    """Raises GrammarError."""
    fit: JsonObject = _fit(schema, 0)
    try:
        if _is_endless(fit, fit, {}):
            raise GrammarError("it requires itself, so no answer could end")
    except RecursionError:
        raise GrammarError("its references run too deep") from None
    return fit


def arguments_schema(parameters: JsonObject | None) -> JsonObject:
    """Arguments are an object, and a function that lists its parameters takes no others."""
    schema = dict(parameters or {"properties": {}})
    if schema.setdefault("type", "object") != "object":
        raise GrammarError("its type must be 'object'")
    properties, required = schema.get("properties"), schema.get("required", [])
    is_list = schema.keys() - ANNOTATIONS - DEFINITIONS <= {"type", "properties", "required"}
    if is_list and isinstance(properties, Mapping) and isinstance(required, list):
        schema["additionalProperties"] = not all(str(name) in properties for name in required)
    return enforceable(schema)


def _fit(schema: Any, depth: int) -> Any:
    if depth > _DEEPEST:
        raise GrammarError(f"it is nested more than {_DEEPEST} deep")
    if isinstance(schema, list):
        return [_fit(each, depth + 1) for each in schema]
    if not isinstance(schema, Mapping):
        return schema
    fit: dict[str, Any] = {}
    for key, value in schema.items():
        if key in _NAMED_SCHEMAS and isinstance(value, Mapping):
            fit[key] = {name: _fit(each, depth + 1) for name, each in value.items()}
        elif key in _SCHEMAS:
            fit[key] = _fit(value, depth + (not isinstance(value, list)))
        elif key in _BOUNDS and isinstance(value, int | float) and abs(value) > _LARGEST_EXACT:
            if value * _BOUNDS[key] < 0:
                raise GrammarError(f"its {key} is beyond 2^53")
            fit[key] = _LARGEST_EXACT * _BOUNDS[key]
        elif key in ("const", "enum") and _has_inexact_number(value, depth):
            raise GrammarError(f"its {key} has a whole number beyond 2^53")
        elif key == "$ref" and not str(value).startswith("#"):
            raise GrammarError("a $ref must point into the schema itself, as nothing is fetched")
        elif key == "minProperties" and _may_repeat_keys(schema):
            raise GrammarError("a minProperties above 1 needs that many required properties")
        elif key not in ANNOTATIONS - {"$schema"} and (key, value) not in _VACUOUS:
            fit[key] = value
    if fit.get("format") in ("date", "date-time") and isinstance(fit.get("allOf", []), list):
        fit["allOf"] = [*fit.get("allOf", []), {"pattern": _REAL_DAY}]
    return fit


def _has_inexact_number(value: Any, depth: int) -> bool:
    if isinstance(value, list | dict) and depth <= _DEEPEST:
        members = value.values() if isinstance(value, dict) else value
        return any(_has_inexact_number(each, depth + 1) for each in members)
    return isinstance(value, int) and abs(value) > _LARGEST_EXACT


def _may_repeat_keys(schema: Mapping[str, Any]) -> bool:
    """No grammar can keep freely chosen keys apart, and one written twice counts once."""
    least, required = schema["minProperties"], schema.get("required")
    return isinstance(least, int) and least > max(1, len(required) if type(required) is list else 0)


def _is_endless(schema: Any, root: JsonObject, known: dict[str, bool]) -> bool:
    """Whether every value must hold another of its own kind. A choice counts as a way out."""
    if not isinstance(schema, Mapping):
        return False
    needed = list(members) if isinstance(members := schema.get("allOf"), list) else []
    properties, required = schema.get("properties"), schema.get("required")
    if schema.get("type") == "object" and isinstance(properties, dict) and type(required) is list:
        needed += [properties.get(str(name)) for name in required]
    if schema.get("type") == "array" and schema.get("minItems") and "prefixItems" not in schema:
        needed.append(schema.get("items"))
    if isinstance(reference := schema.get("$ref"), str):
        if reference not in known:
            known[reference] = True
            known[reference] = _is_endless(_target(reference, root), root, known)
        if known[reference]:
            return True
    return any(_is_endless(each, root, known) for each in needed)


def _target(reference: str, root: JsonObject) -> Any:
    target: Any = root if reference == "#" or reference.startswith("#/") else None
    for step in unquote(reference).split("/")[1:]:
        name = step.replace("~1", "/").replace("~0", "~")
        target = target.get(name) if isinstance(target, Mapping) else None
    return target
