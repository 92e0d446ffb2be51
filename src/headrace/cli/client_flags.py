"""The flags by which `chat`, `rollout` and `bench` reach a server.

Of a client's flags only the address and the keys read a variable. The others' names are too
common, and would mean something else to a server in the same environment.
"""

from pathlib import Path
from typing import Annotated

import typer

from headrace.cli.flags import flag

DEFAULT_URL = "http://127.0.0.1:8000"

Url = Annotated[str, flag("url", "The server's address.")]
AdminKey = Annotated[str | None, flag("admin-key", "A key with the admin right.", metavar="KEY")]
CaCert = Annotated[
    Path | None, typer.Option(help="For TLS: the authorities to trust.", metavar="PEM")
]
Cert = Annotated[
    Path | None, typer.Option(help="For mutual TLS: a certificate and its key.", metavar="PEM")
]
