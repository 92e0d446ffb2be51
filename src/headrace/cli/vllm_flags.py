"""The flags of `vllm serve` that Headrace does not take, each with what to do in its place."""

from collections.abc import Iterable, Iterator

import typer

from headrace.cli.engine_flags import CARRIER, parse_engine_flags
from headrace.repository.layout.unread_options import UNREAD, changes_nothing

_ALWAYS_ON = "remove it, as that is always on"

_REMEDIES = {
    "--port": "use --http-port",
    "--api-server-count": "use --stream-processes, for processes that send streamed answers",
    "--config": "put the model's options in model.json, and the server's in HEADRACE_<FLAG>",
    "--enable-auto-tool-choice": _ALWAYS_ON,
    "--enable-prompt-tokens-details": _ALWAYS_ON,
    "--enable-request-id-headers": _ALWAYS_ON,
    "--tool-parser-plugin": UNREAD["reasoning_parser_plugin"],
    "-tp": "use --tensor-parallel-size",
    "-pp": "use --pipeline-parallel-size",
    "--data-parallel-size": "use --replicas",
    "-dp": "use --replicas",
    "-q": "use --quantization",
    "-sc": "use --speculative-config",
    "-cc": "use --compilation-config",
    **{f"--{name.replace('_', '-')}": remedy for name, remedy in UNREAD.items()},
}


def refuse_short_flags(arguments: Iterable[str]) -> None:
    """Before engine flags are wrapped, as one of those would take it for its value."""
    for argument in arguments:
        if not argument.startswith("--"):
            _refuse(argument)


def without_vllm_flags(wrapped: Iterable[str]) -> Iterator[str]:
    """Drops those that change nothing, and refuses the others."""
    for argument in wrapped:
        carrier, _, entry = argument.partition("=")
        if carrier == CARRIER:
            if changes_nothing(*parse_engine_flags([entry]).popitem()):
                continue
            _refuse(f"--{entry}")
        yield argument


def _refuse(argument: str) -> None:
    # vLLM takes either spelling. A value is never shown, as it may be a token.
    flag = argument.partition("=")[0].replace("_", "-")
    if flag in _REMEDIES:
        raise typer.TyperException(f"vLLM's {flag} would have no effect here: {_REMEDIES[flag]}")
