"""Flags that the parser does not know: Triton's, or an engine's, such as `--block-size 32`."""

import difflib
import json
from collections.abc import Collection, Sequence
from typing import Annotated

import typer

CARRIER = "--\0"
"""The flag in which they get past the parser. No command line can hold a NUL, so it is private."""

EngineFlags = Annotated[list[str] | None, typer.Option(CARRIER, hidden=True)]


def with_engine_flags_wrapped(arguments: Sequence[str], known: Collection[str]) -> list[str]:
    """An unknown flag takes the next argument as its value, unless that is a flag too."""
    wrapped: list[str] = []
    lacks_value = False
    for argument in arguments:
        is_flag = argument.startswith("--") and argument != "--"
        if is_flag and argument.partition("=")[0] not in known:
            wrapped.append(f"{CARRIER}={argument[2:]}")
            lacks_value = "=" not in argument
        elif lacks_value and not is_flag:
            wrapped[-1] += f"={argument}"
            lacks_value = False
        else:
            wrapped.append(argument)
            lacks_value = False
    return wrapped


def parse_engine_flags(given: Sequence[str]) -> dict[str, object]:
    """As the keys of model.json. A value is JSON if it reads as JSON, and else text."""
    options: dict[str, object] = {}
    for entry in given:
        name, has_value, text = entry.partition("=")
        key = name.replace("-", "_")
        if not has_value:
            options[key.removeprefix("no_")] = not key.startswith("no_")
            continue
        try:
            options[key] = json.loads(text.lower() if text in ("True", "False") else text)
        except ValueError:
            options[key] = text
    return options


def unknown_flag(
    entry: str, context: typer.Context, others: Collection[str] = ()
) -> typer.TyperException:
    """`others` are names that the command takes beside those of its parser."""
    flag = "--" + entry.partition("=")[0]
    known = [name for each in context.command.params for name in each.opts if name != CARRIER]
    alike = difflib.get_close_matches(flag, [*known, *(f"--{name}" for name in others)], n=1)
    hint = f"did you mean {alike[0]}?" if alike else "an engine's own flags need MODEL and --engine"
    return typer.TyperException(f"No such option: {flag}; {hint}")
