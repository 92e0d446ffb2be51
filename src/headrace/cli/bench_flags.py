"""The flags of `headrace bench`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from headrace.cli.client_flags import DEFAULT_URL, CaCert, Cert
from headrace.cli.flags import flag


def _option(help: str, metavar: str | None = None, **settings: Any) -> Any:
    return typer.Option(help=help, metavar=metavar, show_default=False, **settings)


@dataclass(frozen=True)
class BenchFlags:
    urls: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="URL",
            help="http, https, grpc or grpcs://HOST:PORT. Several are compared. "
            f"The default is {DEFAULT_URL}.",
        ),
    ] = None
    model: Annotated[
        list[str] | None, _option("By default, the server's first. Several are compared.", "NAME")
    ] = None
    api: Annotated[
        Literal["chat", "completions", "embeddings", "v2"] | None,
        _option("By default, the first that the model answers."),
    ] = None

    concurrency: Annotated[
        str | None, _option("Requests in flight. The default is 1,8,32.", "N,...")
    ] = None
    rate: Annotated[str | None, _option("Poisson arrivals in a second.", "R,...")] = None
    trace: Annotated[Path | None, _option("Replay this, in Mooncake's format.", "FILE")] = None
    duration_secs: Annotated[float | None, _option("Of a run. The default is 10.", "N")] = None
    requests: Annotated[int | None, _option("In a run, or chats with --turns.", "N", min=1)] = None
    warmup_secs: Annotated[float, _option("Before each run. The default is 1.", "N")] = 1
    rounds: Annotated[
        int | None, _option("Runs of each load. The default is 1, or 3 to compare.", "N", min=1)
    ] = None

    input_tokens: Annotated[
        int | None, _option("In a prompt. The default is 128.", "N", min=1, max=1 << 24)
    ] = None
    output_tokens: Annotated[
        int | None, _option("In an answer. The default is 128.", "N", min=1)
    ] = None
    turns: Annotated[int, _option("Chats of this many turns.", "N", min=1, max=10_000)] = 1
    body: Annotated[
        str | None, _option("Fields for every OpenAI request; null takes one out.", "JSON")
    ] = None
    shape: Annotated[list[str] | None, _option("Of a v2 input.", "NAME:N,...")] = None
    input_data: Annotated[Path | None, _option("Values of v2 inputs, as JSON.", "FILE")] = None
    seed: Annotated[int | None, _option("By default, prompts are new each time.", "N")] = None

    target: Annotated[
        list[str] | None,
        _option("ttft_ms, itl_ms or latency_ms; or the percent to meet them (99).", "NAME=N"),
    ] = None
    cost_per_hour: Annotated[list[float] | None, _option("Of the server.", "PRICE")] = None
    search: Annotated[
        bool, typer.Option("--search", help="Find the highest rate that meets the targets.")
    ] = False
    sweep: Annotated[
        list[str] | None,
        _option(
            "Reload the model with each batch_size, queue_delay_us or instances.", "NAME=N,..."
        ),
    ] = None
    json_file: Annotated[Path | None, _option("Write the report here; - is stdout.", "FILE")] = None
    html_file: Annotated[Path | None, _option("Write a page with plots here.", "FILE")] = None

    timeout_secs: Annotated[float, _option("For a request. The default is 600.", "N")] = 600
    api_key: Annotated[list[str] | None, flag("api-key", "The server's key.", metavar="KEY")] = None
    admin_key: Annotated[str | None, flag("admin-key", "For --sweep.", metavar="KEY")] = None
    cacert: CaCert = None
    cert: Cert = None
