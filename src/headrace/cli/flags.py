"""What all flags have in common."""

import json
import re
from collections.abc import Iterable
from typing import Annotated, Any

import typer

from headrace.workers.environments import engine_named

TRUTH = {"true": True, "on": True, "1": True, "false": False, "off": False, "0": False}

_MULTIPLES = {"k": 10**3, "m": 10**6, "g": 10**9, "K": 2**10, "M": 2**20, "G": 2**30}


def flag(name: str, help: str, *aliases: str, switch: bool = False, **settings: Any) -> Any:
    """An option that also reads HEADRACE_<NAME>."""
    names = (name, *aliases)
    declarations = [f"--{each}/--no-{each}" if switch else f"--{each}" for each in names]
    variables = [*map(variable_of, names)]
    return typer.Option(*declarations, envvar=variables, show_envvar=False, help=help, **settings)


def variable_of(name: str) -> str:
    return "HEADRACE_" + name.upper().replace("-", "_")


def port_flag(name: str, help: str) -> Any:
    return flag(name, f"{help}; 0 picks a free one.", min=0, max=65535)


def size_flag(name: str, help: str, **settings: Any) -> Any:
    return flag(name, help, parser=parse_size, metavar="N", **settings)


def parse_switch(text: str) -> bool:
    if text.lower() not in TRUTH:
        raise ValueError(f"{text!r} is not true or false.")
    return TRUTH[text.lower()]


def parse_size(text: str | int) -> int:
    """A positive number with vLLM's suffixes: 1k is 1000, and 1K is 1024."""
    match = re.fullmatch(r"(\d{1,18}(?:\.\d{1,6})?)([kmgKMG])|(\d{1,18})", str(text), re.ASCII)
    if match is not None:
        size = int(match[3]) if match[3] else round(float(match[1]) * _MULTIPLES[match[2]])
        if size > 0:
            return size
    raise typer.BadParameter(f"{text!r} is not a positive number such as 4096, 8k or 2G.")


def parse_json(text: str) -> object:
    try:
        return json.loads(text)
    except ValueError as error:
        raise typer.BadParameter(f"it is not JSON: {error}.") from None


EnginePython = Annotated[
    list[str] | None, flag("engine-python", "An engine's Python.", metavar="ENGINE=INTERPRETER")
]


def parse_interpreters(entries: Iterable[str]) -> dict[str, str]:
    """The values of --engine-python, by engine."""
    interpreters = {}
    for entry in entries:
        engine, _, interpreter = entry.partition("=")
        if not interpreter:
            raise typer.BadParameter(
                f"{entry!r} is not ENGINE=INTERPRETER.", param_hint="'--engine-python'"
            )
        interpreters[engine_named(engine)] = interpreter
    return interpreters
