"""The commands that make up each part. Each is another benchmark, which runs by itself too."""

import argparse
from collections.abc import Callable, Iterator
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from headrace_engines.embedded.native.library import this_cpu_flags
from load_tests.chat.model import SHORT_NAMES
from load_tests.chat.results import BenchmarkError
from load_tests.tensors.models import MODELS


class Step(NamedTuple):
    names: list[str]
    """Each is PART/WHAT. There are two where one start of the servers does for two parts."""

    arguments: list[str]
    """For `python -m`. Every benchmark also takes --output."""

    versions: str = ""
    """Of what it compares with, if its results do not say."""

    @property
    def name(self) -> str:
        return "+".join(self.names)


class _Choice(NamedTuple):
    options: argparse.Namespace

    def wants(self, name: str) -> bool:
        return bool({name, name.partition("/")[0]} & set(self.options.parts))

    def step(self, names: list[str], command: str, quick: str, *flags: object) -> Step:
        """Of a flag that is given twice the last counts, so the user's come last."""
        arguments = [*command.split(), *map(str, flags)]
        arguments += quick.split() if self.options.quick else []
        for name in names:
            arguments += getattr(self.options, f"{name.partition('/')[0]}_args")
        return Step(names, arguments)

    def paths(self, *flags: str) -> list[str]:
        """One that is missing is left to the benchmark, which knows whether it needs it."""
        paths = {flag: getattr(self.options, flag.replace("-", "_")) for flag in flags}
        return [f"--{flag}={path.absolute()}" for flag, path in paths.items() if path]


def _vllm_needs_fp32() -> bool:
    """Without bf16 instructions, that is its faster setting by far."""
    return not {"avx512_bf16", "amx_bf16"} & this_cpu_flags()


def _chat(choice: _Choice) -> Iterator[Step]:
    options = choice.options
    vllm = "vllm-fp32" if _vllm_needs_fp32() else "vllm"
    command = f"load_tests.chat --servers headrace llama-server {vllm} --budget-s 12"
    # In shorter prompts the template is over a tenth, and llama-server takes them for one chat.
    quick = "--streams 1 --runs 1 --long-streams 1 2 --long-words 300"
    flags = [*choice.paths("vllm", "llama-server", "gguf-dir"), *["--avx2"] * options.avx2]
    for model in SHORT_NAMES:
        loads = {f"chat/{model}": ["short", "turns"]}
        if model in options.long_models:
            loads[f"long/{model}"] = ["long"]
        names = [name for name in loads if choice.wants(name)]
        yield choice.step(
            names or list(loads),
            f"{command} --models {model} --widths bf16 int8",
            quick,
            *("--loads", *(load for name in names for load in loads[name])),
            *("--long-streams", *options.long_streams, *flags),
        )
    yield choice.step(["chat/int4"], f"{command} --widths int4 --loads short", quick, *flags)


def _speculation(choice: _Choice) -> Iterator[Step]:
    command, quick = "load_tests.speculation --requests 4", "--requests 1 --streams 1"
    yield choice.step(["speculation/lookup"], command, quick)
    yield choice.step(
        ["speculation/draft"], f"{command} --model 360M --draft 135M --streams 1", quick
    )


def _streams(choice: _Choice) -> Iterator[Step]:
    command, quick = "load_tests.fleet streams", "--streams 20 --tokens 5 --step-ms 10"
    yield choice.step(["streams/all"], f"{command} --stream-processes 0 1 2", quick)
    # Events get a fixed share of the time, so the server's capacity shows only under more tokens.
    faster = f"{command} --step-ms 15 --tokens 2000 --servers 1 2"
    yield choice.step(["streams/faster"], faster, quick)


def _tensors(choice: _Choice) -> Iterator[Step]:
    quick = "--protocols http --clients 1 --runs 1 --seconds 0.6"
    for model in MODELS:
        command = f"load_tests.tensors --no-unbatched --models {model}"
        step = choice.step([f"tensors/{model}"], command, quick, *choice.paths("triton"))
        yield step._replace(versions=_tensor_versions(choice.options.triton))


def _tensor_versions(triton: Path | None) -> str:
    wheels = [str(folder) for folder in triton.glob("wheels/*")] if triton else []
    found = [*metadata.distributions(path=wheels), *metadata.distributions(name="onnxruntime")]
    return ", ".join(sorted({f"{each.name} {each.version}" for each in found}))


def _scaling(choice: _Choice) -> Iterator[Step]:
    yield choice.step(["scaling/all"], "load_tests.scaling", "--dimensions answer --usual 4")


def _vllm_dtype() -> str:
    return f"--dtype={'float32' if _vllm_needs_fp32() else 'bfloat16'}"


def _routing(choice: _Choice) -> Iterator[Step]:
    command, quick = "load_tests.fleet routing", "--chats 3 --words 60 --runs 1"
    router = choice.paths("vllm-router")
    vllm = "--engine=vllm", _vllm_dtype(), "--engine-args=--enforce-eager", *choice.paths("vllm")
    yield choice.step(["routing/vllm"], command, quick, *router, *vllm)
    yield choice.step(["routing/embedded"], f"{command} --runs 3", quick, *router)


def _overhead(choice: _Choice) -> Iterator[Step]:
    quick = "--streams 1 --runs 1 --engine-args=--enforce-eager"
    flags = _vllm_dtype(), *choice.paths("vllm")
    yield choice.step(["overhead/vllm"], "load_tests.fleet overhead", quick, *flags)


_MAKERS: tuple[Callable[[_Choice], Iterator[Step]], ...] = (
    *(_chat, _speculation, _streams, _tensors),
    *(_scaling, _routing, _overhead),
)
PARTS = ("chat", "long", "speculation", "streams", "tensors", "scaling", "routing", "overhead")


def choose_steps(options: argparse.Namespace) -> list[Step]:
    choice = _Choice(options)
    steps = [
        step for make in _MAKERS for step in make(choice) if any(map(choice.wants, step.names))
    ]
    known = {*PARTS, *(name for step in steps for name in step.names)}
    if unknown := set(options.parts) - known:
        raise BenchmarkError(f"there is no {', '.join(sorted(unknown))}: --dry-run lists the steps")
    return steps
