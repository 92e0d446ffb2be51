"""How each request ended, and whether it had the right to end so."""

import math
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

Ending = Literal["correct", "clear error", "hung up", "broken"]

_DISCLOSURE = re.compile(r"Traceback|(?<![\w.])/\w+/")


class BrokenPromiseError(Exception):
    pass


class RefusedError(Exception):
    """The server has answered with an error, in its protocol's form."""


@dataclass(eq=False)
class Entry:
    kind: str
    model: str
    began_at: float
    """Of its sequence, if it has one."""

    due_error: str | None = None
    """It is a bad request, and its error must say this."""

    excuse: str | None = None
    """It may fail with an error that says this."""

    reach: Literal["no", "perhaps", "yes"] = "no"
    """Whether it got to its model, as far as a client can know."""


@dataclass
class Outage:
    """From the stop of a tensor model's instance until its replacement is there."""

    models: tuple[str, ...]
    ended_at: float = math.inf


@dataclass
class Ledger:
    open: set[Entry] = field(default_factory=set)
    endings: Counter[tuple[str, Ending]] = field(default_factory=Counter)
    """By the request's kind."""

    outages: list[Outage] = field(default_factory=list)
    faults: Counter[str] = field(default_factory=Counter)
    _reached: Counter[tuple[str, str]] = field(default_factory=Counter)
    _by_model: Counter[tuple[str, Ending]] = field(default_factory=Counter)

    def end(self, entry: Entry, ending: Ending, fault: str | None = None) -> None:
        if entry not in self.open:
            fault = "it ended twice"
        elif ending == "correct" and entry.due_error:
            fault = "a bad request was answered"
        self.open.discard(entry)
        if fault is not None:
            ending = "broken"
            self.faults[f"{entry.kind} to {entry.model}: {fault}"] += 1
        self.endings[entry.kind, ending] += 1
        self._by_model[entry.model, ending] += 1
        self._reached[entry.model, entry.reach] += 1

    def refused(self, entry: Entry, message: str) -> None:
        causes = [each for each in (entry.due_error, entry.excuse) if each]
        if any(entry.model in o.models and entry.began_at < o.ended_at for o in self.outages):
            causes += ["process ended", "is not open"]
        is_clear = any(each in message for each in causes) and not _DISCLOSURE.search(message)
        self.end(entry, "clear error", None if is_clear else f"it failed with {message!r}")

    def range_of(self, model: str) -> range:
        """The numbers of requests that the server may have counted."""
        certain = self._reached[model, "yes"]
        return range(certain, certain + self._reached[model, "perhaps"] + 1)

    def reconcile(self, model: str, counted: Mapping[bool, int]) -> None:
        """With the server's numbers of requests that ended, by whether they succeeded."""
        if (total := counted[True] + counted[False]) not in (sent := self.range_of(model)):
            self.faults[f"{model} counts {total} requests, of {sent[0]} to {sent[-1]} sent"] += 1
        for succeeded, ending in ((True, "correct"), (False, "clear error")):
            if (count := counted[succeeded]) < (seen := self._by_model[model, ending]):
                self.faults[f"{model} counts {count} as {ending}, and clients saw {seen}"] += 1
