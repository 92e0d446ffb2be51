"""Finds stop strings in text that arrives in pieces, and lets none of one through."""

from collections.abc import Sequence


class StopMatcher:
    """The stop that is complete first wins, so the result does not depend on the pieces."""

    def __init__(self, stops: Sequence[str]) -> None:
        self.found: str | None = None
        self._stops = stops
        self._held = ""

    def feed(self, piece: str, *, may_stop: bool = True) -> tuple[str, bool]:
        """Gives the text that is now safe to send, and whether a stop followed it."""
        text = self._held + piece
        if may_stop and (first := self._first_stop(text)) is not None:
            start, end = first
            self.found = text[start:end]
            self._held = ""
            return text[:start], True
        safe = min((_start_of_unfinished(stop, text) for stop in self._stops), default=len(text))
        self._held = text[safe:]
        return text[:safe], False

    def flush(self) -> str:
        """The text held back as the possible start of a stop, for when no more will come."""
        held, self._held = self._held, ""
        return held

    def _first_stop(self, text: str) -> tuple[int, int] | None:
        spans = []
        for stop in self._stops:
            # One that lies wholly in the held text came while stopping was not allowed.
            start = text.find(stop, max(len(self._held) - len(stop) + 1, 0))
            if start >= 0:
                spans.append((start + len(stop), start))
        return min(spans)[::-1] if spans else None


def _start_of_unfinished(stop: str, text: str) -> int:
    start = text.find(stop[0], max(len(text) - len(stop) + 1, 0))
    while start >= 0 and not stop.startswith(text[start:]):
        start = text.find(stop[0], start + 1)
    return start if start >= 0 else len(text)
