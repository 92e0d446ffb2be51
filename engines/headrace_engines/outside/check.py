"""How `python -m headrace_engines.ENGINE.check` says whether this interpreter can run the engine.

Its last line of output is a `Status`: "ready" with what is installed, or "failed" with why not.
"""

import sys
from collections.abc import Callable
from importlib.util import find_spec

from ..contract.launch import StartError, Status
from ..contract.quiet import keep_quiet_and_local
from .reasons import reason_of


def require_package(package: str, distribution: str) -> None:
    if find_spec(package) is None:
        raise StartError(
            f"{sys.executable} has no {package}: run `headrace engines install {distribution}`"
        )


def run_check(describe_installation: Callable[[], str]) -> None:
    keep_quiet_and_local()
    try:
        status = Status("ready", describe_installation())
        from ..contract import worker  # noqa: F401 (what it needs, grpcio and protobuf, must be here too)
    except StartError as error:
        status = Status("failed", str(error))
    except Exception as error:
        status = Status("failed", reason_of(error))
    print(f"\n{status.to_line().decode()}", end="", flush=True)
