"""The `serve` commands that stand for a command line that was checked."""

import shlex
from collections.abc import Iterator, Sequence
from typing import Any

from headrace.cli.triton_flags import TritonFlags

# Keys are never printed, and belong in variables.
_NOT_COPIED = ("model", "model_repository", "engine_flags", "api_key", "admin_key", "join_secret")
_ADDRESSES = ("--host=", "--http-address=", "--grpc-address=", "--metrics-address=")
_CONTROL = ("--model-control-mode=", "--load-model=", "--repository-poll-secs=")


def serve_commands(
    parsed: Any, repositories: Sequence[str], triton: TritonFlags, only: Sequence[str] | None
) -> str:
    """`parsed` is the parser's context. `only` has the sound models, if some are not."""
    flags = [f"--model-repository={each}" for each in repositories]
    flags += [*_given_flags(parsed), *triton.honoured]
    local = [flag for flag in flags if not flag.startswith(_ADDRESSES)]
    commands = {"To serve on this machine's loopback:": _command(local)}
    if only is not None:
        others = [flag for flag in local if not flag.startswith(_CONTROL)]
        chosen = ["--model-control-mode=explicit", *(f"--load-model={name}" for name in only)]
        commands["To leave out the models that have faults:"] = _command([*others, *chosen])
    has_host = any(flag.startswith("--host=") for flag in flags)
    keys = "HEADRACE_API_KEY=KEY "
    if parsed.params["model_control_mode"] == "explicit":
        keys += "HEADRACE_ADMIN_KEY=OTHER_KEY "
    public = _command(flags if has_host else [*flags, "--host=0.0.0.0"])
    commands["In a container, with a key of your choice:"] = keys + public
    return "".join(f"\n{title}\n  {command}\n" for title, command in commands.items()) + (
        "\nClients then send the header 'Authorization: Bearer KEY'. To let in anyone, as Triton "
        "does,\ngive --allow-unauthenticated in place of the key."
    )


def _command(flags: Sequence[str]) -> str:
    return shlex.join(["headrace", "serve", *flags])


def _given_flags(parsed: Any) -> Iterator[str]:
    for option in parsed.command.params:
        is_typed = parsed.get_parameter_source(option.name).name == "COMMANDLINE"
        if is_typed and option.name not in _NOT_COPIED:
            given = parsed.params[option.name]
            for value in given if option.multiple else [given]:
                yield f"{option.opts[0]}={_text(value)}"


def _text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
