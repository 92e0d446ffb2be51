"""Runs one target under atheris, in a process of its own: libFuzzer never returns.

The arguments are the target, the number of inputs, the seed and an empty folder. The result is
printed as JSON.
"""

import contextlib
import gc
import importlib
import inspect
import json
import logging
import os
import resource
import signal
import sys
import time
import traceback
from collections.abc import Iterator
from pathlib import Path
from random import Random
from types import CodeType, FrameType, FunctionType
from typing import Any, NoReturn

import atheris
import msgspec

from load_tests.fuzz.mutation import JsonMutator
from load_tests.fuzz.results import Result
from load_tests.fuzz.targets import GAP, MODULES, Target

# Of CPU time, so that a busy machine makes no finding. The usual input takes under a millisecond.
_HANG_CPU_S = 5
# For a hang that takes no CPU, or that never leaves C.
_HANG_S = 120
# In place of libFuzzer's limit, which goes by a peak that a process inherits from its parent.
_MOST_BYTES = 4 << 30
# Beyond the longest seed. An input costs as much as it is long.
_MORE_BYTES = 128


class Hang(BaseException):
    """No `except Exception` of the product's can swallow it."""


class Search(logging.Handler):
    """It goes on after a finding. An error in the log is one too: a catch-all has written it."""

    def __init__(self, name: str, target: Target, inputs: int, corpus: Path) -> None:
        super().__init__(logging.ERROR)
        self._target, self._inputs, self._corpus = target, inputs, corpus
        self._result, self._data = Result(name), b""
        self._json = JsonMutator(_documents_in(target))
        self._functions = _functions_in(tuple(f"{each}." for each in target.modules))

    def run(self, seed: int) -> NoReturn:
        for function in self._functions:
            function.__code__ = atheris.patch_code(function.__code__, False, True)
        self._corpus.mkdir()
        # Listed, as a folder's order differs from one file system to the next.
        seeds = [self._corpus / f"seed-{number}" for number in range(len(self._target.seeds))]
        for path, data in zip(seeds, self._target.seeds, strict=True):
            path.write_bytes(data)
        (found := self._corpus / "found").mkdir()
        words = ("".join(f"\\x{byte:02x}" for byte in w) for w in (GAP, *self._target.words))
        (dictionary := self._corpus.with_name("words")).write_text('"' + '"\n"'.join(words) + '"\n')
        flags = {
            **{"seed": seed, "timeout": _HANG_S, "reload": 0, "rss_limit_mb": 0},
            **{"dict": dictionary, "seed_inputs": ",".join(map(str, seeds))},
            "max_len": max(map(len, self._target.seeds)) + _MORE_BYTES,
            "artifact_prefix": f"{self._corpus.parent}/",
        }
        logging.basicConfig(level=self.level, handlers=[self])
        signal.signal(signal.SIGVTALRM, _raise_hang)
        resource.setrlimit(resource.RLIMIT_DATA, (_MOST_BYTES, _MOST_BYTES))
        gc.freeze()
        self._began = time.process_time()
        arguments = [
            sys.argv[0],
            *(f"-{name}={value}" for name, value in flags.items()),
            str(found),
        ]
        atheris.Setup(arguments, self._try, custom_mutator=self._mutated)
        atheris.Fuzz()
        raise AssertionError("libFuzzer returned")

    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info[1] if record.exc_info else None
        self._note(error or AssertionError(record.msg))

    def _try(self, data: bytes) -> None:
        result = self._result
        result.inputs += 1
        result.accepted += self._check(data)
        if result.inputs == self._inputs:
            result.seconds = time.process_time() - self._began
            result.coverage = self._coverage()
            print(msgspec.json.encode(result).decode(), flush=True)
            os._exit(0)

    def _check(self, data: bytes) -> bool:
        self._data = data
        signal.setitimer(signal.ITIMER_VIRTUAL, _HANG_CPU_S)
        try:
            return self._target.check(data)
        except BaseException as error:
            self._note(error)
            return False

    def _note(self, error: BaseException) -> None:
        frames = traceback.extract_tb(error.__traceback__)[-3:]
        places = " < ".join(f"{Path(each.filename).name}:{each.lineno}" for each in frames[::-1])
        if (kind := f"{type(error).__name__} at {places}") not in self._result.findings:
            self._result.findings[kind] = f"{ascii(str(error))[:300]} from {self._data!r}"

    def _mutated(self, data: bytes, max_bytes: int, seed: int) -> bytes:
        if seed % 4 and self._json.has_examples:
            parts, chance = data.split(GAP), Random(seed)
            for at in chance.sample(range(len(parts)), len(parts)):
                with contextlib.suppress(ValueError, RecursionError):
                    parts[at] = self._json.mutated(parts[at], chance)
                    return GAP.join(parts)[:max_bytes]
        return atheris.Mutate(data, max_bytes)

    def _coverage(self) -> float:
        """Replays the inputs that were kept: each reached something new."""
        lines = {line for each in self._functions for line in _lines_of(each.__code__)}
        files, unreached = {file for file, _ in lines}, set(lines)

        def trace(frame: FrameType, *_: object) -> Any:
            unreached.discard((frame.f_code.co_filename, frame.f_lineno))
            return trace if frame.f_code.co_filename in files else None

        sys.settrace(trace)
        for path in sorted(filter(Path.is_file, self._corpus.rglob("*"))):
            self._check(path.read_bytes())
        sys.settrace(None)
        listed = "".join(f"{file}:{line}\n" for file, line in sorted(unreached))
        self._corpus.with_name("unreached").write_text(listed)
        return 1 - len(unreached) / len(lines)


def _documents_in(target: Target) -> Iterator[Any]:
    for seed in target.seeds:
        for part in seed.split(GAP):
            if part[:1] in (b"{", b"["):
                with contextlib.suppress(ValueError):
                    yield json.loads(part)


def _functions_in(prefixes: tuple[str, ...]) -> list[FunctionType]:
    found = (each for each in gc.get_objects() if type(each) is FunctionType)
    ours = (each for each in found if f"{each.__module__}.".startswith(prefixes))
    # A decorator's wrapper takes the module's name, and so does what `dataclass` writes.
    written = (f for f in ours if f.__code__.co_filename == sys.modules[f.__module__].__file__)
    return sorted(written, key=lambda each: (each.__module__, each.__code__.co_firstlineno))


def _lines_of(code: CodeType) -> Iterator[tuple[str, int]]:
    numbers = {number for _, _, number in code.co_lines()} - {None, code.co_firstlineno}
    yield from ((code.co_filename, number) for number in numbers if number)
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _lines_of(inner)


def _raise_hang(*_: object) -> NoReturn:
    raise Hang


def main(name: str, inputs: str, seed: str, folder: str) -> NoReturn:
    module = importlib.import_module(f"load_tests.fuzz.targets.{MODULES[name]}")
    target = getattr(module, name)(Path(folder))
    Search(name, target, int(inputs), Path(folder, "corpus")).run(int(seed))


if __name__ == "__main__":
    main(*sys.argv[1:])
