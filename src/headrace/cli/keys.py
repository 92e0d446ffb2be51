"""`headrace keys`: adding, listing and removing the keys of a key file."""

import logging
import secrets
from pathlib import Path
from typing import Annotated

import typer

from headrace.access import key_file
from headrace.cli.flags import flag
from headrace.cli.terminal_text import printable

keys = typer.Typer(rich_markup_mode=None, help="Add, list and remove the keys of a key file.")

log = logging.getLogger(__name__)

_File = Annotated[Path, flag("key-file", "The key file.", metavar="FILE")]
_Name = Annotated[str, typer.Argument(help="The key's name, as logs have it.")]
_HEADINGS = ("NAME", "RIGHTS", "TENANT", "MODELS", "PRIORITY", "REQUESTS/MIN", "TOKENS/MIN")


@keys.command()
def add(
    name: _Name,
    file: _File,
    rights: Annotated[
        list[str] | None,
        typer.Option(metavar="RIGHT,...", help="Of inference (the default), admin, shared_memory."),
    ] = None,
    tenant: Annotated[str | None, typer.Option(help="The default is the key's name.")] = None,
    models: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME,...", help="Only these; * stands for any text."),
    ] = None,
    priority: Annotated[int, typer.Option(help="The lowest goes first.")] = 0,
    requests_per_minute: Annotated[int | None, typer.Option(help="The default is any.")] = None,
    tokens_per_minute: Annotated[int | None, typer.Option(help="The default is any.")] = None,
) -> None:
    """Make a key, and print it. The file keeps only its hash, so it is never shown again."""
    key = f"hr-{secrets.token_urlsafe(32)}"
    fields = {
        "sha256": key_file.digest_of(key.encode()),
        "rights": _items(rights or ["inference"]),
        "tenant": tenant,
        "models": _items(models) if models else None,
        "priority": priority,
        "requests_per_minute": requests_per_minute,
        "tokens_per_minute": tokens_per_minute,
    }
    key_file.add_key(file, name, fields)
    log.info("added %r to %s. Keep the key now: it cannot be shown again", name, file)
    print(key)


@keys.command("list")
def list_keys(file: _File) -> None:
    """Check the file, and say what each key may do."""
    rows: list[tuple[str, ...]] = [_HEADINGS]
    for name, key in key_file.read_keys(file).items():
        models = "*" if key.models is None else ",".join(key.models)
        numbers = key.priority, key.requests_per_minute or "-", key.tokens_per_minute or "-"
        names = name, ",".join(key.rights) or "-", key.tenant or name, models or "-"
        rows.append((*names, *map(str, numbers)))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print(printable("  ".join(map(str.ljust, row, widths)).rstrip()))


@keys.command()
def remove(name: _Name, file: _File) -> None:
    """Revoke a key. Running servers follow within a second."""
    key_file.remove_key(file, name)
    log.info("removed %r from %s", name, file)


def _items(given: list[str]) -> list[str]:
    return [item.strip() for each in given for item in each.split(",")]
