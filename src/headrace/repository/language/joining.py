"""Brings up one worker, for servers elsewhere."""

import contextlib
import logging
import secrets
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import replace

from headrace.core.tasks import on_daemon_thread
from headrace.repository.language.identity import identity_of
from headrace.repository.language.worker_plans import local_plans
from headrace.repository.placement.allocator import Allocator
from headrace.repository.source import ModelSource
from headrace.workers.join.agent import Agent
from headrace.workers.join.messages import Offer
from headrace.workers.join.settings import Address, JoinSettings
from headrace.workers.keeper import Keeper
from headrace_engines.contract.launch import Progress

log = logging.getLogger(__name__)

_RESTART_PATIENCE_S = 120.0


@contextlib.asynccontextmanager
async def joined_worker(
    source: ModelSource,
    servers: Sequence[Address],
    settings: JoinSettings,
    *,
    interpreters: Mapping[str, str],
    progress: Progress,
    placed_as: str | None = None,
    memory_share: float = 1.0,
) -> AsyncIterator[Agent]:
    """Raises OperatorError. The source has one worker, and `placed_as` is its id if it has one."""
    (group,) = source.groups
    if group.role == "prefill" and settings.peer_host is None:
        settings = replace(settings, peer_host=servers[0].own_host())
    local = local_plans(source, progress, Allocator(), memory_share, interpreters)
    async with local as (checkpoint, text, (plan,)):
        identity = await on_daemon_thread(lambda: identity_of(checkpoint, text))
        log.info("%s: the weights' fingerprint is %s", source.name, identity.weights)
        offer = Offer(
            placed_as or secrets.token_hex(16),
            source.name,
            identity,
            plan.engine,
            plan.role,
            plan.cores,
            plan.gpus,
            is_placed=placed_as is not None,
        )
        keeper = Keeper("the engine", settings.applied_to(plan), progress, _RESTART_PATIENCE_S)
        try:
            yield Agent(offer, keeper, servers, settings)
        finally:
            await keeper.process.stop()
