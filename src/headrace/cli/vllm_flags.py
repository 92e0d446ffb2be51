"""The flags of `vllm serve` that Headrace does not take, each with what to do in its place."""

from collections.abc import Iterable

import typer

from headrace.repository.layout.unread_options import UNREAD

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


def refuse_vllm_flags(arguments: Iterable[str]) -> None:
    for argument in arguments:
        # vLLM takes either spelling. A value is never shown, as it may be a token.
        flag = argument.partition("=")[0].replace("_", "-")
        if flag in _REMEDIES:
            raise typer.TyperException(
                f"vLLM's {flag} would have no effect here: {_REMEDIES[flag]}"
            )
