"""`headrace rollout`: a client of the admin routes for rollouts."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any
from urllib.parse import quote

import typer

from headrace.cli.client_flags import DEFAULT_URL, AdminKey, CaCert, Cert, Url
from headrace.cli.flag_groups import with_flag_groups
from headrace.cli.terminal_text import printable

rollout = typer.Typer(rich_markup_mode=None, help="Try a new version, promote it or roll it back.")

_Model = Annotated[str, typer.Argument(metavar="MODEL")]


@dataclass(frozen=True)
class _Server:
    url: Url = DEFAULT_URL
    admin_key: AdminKey = None
    cacert: CaCert = None
    cert: Cert = None
    as_json: Annotated[bool, typer.Option("--json", help="Print the server's answer.")] = False

    def ask(self, method: str, model: str | None, action: str = "", body: object = None) -> None:
        from headrace.cli.client import Client  # late, as in `chat`

        path = "rollouts" if model is None else f"models/{quote(model, safe='')}/rollout{action}"
        with contextlib.closing(Client(self.url, self.admin_key, self.cacert, self.cert)) as client:
            answer = client.administer(method, path, body)
        lines = (line for each in answer.get("rollouts", [answer]) for line in _lines(each))
        print(json.dumps(answer, indent=2) if self.as_json else printable("\n".join(lines)))


@rollout.command()
@with_flag_groups(server=_Server)
def status(
    model: Annotated[str | None, typer.Argument(metavar="MODEL")] = None, *, server: _Server
) -> None:
    """Show where a model's rollout stands, or every model's."""
    server.ask("GET", model)


@rollout.command()
@with_flag_groups(server=_Server)
def start(
    model: _Model,
    percent: Annotated[
        float | None, typer.Option(min=0, max=100, help="The candidate's share of requests.")
    ] = None,
    shadow: Annotated[
        bool | None,
        typer.Option("--shadow/--canary", help="Send it only copies, or let it answer clients."),
    ] = None,
    candidate: Annotated[int | None, typer.Option(help="By default, the newest version.")] = None,
    stable: Annotated[int | None, typer.Option(help="By default, the one that serves.")] = None,
    *,
    server: _Server,
) -> None:
    """Load a candidate beside the stable version, or change a rollout that is under way."""
    mode = None if shadow is None else "shadow" if shadow else "canary"
    wish = {"mode": mode, "percent": percent, "stable": stable, "candidate": candidate}
    server.ask("PUT", model, body=wish)


@rollout.command()
@with_flag_groups(server=_Server)
def promote(model: _Model, *, server: _Server) -> None:
    """Make the candidate the stable version."""
    server.ask("POST", model, "/promote")


@rollout.command()
@with_flag_groups(server=_Server)
def rollback(
    model: _Model,
    from_version: Annotated[
        int | None, typer.Option(help="The one to take out. Needed just after another rollback.")
    ] = None,
    *,
    server: _Server,
) -> None:
    """Take the candidate out. With none, go back to the version before the one that serves."""
    query = "" if from_version is None else f"?from_version={from_version}"
    server.ask("POST", model, f"/rollback{query}")


def _lines(status: Mapping[str, Any]) -> Iterator[str]:
    head = f"{status['model']}: version {status['stable']} is stable"
    if status["candidate"] is not None:
        head += f", and {status['candidate']} is a {status['state']} for {status['percent']:g}%"
    yield head
    if status["reason"]:
        yield f"  {status['reason']}"
    for each in status["versions"]:
        yield f"  version {each['version']}: {each['requests']} requests, {each['errors']} errors"
    for each in status["objectives"]:
        limit = f" over {each['limit_ms']:g} ms" if each["limit_ms"] else ""
        missed = "{missed} of {requests}".format_map(each["candidate"])
        yield f"  {each['name']}{limit}: {missed}, where {100 * each['allowed']:g}% may"
    if counts := [f"{n} {name.replace('_', ' ')}" for name, n in status["shadow"].items() if n]:
        yield f"  copies: {', '.join(counts)}"
    if status["last_difference"]:
        yield f"  last difference: {status['last_difference']}"
    if barred := [str(each["version"]) for each in status["rolled_back"]]:
        yield f"  kept out of service: {', '.join(barred)}"
