"""`headrace check`: what stands between a Triton repository or command line and serving it."""

import asyncio
import io
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from headrace.cli.arguments import for_parser
from headrace.cli.engine_flags import unknown_flag
from headrace.cli.equivalent import serve_commands
from headrace.cli.flags import parse_interpreters
from headrace.cli.model_flags import refuse_flags_for_one_model
from headrace.cli.repository_flags import RepositoryFlags
from headrace.cli.serve import models_at_start
from headrace.cli.terminal_text import printable
from headrace.cli.triton_flags import NAMES, read_triton_flags
from headrace.core.errors import OperatorError


def check(
    context: typer.Context,
    arguments: Annotated[
        list[str] | None,
        typer.Argument(metavar="ARGUMENT", help="The repository, and flags as for `serve`."),
    ] = None,
) -> None:
    """Find what is wrong or unsupported in a repository, and print its `serve` command.

    It takes a whole tritonserver command line too. No model is started. The exit status is 1 if
    there is a fault.
    """
    # Imported late, so that the other commands are quick to start.
    from headrace.repository.inspection import inspect
    from headrace.repository.store import Store

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    parsed = _parsed_as_serve(context, arguments or [])
    given = parsed.params
    triton = read_triton_flags(given["engine_flags"] or (), os.environ)
    if triton.others:
        raise unknown_flag(triton.others[0], parsed, NAMES)
    refuse_flags_for_one_model(given)
    flagged = RepositoryFlags(None, given["model_repository"]).repositories
    repositories = [each for each in (given["model"], *flagged) if each]
    if not repositories:
        raise OperatorError("give the repository to check: headrace check DIR")
    wanted = models_at_start(given["model_control_mode"], given["load_model"])
    interpreters = parse_interpreters(given["engine_python"] or ())

    store = Store(
        repositories, triton.values.get("model-config-name", ""), given["repository_cache"]
    )
    is_controlled = given["model_control_mode"] != "none"
    # Explicit mode with no --load-model may be asked for any of them.
    readings = asyncio.run(store.read_all(wanted or ("*",), may_be_empty=is_controlled))
    folders = store.scan()
    fault_count = len(triton.refusals)
    without_effect = [f"{flag} has no effect here" for flag in triton.without_effect]
    if triton.refusals or without_effect:
        _report("flags", triton.refusals, without_effect)
    sound = []
    for name, reading in readings.items():
        reading.unused = reading.unused_given(
            has_cache=triton.cache_bytes > 0, has_limiter=triton.rate_limits is not None
        )
        reading.faults += [
            f"{reading.where('ensemble_scheduling')}: no repository has its step {step!r}: add it"
            for step in reading.step_names
            if step not in folders
        ]
        found = inspect(
            reading,
            interpreters,
            completes_configs=triton.completes_configs,
            is_on_ray=given["ray_address"] is not None,
        )
        versions = ", ".join(str(source.version) for source in reading.sources)
        title = name if found.faults else f"{name}: ok, version {versions}"
        _report(title, [*map(store.as_given, found.faults)], [*map(store.as_given, found.warnings)])
        fault_count += len(found.faults)
        sound += [] if found.faults else [name]

    faults = f"{fault_count or 'No'} fault{'s' * (fault_count != 1)}"
    print(f"\n{faults}. Models that can be served: {len(sound)} of {len(readings)}.")
    only = sound if sound and len(sound) < len(readings) else None
    print(printable(serve_commands(parsed, repositories, triton, only)))
    if fault_count:
        raise typer.Exit(1)


def _parsed_as_serve(context: typer.Context, arguments: list[str]) -> Any:
    if arguments and Path(arguments[0]).name == "tritonserver" and not Path(arguments[0]).is_dir():
        arguments = arguments[1:]
    commands: Any = context.find_root().command
    serve = commands.commands["serve"]
    return serve.make_context("serve", for_parser(arguments, serve))


def _report(title: str, faults: Sequence[str], warnings: Sequence[str]) -> None:
    lines = [*(f"  error: {each}" for each in faults), *(f"  warning: {each}" for each in warnings)]
    print(printable("\n".join([title, *lines])))
