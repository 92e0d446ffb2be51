"""Brings one LLM from its source into service, on workers here, on Ray, or yet to join."""

import contextlib
from collections.abc import AsyncIterator
from dataclasses import replace
from pathlib import Path

from headrace.core.errors import OperatorError
from headrace.core.tasks import on_daemon_thread
from headrace.fleet.guests import Guests
from headrace.fleet.joined import NO_WORKER
from headrace.fleet.replica import Surroundings
from headrace.fleet.replicas import Replicas, Slot
from headrace.fleet.scaler import Scaler
from headrace.fleet.scheduler import FleetScheduler
from headrace.fleet.settings import ROUTERS
from headrace.repository.hub.cache import Needs
from headrace.repository.hub.fetching import folders_of
from headrace.repository.language.adapter_loading import load_first_adapters
from headrace.repository.language.identity import identity_of
from headrace.repository.language.model import LanguageModel
from headrace.repository.language.worker_plans import local_plans
from headrace.repository.placement.allocator import Allocator
from headrace.repository.placement.needs import refuse_bounds
from headrace.repository.ray.replica import ray_slots
from headrace.repository.served import LoadSettings
from headrace.repository.source import ModelSource
from headrace.telemetry.metrics import ModelMetrics
from headrace.text.codec import TextCodec
from headrace.text.sampling import SamplingDefaults
from headrace.workers.process import WorkerPlan


@contextlib.asynccontextmanager
async def serving(
    source: ModelSource,
    metrics: ModelMetrics,
    settings: LoadSettings,
    *,
    allocator: Allocator,
    memory_share: float,
    one_replica: bool = False,
    needs_worker: bool = False,
) -> AsyncIterator[LanguageModel]:
    """Raises OperatorError. With nothing to download, the workers are launched before any wait.

    With `needs_worker`, a model that has none of its own waits for one to join.
    """
    fleet, progress = settings.fleet, settings.progress(source.name)
    port, ray = settings.cluster.port, settings.cluster.ray
    _check_counts(source, can_be_joined=port is not None)
    scheduler = FleetScheduler(
        ROUTERS[fleet.router](), fleet.max_queue_size, metrics, split_tokens=fleet.split_tokens
    )
    around = Surroundings(source.name, scheduler, metrics, progress, fleet.stall_timeout_s)
    async with contextlib.AsyncExitStack() as held:
        plans: list[WorkerPlan] = []
        if ray is None and _has_own_workers(source):
            local = local_plans(
                source, progress, allocator, memory_share, settings.interpreters, one_replica
            )
            checkpoint, text, plans = await held.enter_async_context(local)
        else:
            checkpoint, text = await folders_of(source, progress, Needs(()))
        replicas = await held.enter_async_context(Replicas(around))
        slots = [Slot.here(port.settings.applied_to(p) if port else p, around) for p in plans]
        replicas.launch(_with_spares(source, slots), only_first=one_replica)
        guests = None
        if port is not None:
            identity = await on_daemon_thread(lambda: identity_of(checkpoint, text))
            guests = Guests(replicas, identity, port.reconsider)
            held.enter_context(port.seating(guests))
            if ray is not None and _has_own_workers(source):
                slots = await ray_slots(ray, source, guests, around, settings.interpreters)
                replicas.launch(_with_spares(source, slots), only_first=one_replica)
        codec, defaults = await on_daemon_thread(lambda: _text_side(source, checkpoint, text))
        await replicas.wait_until_ready()
        if guests is not None and needs_worker:
            await guests.wait_for_one()
        scheduler.refuse_if_deserted(NO_WORKER)
        await load_first_adapters(scheduler, source.adapters)
        if any(slot.is_spare for slot in replicas.slots):
            await held.enter_async_context(Scaler(replicas, fleet.scale_down_s).running())
        metrics.fleets[scheduler.load] = source.version
        held.callback(metrics.fleets.pop, scheduler.load)
        yield LanguageModel(
            source.name,
            source.version,
            codec,
            defaults,
            scheduler,
            replicas,
            metrics,
            fleet.default_deadline_s,
        )


def _has_own_workers(source: ModelSource) -> bool:
    return any(group.count for group in source.groups)


def _check_counts(source: ModelSource, *, can_be_joined: bool) -> None:
    refuse_bounds(source.groups[0])
    if not (can_be_joined or any(each.count and each.role != "prefill" for each in source.groups)):
        raise OperatorError("it has no workers of its own, and none can join: add --join-port")


def _with_spares(source: ModelSource, slots: list[Slot]) -> list[Slot]:
    """The first group's slots come first, as many as it may ever fill."""
    least, most = source.groups[0].count, source.groups[0].max_replicas or 0
    return [
        replace(slot, can_scale=at < most, is_spare=least <= at < most)
        for at, slot in enumerate(slots)
    ]


def _text_side(
    source: ModelSource, checkpoint: Path, text: Path
) -> tuple[TextCodec, SamplingDefaults]:
    codec = TextCodec(text, source.chat_template, source.tool_call_parser, source.reasoning_parser)
    # A built engine has no generation_config.json, but the checkpoint it was built from has.
    is_whole = (checkpoint / "generation_config.json").exists()
    return codec, SamplingDefaults(checkpoint if is_whole else text, codec.eos_token_id)
