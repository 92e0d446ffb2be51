"""Resources that instances, of any models, must hold to run a batch. Plain logic."""

from collections import Counter
from collections.abc import Callable, Mapping

from headrace.core.errors import OperatorError

Resource = tuple[str, int | None]
"""Its name, and the device whose it is. None is the whole server."""

Limits = Mapping[Resource, int]
"""Here a device of None stands for each device, too."""


class RateLimiter:
    def __init__(self, limits: Limits) -> None:
        """Of a resource with no limit, there is as much as the neediest instance takes."""
        self._limits = limits
        self._claims: list[Claim] = []
        self._held: Counter[Resource] = Counter()
        self._holders: set[Claim] = set()
        self._waiting: dict[Claim, Callable[[], None]] = {}
        self._clock = 0

    def claim(self, needs: Mapping[Resource, int], priority: int) -> "Claim":
        """Whoever makes one must `close` it."""
        for resource, count in needs.items():
            if count > (limit := self._limit(resource, count)):
                raise OperatorError(
                    f"an instance needs {count} of the resource {resource[0]!r}, "
                    f"but --rate-limit-resource gives {limit}"
                )
        self._claims.append(claim := Claim(self, needs, max(priority, 1)))
        return claim

    def may_run(self, claim: "Claim", wake: Callable[[], None]) -> bool:
        """It then waits in line until `hold` or `leave`, and is woken to ask again."""
        if claim in self._holders:
            return False
        if claim not in self._waiting:
            # One that has been idle has saved up no turns.
            claim.due = max(claim.due, self._clock)
        self._waiting[claim] = wake
        rivals = [each for each in self._waiting if not each.needs.keys().isdisjoint(claim.needs)]
        return min(rivals, key=lambda each: each.due, default=claim) is claim and all(
            self._held[resource] + count <= self._capacity(resource)
            for resource, count in claim.needs.items()
        )

    def hold(self, claim: "Claim") -> None:
        self._held.update(claim.needs)
        self._holders.add(claim)
        self._clock, claim.due = claim.due, claim.due + claim.priority
        self.leave(claim)

    def leave(self, claim: "Claim") -> None:
        if self._waiting.pop(claim, None) is not None:
            self._wake_the_first()

    def release(self, claim: "Claim") -> None:
        if claim in self._holders:
            self._holders.remove(claim)
            self._held.subtract(claim.needs)
            self._wake_the_first()

    def close(self, claim: "Claim") -> None:
        self._claims.remove(claim)
        self.leave(claim)
        self.release(claim)

    def _wake_the_first(self) -> None:
        """Any with a rival ahead of it would only be told to go on waiting."""
        asked_for: set[Resource] = set()
        for claim in sorted(self._waiting, key=lambda each: each.due):
            if asked_for.isdisjoint(claim.needs):
                self._waiting[claim]()
            asked_for.update(claim.needs)

    def _capacity(self, resource: Resource) -> int:
        return self._limit(resource, max(each.needs.get(resource, 0) for each in self._claims))

    def _limit(self, resource: Resource, default: int) -> int:
        return self._limits.get(resource, self._limits.get((resource[0], None), default))


class Claim:
    """What one instance needs. With a priority of 2, it gets half the turns of one with 1."""

    def __init__(self, limiter: RateLimiter, needs: Mapping[Resource, int], priority: int) -> None:
        self.limiter = limiter
        self.needs = needs
        self.priority = priority
        self.due = 0
