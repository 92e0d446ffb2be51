"""`headrace worker`: one worker, which joins servers elsewhere."""

import asyncio
import contextlib
import dataclasses
import logging
import signal
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from headrace.cli.cluster_flags import JoinFlags
from headrace.cli.engine_flags import EngineFlags, parse_engine_flags, unknown_flag
from headrace.cli.flag_groups import with_flag_groups, without
from headrace.cli.flags import EnginePython, flag, parse_interpreters
from headrace.cli.log_flags import LogFlags
from headrace.cli.model_flags import ModelFlags
from headrace.cli.progress import ProgressLog
from headrace.cli.ready_file import marker_of
from headrace.core.errors import OperatorError
from headrace.repository.source import EMBEDDED

if TYPE_CHECKING:
    from headrace.workers.join.agent import Agent

log = logging.getLogger(__name__)

_NOT_A_WORKERS = {
    **dict.fromkeys(
        ("replicas", "max_replicas", "prefill_replicas"),
        "this command is one replica, so run it again for another",
    ),
    **dict.fromkeys(
        ("chat_template", "tool_call_parser", "reasoning_parser", "lora_modules"),
        "give it to `headrace serve`",
    ),
}


@with_flag_groups(joining=JoinFlags, logs=LogFlags, one_model=without(ModelFlags, _NOT_A_WORKERS))
def worker(
    context: typer.Context,
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="A hub name or a checkpoint's folder.")
    ],
    join: Annotated[
        list[str], flag("join", "A server's --join-port. Repeatable.", metavar="HOST:PORT")
    ],
    role: Annotated[
        Literal["both", "prefill", "decode"], flag("role", "Its part, where prefill is split.")
    ] = "both",
    exit_timeout_secs: Annotated[
        float, flag("exit-timeout-secs", "How long SIGTERM lets streams finish.", min=0, max=10**9)
    ] = 25,
    ready_file: Annotated[
        Path | None,
        flag("ready-file", "It exists while a server has this worker in service.", metavar="FILE"),
    ] = None,
    engine_python: EnginePython = None,
    *,
    joining: JoinFlags,
    logs: LogFlags,
    one_model: ModelFlags,
    engine_flags: EngineFlags = None,
) -> None:
    """Run one worker of an LLM, for servers on other hosts.

    Each flag also reads HEADRACE_<FLAG>, which is the place for the secret. --served-model-name is
    the model's name on the servers, if that is not MODEL.
    """
    logs.start()
    _refuse_server_flags(engine_flags or ())
    if engine_flags and one_model.engine_name == EMBEDDED:
        raise unknown_flag(engine_flags[0], context)
    source = one_model.source(model, engine_flags or ())
    source = dataclasses.replace(source, groups=(dataclasses.replace(source.groups[0], role=role),))

    # Imported late, so that the other commands are quick to start.
    import uvloop

    from headrace.repository.language.joining import joined_worker
    from headrace.workers.join.settings import Address

    make = partial(
        joined_worker,
        source,
        list(dict.fromkeys(Address.parse(each, "--join") for each in join)),
        joining.settings(),
        interpreters=parse_interpreters(engine_python or ()),
        progress=ProgressLog(source.name),
    )
    uvloop.run(_run(make, exit_timeout_secs, marker_of(ready_file)))


def _refuse_server_flags(engine_flags: Sequence[str]) -> None:
    for name in parse_engine_flags(engine_flags):
        if remedy := _NOT_A_WORKERS.get(name):
            raise OperatorError(f"--{name.replace('_', '-')} is for the server: {remedy}")


async def _run(
    make: Callable[[], contextlib.AbstractAsyncContextManager["Agent"]],
    drain_s: float,
    on_use: Callable[[bool], None],
) -> None:
    """The first SIGTERM drains. Another, or Ctrl-C, ends it at once, and its streams move."""
    agent: Agent | None = None
    draining: asyncio.Task[None] | None = None

    async def work() -> None:
        nonlocal agent
        async with make() as agent:
            agent.on_use = on_use
            await agent.run()

    def on_signal(number: int) -> None:
        nonlocal draining
        if agent is None or draining or number == signal.SIGINT:
            working.cancel()
        else:
            log.info("stopping: open streams have %g s to finish", drain_s)
            draining = asyncio.create_task(agent.drain(drain_s))
            draining.add_done_callback(lambda _: working.cancel())

    working = asyncio.create_task(work())
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, on_signal, number)
    with contextlib.suppress(asyncio.CancelledError):
        await working
