"""A model's baseline, which its versions share, and its file."""

import asyncio
import logging
import time

import msgspec

from headrace.core.errors import OperatorError
from headrace.core.state_folder import StateFolder
from headrace.telemetry.drift.histograms import Histogram

log = logging.getLogger(__name__)

_TOPIC = "drift"


class _Saved(msgspec.Struct, frozen=True):
    taken_at: float | None
    histograms: dict[str, Histogram]


class Baseline:
    def __init__(self, model: str, folder: StateFolder) -> None:
        self.lock = asyncio.Lock()
        """Held to change it, and to score against it."""

        self.saved = _Saved(None, {})
        self.is_unreadable = self.is_unsaved = False
        self._model, self._folder = model, folder
        try:
            self.saved = folder.read(model, _TOPIC, _Saved) or self.saved
        except OperatorError as error:
            # A new one, taken in silence, would make today's traffic the norm.
            self.is_unreadable = True
            log.error("%s: drift is not being watched: %s", model, error)

    @property
    def problem(self) -> str | None:
        if self.is_unreadable:
            return "The saved baseline cannot be read: see the server's log, or take a new one."
        if self.is_unsaved:
            return "The baseline cannot be saved, so a restart would lose it: see the server's log."
        return None

    async def extend(self, histograms: dict[str, Histogram]) -> None:
        if histograms:
            taken_at = self.saved.taken_at or time.time()
            self.saved = _Saved(taken_at, self.saved.histograms | histograms)
            log.info("%s: took a drift baseline of %d features", self._model, len(histograms))
        if histograms or self.is_unsaved:
            await self._save()

    async def drop(self) -> None:
        self.saved, self.is_unreadable = _Saved(None, {}), False
        await self._save()

    async def _save(self) -> None:
        try:
            await self._folder.write(self._model, _TOPIC, self.saved)
        except OperatorError as error:
            if not self.is_unsaved:
                log.error("%s: %s", self._model, error)
            self.is_unsaved = True
        else:
            self.is_unsaved = False
