"""Asks an engine's interpreter whether it can run the engine. `outside.check` answers."""

import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from headrace import __version__
from headrace.core.errors import OperatorError
from headrace.workers.environments import ENGINES, interpreter_for, lend_engines, without_secrets
from headrace_engines.contract.launch import Status

# An engine's first import compiles thousands of modules.
_CHECK_TIMEOUT_S = 300


@dataclass(frozen=True)
class Usability:
    usable: bool
    detail: str
    """What is installed, or why it cannot be used."""

    interpreter: str | None = None


def check_engine(engine: str, chosen: str | None) -> Usability:
    try:
        interpreter = interpreter_for(engine, chosen)
    except OperatorError as error:
        return Usability(False, str(error))
    kind = ENGINES[engine]
    if kind.release is None:
        return Usability(True, f"part of Headrace {__version__}", interpreter)
    status = _ask(interpreter, kind.package)
    usable, detail = status.state == "ready", status.message
    if usable and kind.release not in detail:
        detail += f" (the worker is written for {kind.release})"
    return Usability(usable, detail, interpreter)


def _ask(interpreter: str, package: str) -> Status:
    environment = without_secrets()
    with tempfile.TemporaryDirectory(prefix="headrace-") as folder:
        lend_engines(Path(folder), environment)
        try:
            answer = subprocess.run(
                [interpreter, "-P", "-m", f"headrace_engines.{package}.check"],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                env=environment,
                timeout=_CHECK_TIMEOUT_S,
                check=False,
            )
        except subprocess.TimeoutExpired:
            return Status("failed", f"it gave no answer in {_CHECK_TIMEOUT_S} s")
        except OSError as error:
            return Status("failed", f"cannot run the interpreter: {error.strerror}")
    for line in reversed(answer.stdout.splitlines()):
        try:
            return Status.from_line(line)
        except (ValueError, TypeError):
            continue
    complaint = answer.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    ending = f"the check ended with status {answer.returncode}"
    return Status("failed", f"{ending}: {complaint}" if complaint else ending)
