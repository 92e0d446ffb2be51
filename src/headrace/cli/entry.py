"""Runs a command, and turns its failure into one line."""

import sys
from typing import Annotated, Any, NoReturn

import typer

from headrace import __version__
from headrace.cli.arguments import for_parser
from headrace.cli.bench import bench
from headrace.cli.chat import chat
from headrace.cli.check import check
from headrace.cli.engines import engines
from headrace.cli.keys import keys
from headrace.cli.log_output import log_last_words, log_to_stderr
from headrace.cli.plan import plan
from headrace.cli.rollout import rollout
from headrace.cli.serve import serve
from headrace.cli.worker import worker
from headrace.core.errors import OperatorError

app = typer.Typer(
    add_completion=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(serve)
app.command(context_settings={"ignore_unknown_options": True})(check)
app.command()(plan)
app.command()(worker)
app.command()(chat)
app.command()(bench)
app.add_typer(engines, name="engines")
app.add_typer(keys, name="keys")
app.add_typer(rollout, name="rollout")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"headrace {__version__}")
        raise typer.Exit


@app.callback()
def _headrace(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """An inference server for LLMs and tensor models, behind OpenAI's API and Triton's."""


def main() -> NoReturn:
    log_to_stderr()
    command: Any = typer.main.get_command(app)
    arguments = sys.argv[1:] or ["--help"]
    try:
        if arguments[0] in ("serve", "plan", "worker"):
            arguments = for_parser(arguments, command.commands[arguments[0]])
        sys.exit(command.main(arguments, "headrace", standalone_mode=False))
    except (OperatorError, OSError) as error:
        _fail(str(error), 1)
    except typer.TyperException as error:
        _fail(" ".join(error.format_message().split()), 2)


def _fail(message: str, status: int) -> NoReturn:
    log_last_words(message)
    sys.exit(status)
