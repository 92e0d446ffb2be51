"""The keys of model.json, as arguments of vLLM's engine.

Values come as JSON from a file, or as text from a flag. Both go through the converters of vLLM's
own command line, so "8k", "true" and a nested configuration mean what they mean to `vllm serve`.
"""

import argparse
import json
from collections.abc import Collection, Mapping
from typing import Any

from ..contract.launch import StartError
from ..outside.reasons import reason_of, unknown_option

_TRUTH = {"true": True, "1": True, "false": False, "0": False}


def engine_arguments(
    options: Mapping[str, object], known: Collection[str], flags: Mapping[str, argparse.Action]
) -> dict[str, Any]:
    """`known` are the engine's arguments, and `flags` the command line's form of each."""
    arguments: dict[str, Any] = {}
    for given, value in options.items():
        name = given.replace("-", "_")
        if name == "disable_log_requests":
            # Triton's examples have long had it. vLLM has since turned it round.
            arguments["enable_log_requests"] = not _switch(name, value)
        elif name not in known:
            raise unknown_option("vLLM", given, known)
        elif value is None or name not in flags:
            arguments[name] = value
        else:
            arguments[name] = _converted(name, value, flags[name])
    return arguments


def _converted(name: str, value: object, flag: argparse.Action) -> object:
    if flag.nargs == 0:
        return _switch(name, value)
    if flag.nargs in ("+", "*"):
        return [_item(name, item, flag) for item in (value if isinstance(value, list) else [value])]
    return value if isinstance(value, bool) and flag.nargs == "?" else _item(name, value, flag)


def _item(name: str, value: object, flag: argparse.Action) -> object:
    if not callable(flag.type):
        return value
    # JSON has one kind of number, so 2e9 counts as whole.
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    try:
        converted = flag.type(value if isinstance(value, str) else json.dumps(value))
    except (ValueError, TypeError, argparse.ArgumentTypeError) as error:
        reason = reason_of(error.__cause__ or error)
        raise StartError(f"{name} cannot be {json.dumps(value)}: {reason}") from None
    # The command line takes as text some things that the engine also takes as structures.
    return value if isinstance(converted, str) and isinstance(value, dict | list) else converted


def _switch(name: str, value: object) -> bool:
    if (truth := _TRUTH.get(str(value).lower())) is None:
        raise StartError(f"{name} must be true or false, not {json.dumps(value)}")
    return truth
