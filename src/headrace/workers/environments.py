"""The engines, and the Python environment in which each one's worker runs."""

import os
import shutil
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from headrace.core.errors import OperatorError
from headrace.core.user_folders import user_folder
from headrace_engines.contract import launch

SERVER_KEYS = ("HEADRACE_API_KEY", "HEADRACE_ADMIN_KEY", "HEADRACE_JOIN_SECRET")
"""Variables that no other process inherits."""

_SECRETS = (
    *(*SERVER_KEYS, "RAY_AUTH_TOKEN", "TRITON_CLOUD_CREDENTIAL_PATH"),
    *("OTEL_EXPORTER_OTLP_HEADERS", "OTEL_EXPORTER_OTLP_TRACES_HEADERS"),
)


@dataclass(frozen=True)
class EngineKind:
    title: str

    package: str
    """Of the worker, in headrace_engines. An outside engine is imported by the same name."""

    distribution: str | None = None
    """The makers' own package. None if the engine is part of Headrace."""

    release: str | None = None
    """The one that the worker is written against."""


ENGINES = {
    "embedded": EngineKind("the embedded engine", "embedded"),
    "vllm": EngineKind("vLLM", "vllm", "vllm", "0.32.0"),
    "tensorrtllm": EngineKind("TensorRT-LLM", "tensorrt_llm", "tensorrt-llm", "1.2.1"),
}


def engine_named(name: str) -> str:
    """The key in ENGINES. Triton's, the package's and the module's spellings all name it."""
    key = name.lower().replace("-", "").replace("_", "")
    if key not in ENGINES:
        raise OperatorError(f"there is no engine {name!r}; the engines are {', '.join(ENGINES)}")
    return key


def environment_link(engine: str) -> Path:
    """Points to the engine's own environment, from the moment that one is complete."""
    return user_folder("DATA") / "engines" / engine


def without_secrets(*others: str) -> dict[str, str]:
    """The variables that a worker inherits."""
    return {name: value for name, value in os.environ.items() if name not in _SECRETS + others}


def lend_engines(folder: Path, environment: dict[str, str]) -> None:
    """Lets another interpreter import headrace_engines, and none of the packages beside it."""
    packages = folder / "packages"
    packages.mkdir(parents=True)
    (packages / "headrace_engines").symlink_to(Path(launch.__file__).parents[1])
    paths = (str(packages), environment.get("PYTHONPATH"))
    environment["PYTHONPATH"] = os.pathsep.join(path for path in paths if path)


def interpreter_for(engine: str, chosen: str | None) -> str:
    """The chosen one, else that of the engine's own environment, else ours if it has the engine."""
    kind = ENGINES[engine]
    if chosen is not None:
        return find_interpreter(chosen, kind.title)
    if kind.distribution is None:
        return sys.executable
    installed = environment_link(engine) / "bin/python"
    if installed.exists():
        return str(installed)
    # A mere folder of that name is found too, as a package with no origin.
    if (module := find_spec(kind.package)) and module.origin:
        return sys.executable
    raise OperatorError(
        f"{kind.title} is not installed: run `headrace engines install {kind.distribution}`, "
        f"or give an interpreter that has it with --engine-python {engine}=PATH"
    )


def find_interpreter(chosen: str, purpose: str) -> str:
    found = shutil.which(os.path.expanduser(chosen))  # noqa: PTH111 (Path would drop "./")
    if found is None:
        raise OperatorError(
            f"the interpreter for {purpose}, {chosen}, does not exist or is not executable"
        )
    # Not resolved: a virtual environment's interpreter is a link, known by where it stands.
    return str(Path(found).absolute())
