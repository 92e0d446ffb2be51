"""Keeps each model's plan: in force, saved, and in step with its folder and with commands."""

import asyncio
import contextlib
import logging
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace

from headrace.access.audit import Deed
from headrace.core.errors import ConflictError, InternalError, OperatorError
from headrace.core.state_folder import StateFolder
from headrace.repository.catalog import Catalog
from headrace.repository.layout.serving_file import Serving
from headrace.repository.rollouts import plan as plans
from headrace.repository.rollouts.plan import Offer, Plan
from headrace.repository.rollouts.settings import RolloutSettings, Wish
from headrace.repository.rollouts.trial import Trial
from headrace.repository.versions import Versions
from headrace.telemetry.drift.monitors import Drift

log = logging.getLogger(__name__)

Command = Callable[[Plan, Offer, int | None], Plan]
"""Gives the next plan, from the folder and the version that has the traffic."""

_TOPIC = "rollout"
_BY_COMMAND = "an operator asked for it"


@dataclass
class Rollout:
    plan: Plan
    saved: Plan
    offer: Offer
    serving: Serving
    trial: Trial | None = None
    """The last one, if it has ended."""

    rollbacks: Counter[str] = field(default_factory=Counter)


class Rollouts:
    """Whoever makes one must `stop` it."""

    def __init__(
        self,
        catalog: Catalog,
        versions: Versions,
        state: StateFolder,
        drift: Drift,
        load: Callable[[str, Command], Awaitable[None]],
    ) -> None:
        """`load` reads a model's folder, and loads what is missing within `deciding`."""
        self.of: dict[str, Rollout] = {}
        self._catalog, self._versions, self._state = catalog, versions, state
        self._drift, self._load = drift, load
        self._saving: set[asyncio.Task[None]] = set()
        catalog.on_change = self._enforce

    def choose(self, name: str, command: Command | None, offer: Offer) -> set[int]:
        """The versions to read. Safe on any thread. Raises OperatorError."""
        plan = (command or plans.followed)(self._plan(name), offer, self._serving(name))
        # Some other version's fault must not stand in a command's way.
        return plan.to_load(() if command else offer.chosen)

    @contextlib.asynccontextmanager
    async def deciding(
        self, name: str, offer: Offer, serving: Serving, command: Command | None
    ) -> AsyncIterator[None]:
        """The plan is in force before its versions load, so none takes all traffic by coming last.

        A command whose versions fail to load is undone.
        """
        before = self._plan(name)
        after = (command or plans.followed)(before, offer, self._serving(name))
        rollout = self.of.setdefault(name, Rollout(before, before, offer, serving))
        earlier_offer, rollout.offer, rollout.serving = rollout.offer, offer, serving
        self._set(name, after)
        after = rollout.plan
        try:
            yield
        except BaseException:
            if command is not None and rollout.plan is after:
                rollout.plan, rollout.offer = before, earlier_offer
                self._enforce(name)
                self._retire_unwanted(name)
            raise
        finally:
            await self._save_or_log(name)

    def wanted(self, name: str) -> set[int]:
        return self.of[name].plan.to_load(self.of[name].offer.chosen)

    def candidate_in(self, name: str, offer: Offer) -> int | None:
        return plans.followed(self._plan(name), offer, self._serving(name)).candidate

    def has_stable(self, name: str) -> bool:
        """Whether it has a candidate, and its stable version serves."""
        plan = self.of[name].plan if name in self.of else Plan()
        return plan.candidate is not None and plan.stable in self._versions.serving(name)

    async def start(self, name: str, wish: Wish) -> None:
        """Or changes the one that is under way. The commands raise RequestError."""
        plan, trial = self.of[name].plan, self.of[name].trial
        is_same = wish.stable in (None, plan.stable) and wish.candidate in (None, plan.candidate)
        if trial is not None and trial.is_running and is_same:
            self._set(name, plans.adjusted(plan, wish))
        else:
            await self._load(name, partial(plans.started, wish=wish))
        await self._save_or_tell(name)

    async def promote(self, name: str) -> None:
        plan, trial = self.of[name].plan, self.of[name].trial
        if plan.candidate is None:
            raise ConflictError(f"The model {name!r} has no candidate: start a rollout first.")
        if trial is None or not (trial.is_running and trial.candidate.is_ready):
            raise ConflictError(f"Version {plan.candidate} is not ready.")
        self._set(name, plans.promoted(plan))
        self._retire_unwanted(name)
        await self._save_or_tell(name)

    async def roll_back(self, name: str, named: str) -> None:
        """The candidate, at once and whatever the folder holds. With none, the stable version."""
        plan = self.of[name].plan
        # Settled now, so that two commands at once do not go back by two.
        version = plans.to_roll_back(plan, self._serving(name), named)
        if version == plan.candidate:
            self._drop(name, version, _BY_COMMAND)
        else:
            await self._load(
                name, lambda p, offer, _: plans.stepped_back(p, offer, version, _BY_COMMAND)
            )
        self.of[name].rollbacks["manual"] += 1
        await self._save_or_tell(name)

    async def stop(self) -> None:
        for rollout in self.of.values():
            if rollout.trial is not None:
                rollout.trial.stop()
        await asyncio.gather(*self._saving)

    def _plan(self, name: str) -> Plan:
        if name in self.of:
            return self.of[name].plan
        return self._state.read(name, _TOPIC, Plan) or Plan()

    def _serving(self, name: str) -> int | None:
        entry = self._catalog.entries.get(name)
        return model.version if entry and (model := entry.latest) else None

    def _set(self, name: str, plan: Plan) -> None:
        rollout = self.of[name]
        if (summary := plan.summary) != rollout.plan.summary:
            plan = replace(plan, since=int(time.time()))
            log.log(
                logging.WARNING if plan.state == "rolled_back" else logging.INFO,
                "%s: %s",
                name,
                summary,
            )
        rollout.plan = plan
        self._enforce(name)

    def _enforce(self, name: str) -> None:
        if (rollout := self.of.get(name)) is None:
            return
        plan, trial, entry = rollout.plan, rollout.trial, self._catalog.entry(name)
        pair = [entry.serving[v] for v in (plan.stable, plan.candidate) if v in entry.serving]
        if trial is not None and not (trial.is_running and [*trial.models.values()] == pair):
            trial.stop()
            trial = None
        if len(pair) == 2:
            breach = partial(self._on_breach, name, pair[1].version)
            trial = rollout.trial = trial or Trial(pair[0], pair[1], breach)
            tolerance = (rollout.serving.rollout or RolloutSettings()).tolerance
            trial.set(plan.mode, plan.percent, tolerance, rollout.serving.objectives)
        entry.steer(plan.stable, trial)
        self._drift.follow(name, rollout.serving.drift, [*entry.serving.values()], plan.candidate)

    def _on_breach(self, name: str, version: int, reason: str) -> None:
        if self.of[name].plan.candidate != version:
            return
        self._drop(name, version, reason)
        self.of[name].rollbacks["automatic"] += 1
        told = self.of[name].plan.reason
        Deed(
            "rollout.rollback",
            name,
            key="",
            tenant="",
            peer="objectives",
            request_id="",
            reason=told,
        ).end(None)
        self._saving.add(task := asyncio.create_task(self._save_or_log(name)))
        task.add_done_callback(self._saving.discard)

    def _drop(self, name: str, version: int, reason: str) -> None:
        self._set(name, plans.rolled_back(self.of[name].plan, version, reason))
        self._retire_unwanted(name)

    def _retire_unwanted(self, name: str) -> None:
        serving, wanted = self._versions.serving(name), self.wanted(name)
        for version in serving.keys() - wanted if serving.keys() & wanted else ():
            self._versions.retire(serving[version])

    async def _save(self, name: str) -> None:
        rollout = self.of[name]
        if (plan := rollout.plan) != rollout.saved:
            await self._state.write(name, _TOPIC, plan)
            rollout.saved = plan

    async def _save_or_log(self, name: str) -> None:
        try:
            await self._save(name)
        except OperatorError as error:
            log.error("%s: its rollout would not survive a restart: %s", name, error)

    async def _save_or_tell(self, name: str) -> None:
        try:
            await self._save(name)
        except OperatorError as error:
            message = "The change is in force, but could not be saved, so a restart would undo it."
            raise InternalError(message, str(error)) from None
