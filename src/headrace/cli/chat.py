"""`headrace chat`: a conversation in the terminal."""

import contextlib
import io
import logging
import sys
from collections.abc import Generator, Iterator
from typing import Annotated

import typer

from headrace.cli.client_flags import DEFAULT_URL, CaCert, Cert, Url
from headrace.cli.flags import flag
from headrace.cli.terminal_text import PrintableStream, printable
from headrace.core.errors import OperatorError

log = logging.getLogger(__name__)


def chat(
    url: Url = DEFAULT_URL,
    model: Annotated[str | None, typer.Option(help="By default, the server's first.")] = None,
    system: Annotated[str | None, typer.Option(help="A system prompt.")] = None,
    api_key: Annotated[str | None, flag("api-key", "The server's key.", metavar="KEY")] = None,
    cacert: CaCert = None,
    cert: Cert = None,
) -> None:
    """Chat with a served model. Each line is a turn; Ctrl-C stops an answer, Ctrl-D leaves."""
    # httpx is slow to import, and `serve` has no use for it.
    from headrace.cli.client import Client

    for stream in (sys.stdin, sys.stdout):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    is_interactive = sys.stdin.isatty()
    with contextlib.closing(Client(url, api_key, cacert, cert)) as client:
        model = model or client.first_model()
        if is_interactive:
            print(printable(f"Chatting with {model}. Ctrl-C stops an answer, Ctrl-D leaves."))
        history = [{"role": "system", "content": system}] if system else []
        for line in _typed_lines() if is_interactive else sys.stdin:
            if not line.strip():
                continue
            question = {"role": "user", "content": line.rstrip("\r\n")}
            try:
                answer = _print_answer(client.stream(model, [*history, question]), is_interactive)
            except OperatorError as error:
                if not is_interactive:
                    raise
                log.error("%s", error)
                continue
            history += [question, {"role": "assistant", "content": answer}]


def _typed_lines() -> Iterator[str]:
    with contextlib.suppress(ImportError):
        import readline  # noqa: F401 (gives input() its editing keys)
    while True:
        try:
            yield input("> ")
        except (EOFError, KeyboardInterrupt):
            print()
            return


def _print_answer(pieces: Generator[tuple[str, str], None, None], is_interactive: bool) -> str:
    """Returns as much of the answer as came. Only a person at a terminal sees the reasoning."""
    received: list[str] = []
    has_reasoned = False
    screen = PrintableStream()
    try:
        # Closing it hangs up, which is what stops the server.
        with contextlib.closing(pieces):
            for reasoning, piece in pieces:
                if reasoning and is_interactive:
                    has_reasoned = True
                    print(screen.feed(reasoning), end="", flush=True)
                if piece:
                    gap = "\n\n" if has_reasoned and not received else ""
                    received.append(piece)
                    print(gap + screen.feed(piece), end="", flush=True)
    except KeyboardInterrupt:
        if not is_interactive:
            raise
    finally:
        if received or has_reasoned:
            print(flush=True)
    return "".join(received)
