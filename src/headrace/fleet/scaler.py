"""Adds and removes a model's replicas as `scaling` decides."""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Sequence

from headrace.core.errors import ConflictError, InternalError, UnknownWorkerError
from headrace.core.tasks import in_background
from headrace.fleet.replica import Replica
from headrace.fleet.replicas import Replicas
from headrace.fleet.scaling import Bounds, Pressure, Trend, decide
from headrace.fleet.worker import Worker

log = logging.getLogger(__name__)

_LOOK_S = 0.5
_AFTER_FAILURE_S = 30.0


class Scaler:
    def __init__(self, replicas: Replicas, down_after_s: float) -> None:
        self._replicas = replicas
        self._model = replicas.surroundings.model
        self._slots = [slot for slot in replicas.slots if slot.can_scale]
        least = sum(not slot.is_spare for slot in self._slots)
        self._bounds = Bounds(least, len(self._slots), down_after_s)
        self._leaving: list[Replica] = []
        self._is_adding = False

    def running(self) -> contextlib.AbstractAsyncContextManager[None]:
        return in_background(self._run)

    async def _run(self) -> None:
        trend = Trend()
        async with asyncio.TaskGroup() as changes:
            while True:
                await asyncio.sleep(_LOOK_S)
                trend, change = decide(trend, self._pressure(), self._bounds, time.monotonic())
                if change == "up" and self._leaving:
                    self._leaving[-1].set_draining(False)
                elif change is not None:
                    changes.create_task(self._add() if change == "up" else self._remove())

    def _scaled(self) -> list[Replica]:
        own = self._replicas.own
        return [each for each in own if own[each].can_scale and each not in self._leaving]

    def _pressure(self) -> Pressure:
        scheduler, scaled = self._replicas.surroundings.scheduler, self._scaled()
        workers = [each for each in scheduler.workers if not (each.is_prefiller or each.draining)]
        blocks = sum(each.total_blocks for each in workers)
        return Pressure(
            len(scaled),
            self._is_adding or any(each.state == "starting" for each in scaled),
            scheduler.longest_wait_s,
            sum(each.reported.used_blocks for each in workers) / max(blocks, 1),
            _use_with_one_less(workers),
        )

    async def _add(self) -> None:
        log.info("%s: adding a worker for the load", self._model)
        self._is_adding = True
        try:
            await self._replicas.fill(self._slots)
        except InternalError as error:
            log.error("%s: cannot add a worker: %s", self._model, error.detail)
            await asyncio.sleep(_AFTER_FAILURE_S)
        finally:
            self._is_adding = False

    async def _remove(self) -> None:
        newest_first = reversed(self._scaled())
        idlest = min(newest_first, key=lambda each: len(each.worker.streams) if each.worker else -1)
        log.info("%s: draining %s, which the load does not need", self._model, idlest.name)
        self._leaving.append(idlest)
        with contextlib.suppress(ConflictError, UnknownWorkerError):
            await self._replicas.remove(idlest.name)
        self._leaving.remove(idlest)


def _use_with_one_less(workers: Sequence[Worker]) -> float:
    if len(workers) < 2:
        return math.inf
    blocks = [(each.reported.used_blocks, each.total_blocks) for each in workers]
    places = [(len(each.streams), each.link.description.max_num_seqs) for each in workers]
    uses = []
    for pairs in (blocks, places):
        used, room = zip(*pairs, strict=True)
        uses.append(sum(used) / max(sum(room) - max(room), 1))
    return float(max(uses))
