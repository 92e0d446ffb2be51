"""`headrace engines`: which engines can be used here, and installing those that cannot."""

import logging
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import typer

from headrace.cli.flags import EnginePython, parse_interpreters
from headrace.cli.terminal_text import printable
from headrace.workers import installation
from headrace.workers.environments import ENGINES, engine_named
from headrace.workers.usability import check_engine

engines = typer.Typer(rich_markup_mode=None, help="List and install the engines that run LLMs.")

log = logging.getLogger(__name__)


@engines.command("list")
def list_engines(engine_python: EnginePython = None) -> None:
    """Say which engines can be used here, and why the others cannot."""
    chosen = parse_interpreters(engine_python or ())
    with ThreadPoolExecutor() as threads:
        checks = threads.map(lambda engine: check_engine(engine, chosen.get(engine)), ENGINES)
        for engine, check in zip(ENGINES, checks, strict=True):
            verdict = "usable" if check.usable else "not usable"
            under = f" [{check.interpreter}]" if check.interpreter else ""
            print(printable(f"{engine:<12} {verdict:<11} {check.detail}{under}"), flush=True)


@engines.command()
def install(
    engine: Annotated[str, typer.Argument(help="vllm or tensorrt-llm.")],
    source: Annotated[
        str | None,
        typer.Option(
            "--from",
            metavar="REQUIREMENT",
            help="A wheel, URL or requirement to install in place of the pinned release.",
        ),
    ] = None,
    python: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="The Python to build on. The default is Headrace's."),
    ] = None,
) -> None:
    """Install an engine in an environment of its own, where `serve` finds it."""
    name = engine_named(engine)
    pinned = installation.pinned_requirement(name)
    if source is None and not installation.has_nvidia_gpu():
        remedy = "; for a CPU, give its makers' CPU wheel with --from" if name == "vllm" else ""
        log.warning("%s needs an NVIDIA GPU, and this machine has none%s", pinned, remedy)
    log.info("installing %s", source or pinned)
    folder = installation.install(name, source or pinned, python or sys.executable)
    log.info("installed in %s; `headrace engines list` checks it", folder)
