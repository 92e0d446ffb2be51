"""Rewrites a `serve` command line into what the parser takes."""

from collections.abc import Sequence
from typing import Any

import typer

from headrace.cli.engine_flags import with_engine_flags_wrapped
from headrace.cli.flags import TRUTH
from headrace.cli.vllm_flags import refuse_short_flags, without_vllm_flags


def for_parser(arguments: Sequence[str], serve: Any) -> list[str]:
    """`serve` is the parser's command."""
    refuse_short_flags(arguments)
    options = serve.params
    negations = {each.opts[0]: each.secondary_opts[0] for each in options if each.secondary_opts}
    known = [name for each in options for name in (*each.opts, *each.secondary_opts)]
    wrapped = with_engine_flags_wrapped(
        without_switch_values(arguments, negations), ["--help", *known]
    )
    return list(without_vllm_flags(wrapped))


def without_switch_values(arguments: Sequence[str], negations: dict[str, str]) -> list[str]:
    """Rewrites Triton's `--switch=false` and `--switch false` as `--no-switch`."""
    rewritten: list[str] = []
    previous = ""
    for argument in arguments:
        flag, has_value, value = argument.partition("=")
        if previous in negations and argument.lower() in TRUTH:
            rewritten[-1] = previous if TRUTH[argument.lower()] else negations[previous]
        elif flag in negations and has_value:
            if value.lower() not in TRUTH:
                raise typer.BadParameter(f"{value!r} is not true or false.", param_hint=repr(flag))
            rewritten.append(flag if TRUTH[value.lower()] else negations[flag])
        else:
            rewritten.append(argument)
        previous = argument
    return rewritten
