"""From a journal to the generated parts of the pages."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import msgspec

from load_tests.chat import report as chat_report
from load_tests.chat.results import Results, load_results
from load_tests.performance import charts
from load_tests.performance.journal import Entry, Journal
from load_tests.performance.pages import Block
from load_tests.tensors import report as tensor_report
from load_tests.tensors.results import Run


def blocks_of(journal: Journal) -> dict[str, Block]:
    """By the name in their markers. A part that has not run has none."""
    blocks = {"chat": _chat(journal), "long": _long(journal), "tensors": _tensors(journal)}
    for part in ("speculation", "streams", "scaling", "overhead"):
        blocks[part] = _as_printed(journal.latest(part))
    for name, entry in journal.latest("routing").items():
        blocks[name] = _as_printed({name: entry})
    return {name: block for name, block in blocks.items() if block}


def _chat(journal: Journal) -> Block | None:
    results = _chat_results(journal, "chat")
    if not results or not results.short_legs:
        return None
    plot = "performance-chat.svg"
    parts = f"![Output tokens/s of each server]({plot})", chat_report.render_short(results)
    notes = chat_report.describe(results), *_notes(journal.of("chat"), journal.latest("chat"))
    return Block(_joined(*parts, " ".join(notes)), {plot: charts.chat(results)})


def _long(journal: Journal) -> Block | None:
    results = _chat_results(journal, "long")
    if not results or not results.long_legs:
        return None
    plot = "performance-long.svg"
    parts = f"![First token and decode rate]({plot})", chat_report.render_long(results)
    notes = chat_report.describe(results), *_notes(journal.of("long"), journal.latest("long"))
    return Block(_joined(*parts, " ".join(notes)), {plot: charts.long(results)})


def _chat_results(journal: Journal, part: str) -> Results | None:
    """From all runs, so that one server can be measured again without the others."""
    files = journal.raw_files(journal.of(part))
    return load_results(files) if files else None


def _tensors(journal: Journal) -> Block | None:
    latest = journal.latest("tensors")
    files = journal.raw_files(list(latest.values()))
    runs = [run for file in files for run in msgspec.json.decode(file.read_bytes(), type=list[Run])]
    # A step that failed may have left a load with one server's run.
    servers = {(run.load, run.server) for run in runs}
    runs = [run for run in runs if {(run.load, "Headrace"), (run.load, "Triton")} <= servers]
    if not runs:
        return None
    plot = "performance-tensors.svg"
    parts = f"![Requests/s over Triton's]({plot})", tensor_report.render(runs)
    notes = _notes(latest.values(), latest)
    return Block(_joined(*parts, " ".join(notes)), {plot: charts.tensors(runs)})


def _as_printed(latest: dict[str, Entry]) -> Block | None:
    if not (tables := [entry.tables for entry in latest.values() if entry.tables]):
        return None
    return Block(_joined(*tables, " ".join(_notes(latest.values(), latest))))


def _notes(used: Iterable[Entry], latest: dict[str, Entry]) -> Sequence[str]:
    """Where the figures come from, and which are missing."""
    commits: defaultdict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for entry in used:
        setting = ", ".join(filter(None, (entry.machine, entry.versions)))
        commits[f"{entry.began_at:%Y-%m-%d}", setting][entry.commit] = None
    origins = [
        f"Measured on {day} at commit{'s' * (len(each) > 1)} {', '.join(each)}, on {setting}."
        for (day, setting), each in commits.items()
    ]
    failed = [f"`{name}`" for name, entry in latest.items() if not entry.succeeded]
    return [*origins, *([f"**Incomplete:** {', '.join(failed)} failed."] if failed else [])]


def _joined(*paragraphs: str) -> str:
    return "\n\n".join(paragraphs)
