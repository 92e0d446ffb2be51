"""Runs steps, and keeps what came of each. A later run never overwrites an earlier one."""

import platform
import subprocess
import sys
import time
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path

import msgspec
import psutil

from load_tests.chat.machine import allowed_cores, cpu_name
from load_tests.chat.results import BenchmarkError
from load_tests.performance.steps import Step
from load_tests.terminal import say

CHECKOUT = Path(__file__).parents[2]


class Entry(msgspec.Struct):
    names: list[str]
    arguments: list[str]
    raw_file: str
    began_at: datetime
    commit: str
    machine: str
    versions: str
    seconds: float = 0
    succeeded: bool = False
    tables: str = ""
    """What the benchmark printed."""


class Journal:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self._file = self.folder / "journal.json"
        self._opened_at = time.monotonic()
        self.folder.mkdir(parents=True, exist_ok=True)
        saved = self._file.read_bytes() if self._file.exists() else b"[]"
        try:
            self.entries = msgspec.json.decode(saved, type=list[Entry])
        except msgspec.DecodeError as error:
            raise BenchmarkError(f"cannot read {self._file}: {error}") from error

    def of(self, part: str) -> list[Entry]:
        """Oldest first."""
        return [
            entry
            for entry in self.entries
            if any(name.startswith(f"{part}/") for name in entry.names)
        ]

    def latest(self, part: str) -> dict[str, Entry]:
        """By the step's name."""
        return {
            name: entry
            for entry in self.entries
            for name in entry.names
            if name.startswith(f"{part}/")
        }

    def raw_files(self, entries: list[Entry]) -> list[Path]:
        """A step that failed early has none."""
        return [path for entry in entries if (path := self.folder / entry.raw_file).exists()]

    def run(self, step: Step) -> Entry:
        stem = f"{len(self.entries) + 1:03}-{step.name.replace('/', '-')}"
        entry = Entry(
            *(step.names, step.arguments, f"{stem}.json", datetime.now(UTC)),
            *(_commit(), _machine(), step.versions),
        )
        # Saved first, so that what a step has written is found even if this process is killed.
        self.entries.append(entry)
        self._save()
        self._say(f"{step.name} begins")
        began_at, tables = time.monotonic(), self.folder / f"{stem}.md"
        output = "--output", str(self.folder / entry.raw_file)
        status = self._follow([sys.executable, "-m", *step.arguments, *output], tables)
        entry.seconds, entry.succeeded = time.monotonic() - began_at, status == 0
        entry.tables = tables.read_text().strip()
        self._save()
        outcome = "ended" if entry.succeeded else f"FAILED with status {status}"
        self._say(f"{step.name} {outcome} after {entry.seconds / 60:.1f} minutes")
        return entry

    def _follow(self, command: list[str], tables: Path) -> int:
        # In a session of its own, it gets one signal, from here, and then has time to clean up.
        with (
            tables.open("w") as stdout,
            subprocess.Popen(
                command,
                cwd=CHECKOUT,
                stdout=stdout,
                stderr=subprocess.PIPE,
                text=True,
                start_new_session=True,
            ) as benchmark,
        ):
            try:
                for line in benchmark.stderr:
                    self._say(f"  {line.rstrip()}")
            except BaseException:
                benchmark.terminate()
                benchmark.communicate()
                raise
        return benchmark.returncode

    def _say(self, progress: str) -> None:
        minutes, seconds = divmod(round(time.monotonic() - self._opened_at), 60)
        say(f"{minutes:3}:{seconds:02} {progress}")

    def _save(self) -> None:
        self._file.write_bytes(msgspec.json.format(msgspec.json.encode(self.entries)))


def _commit() -> str:
    def git(*arguments: str) -> str:
        done = subprocess.run(["git", *arguments], cwd=CHECKOUT, capture_output=True, text=True)
        return done.stdout.strip()

    # This command itself changes the pages.
    changes = git("status", "--porcelain", "--untracked-files=no", "--", ":!docs", ":!*.md")
    commit = git("rev-parse", "--short", "HEAD") or "unknown"
    return f"{commit} with changes" if changes else commit


def _machine() -> str:
    memory_gb = psutil.virtual_memory().total / 1e9
    kernel = ".".join(platform.release().split(".")[:2])
    return (
        f"{len(allowed_cores())} cores of {cpu_name()} with {memory_gb:.0f} GB, "
        f"{platform.system()} {kernel}, Python {platform.python_version()}, "
        f"Headrace {metadata.version('headrace')}"
    )
