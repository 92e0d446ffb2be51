"""Which version has a model's traffic, and which is on trial. Plain functions of plain data."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import msgspec
from msgspec.structs import replace

from headrace.core.errors import ConflictError, InvalidRequestError
from headrace.repository.rollouts.settings import Mode, RolloutSettings, Wish

Ending = Literal["none", "promoted", "rolled_back"]


class Plan(msgspec.Struct, frozen=True, kw_only=True):
    """It is saved as it stands. A model that has never had a rollout has the default."""

    stable: int | None = None
    """None leaves it to version_policy."""

    candidate: int | None = None
    mode: Mode = "canary"
    percent: float = 0.0
    previous: int | None = None
    """The stable version before the last promotion."""

    rolled_back: dict[int, str] = {}
    """Each with the reason."""

    ending: Ending = "none"
    reason: str = ""
    since: int | None = None

    # As they were last seen. Only a change in them counts, so a command stands until there is one.
    newest: int | None = None
    table: RolloutSettings | None = None

    @property
    def state(self) -> Mode | Ending:
        return self.ending if self.candidate is None else self.mode

    @property
    def summary(self) -> str:
        if self.candidate is None:
            return self.reason or "no rollout is under way"
        share = f"{'copies of ' * (self.mode == 'shadow')}{self.percent:g}% of the requests"
        return f"version {self.candidate} is to get {share}, beside version {self.stable}"

    def to_load(self, chosen: Iterable[int]) -> set[int]:
        """Given those that version_policy chooses."""
        wanted = {*chosen, self.stable, self.candidate}
        return {each for each in wanted if each is not None and each not in self.rolled_back}


@dataclass(frozen=True)
class Offer:
    """What a model's folder holds. Versions are in rising order."""

    present: Sequence[int]
    chosen: Sequence[int]
    """By version_policy."""

    table: RolloutSettings | None = None


def followed(plan: Plan, offer: Offer, serving: int | None) -> Plan:
    """After a look at the folder. `serving` is the version that has the traffic now."""
    if not offer.chosen or (offer.table is None and plan == Plan()):
        return plan
    usable = [each for each in offer.present if each not in plan.rolled_back]
    newest, table = offer.chosen[-1], offer.table
    has_arrived = newest != plan.newest and newest in usable
    stable, candidate = _first_in(usable, plan.stable), _first_in(usable, plan.candidate)
    if table is not None:
        edited = {
            key
            for key in table.__struct_fields__
            if plan.table is None or getattr(table, key) != getattr(plan.table, key)
        }
        if "candidate" in edited or (has_arrived and table.candidate is None):
            named = newest if table.candidate is None else table.candidate
            candidate = _first_in(usable, named, candidate)
        if "stable" in edited:
            stable = _first_in(usable, table.stable, stable)
        if serving != table.candidate:
            stable = _first_in(usable, stable, serving)
        if candidate != plan.candidate or edited & {"mode", "percent"}:
            plan = replace(plan, mode=table.mode, percent=table.percent)
    elif has_arrived and candidate is not None:
        candidate = newest
    elif has_arrived:
        stable = None
    if stable is None and (candidate is not None or newest not in usable):
        above = newest if candidate is None else candidate
        stable = _first_in(usable, _before(above, usable), candidate, *reversed(usable))
    if candidate == stable:
        candidate = None
    if candidate != plan.candidate or stable != plan.stable:
        plan = replace(plan, ending="none", reason="")
    return replace(plan, stable=stable, candidate=candidate, newest=newest, table=table)


def started(plan: Plan, offer: Offer, serving: int | None, wish: Wish) -> Plan:
    """A version that was rolled back is tried again only if the wish names it."""
    named = wish.stable, wish.candidate
    for missing in (each for each in named if each is not None and each not in offer.present):
        raise InvalidRequestError(
            f"The model has no version {missing}. It has {', '.join(map(str, offer.present))}."
        )
    barred = {number: why for number, why in plan.rolled_back.items() if number not in named}
    usable = [each for each in offer.present if each not in barred]
    candidate = _first_in(usable, wish.candidate, plan.candidate, offer.present[-1])
    if candidate is None:
        raise ConflictError(
            f"Version {offer.present[-1]} was rolled back: to try it again, name it as the "
            "candidate."
        )
    others = [each for each in usable if each != candidate]
    stable = _first_in(others, wish.stable, plan.stable, serving)
    if wish.stable == candidate or (stable is None and serving == candidate):
        raise ConflictError(
            f"Version {candidate} is the stable one: add a newer version, or name another as "
            "the stable one or as the candidate."
        )
    share = plan if candidate == plan.candidate else offer.table or RolloutSettings()
    plan = replace(plan, mode=share.mode, percent=share.percent, ending="none", reason="")
    if stable is None:
        stable, candidate = candidate, None
    seen = replace(plan, newest=max(offer.chosen, default=None), table=offer.table)
    return adjusted(replace(seen, stable=stable, candidate=candidate, rolled_back=barred), wish)


def adjusted(plan: Plan, wish: Wish) -> Plan:
    """A shadow's share is not carried over to a canary, whose answers reach the clients."""
    percent = plan.percent
    if (plan.mode, wish.mode) == ("shadow", "canary"):
        percent = min(percent, RolloutSettings().percent)
    percent = percent if wish.percent is None else wish.percent
    return replace(plan, mode=wish.mode or plan.mode, percent=percent)


def promoted(plan: Plan) -> Plan:
    reason = f"version {plan.candidate} took the place of version {plan.stable}"
    plan = replace(plan, ending="promoted", reason=reason)
    return replace(plan, stable=plan.candidate, candidate=None, previous=plan.stable)


def to_roll_back(plan: Plan, serving: int | None, named: str) -> int:
    """A command that comes twice, or just after the objectives, must not take a sound version."""
    version = serving if plan.candidate is None else plan.candidate
    if version is None:
        raise ConflictError("The model has no version in service.")
    if not named and plan.state == "rolled_back":
        raise ConflictError(
            f"Nothing was changed, as {plan.reason}. To take out version {version} too, name it "
            "with --from-version, or ?from_version."
        )
    if named not in ("", str(version)):
        raise ConflictError(f"Only version {version} can be rolled back now.")
    return version


def rolled_back(plan: Plan, version: int, reason: str) -> Plan:
    barred = plan.rolled_back | {version: reason}
    reason = f"version {version} was rolled back: {reason}"
    return replace(plan, candidate=None, rolled_back=barred, ending="rolled_back", reason=reason)


def stepped_back(plan: Plan, offer: Offer, serving: int, reason: str) -> Plan:
    """With no candidate, it is the version that serves that is rolled back."""
    usable = [each for each in offer.present if each not in plan.rolled_back and each != serving]
    if (stable := _first_in(usable, plan.previous, _before(serving, usable))) is None:
        raise ConflictError(f"There is no version to go back to from version {serving}.")
    newest = serving if plan.newest is None else plan.newest
    plan = replace(plan, stable=stable, previous=None, newest=newest)
    return rolled_back(plan, serving, reason)


def _first_in(usable: Collection[int], *choices: int | None) -> int | None:
    return next((each for each in choices if each in usable), None)


def _before(version: int, usable: Iterable[int]) -> int | None:
    return max((each for each in usable if each < version), default=None)
