"""`headrace plan`: where the workers would go and how much they could hold, with nothing loaded."""

import asyncio
import os
from pathlib import Path
from typing import Annotated

import typer

from headrace.cli.engine_flags import EngineFlags, unknown_flag
from headrace.cli.flag_groups import with_flag_groups
from headrace.cli.flags import parse_size
from headrace.cli.model_flags import ModelFlags, refuse_flags_for_one_model
from headrace.cli.repository_flags import RepositoryFlags
from headrace.cli.terminal_text import printable
from headrace.core.errors import OperatorError
from headrace.repository.source import EMBEDDED


@with_flag_groups(where=RepositoryFlags, one_model=ModelFlags)
def plan(
    context: typer.Context,
    where: RepositoryFlags,
    machine: Annotated[
        str | None,
        typer.Option(help="Another than this one: GPUs such as 8x80G, or a file.", metavar="TEXT"),
    ] = None,
    stream_tokens: Annotated[
        int,
        typer.Option(help="Prompt and answer of a counted stream.", parser=parse_size, metavar="N"),
    ] = 2048,
    *,
    one_model: ModelFlags,
    engine_flags: EngineFlags = None,
) -> None:
    """Print each worker's GPUs or cores, its KV cache and the streams that fit in it.

    It takes MODEL's flags as `serve` does. Nothing is loaded, and no weights come from the hub.
    The exit status is 1 if a model cannot be placed.
    """
    # Imported late, so that the other commands are quick to start.
    from headrace.cli.plan_report import report
    from headrace.repository.encoder_source import outlined
    from headrace.repository.layout.reading import Reading
    from headrace.repository.layout.tensors import EnsembleSource
    from headrace.repository.placement import planner
    from headrace.repository.placement.description import described_machine
    from headrace.repository.remote.address import is_remote
    from headrace.repository.store import Store
    from headrace.workers.devices import this_machine

    model = where.model
    if engine_flags and (model is None or one_model.engine_name == EMBEDDED):
        raise unknown_flag(engine_flags[0], context)
    where.require_one()
    target = this_machine() if machine is None else described_machine(machine)
    if model is None or is_remote(model) or _is_repository(model):
        refuse_flags_for_one_model(context.params)
        store = Store(where.repositories or [model or ""], cache=where.repository_cache)
        readings = asyncio.run(store.read_all(["*"], may_be_empty=False))
    else:
        given = one_model.source(model, engine_flags or ())
        readings = {given.name: Reading([given])}

    faults = [f"{name}: {fault}" for name, each in readings.items() for fault in each.faults]
    models = []
    for source in (source for reading in readings.values() for source in reading.sources):
        try:
            if not isinstance(source, EnsembleSource):
                models.append(planner.Model.of(asyncio.run(outlined(source))))
        except OperatorError as error:
            faults.append(f"{source.name}: {error}")
    placed = []
    for each, outcome in zip(models, planner.plan(target, models), strict=True):
        if isinstance(outcome, OperatorError):
            faults.append(f"{each.source.name}: {outcome}")
        else:
            placed.append((each.source, outcome))
    lines = [*report(target, placed, stream_tokens), *(f"error: {fault}" for fault in faults)]
    print(printable("\n".join(lines).rstrip()))
    if faults:
        raise typer.Exit(1)


def _is_repository(folder: str) -> bool:
    return os.path.isdir(folder) and not Path(folder, "config.json").exists()  # noqa: PTH112
