"""Who a request is for. It is settled at the edge, and travels with the request into pipelines."""

import fnmatch
import functools
import hashlib
import re
import secrets
from collections.abc import Collection, Sequence
from typing import Protocol, Self

import msgspec
from msgspec.structs import replace

from headrace.core.spans import Span

Patterns = tuple[str, ...]
"""Models' names, in which * stands for any text. An adapter's is MODEL:ADAPTER."""


class Account(Protocol):
    def charge(self, tokens: float) -> None: ...


class Caller(msgspec.Struct, frozen=True, gc=False):
    key_name: str = ""
    tenant: str = ""
    """Nothing that is kept for one is found by another."""

    share: str = ""
    """Whose turn it takes in a queue."""

    limits: tuple[Patterns, ...] = ()
    """A model's name must match in each."""

    priority: int | None = None
    """The most urgent that it may be. None leaves that to the request."""

    deadline_s: float | None = None
    accounts: tuple[Account, ...] = ()
    span: Span | None = None
    """The parent of whatever is done for it, if the request is watched."""

    def may_call(self, model: str) -> bool:
        return all(_matcher(each).fullmatch(model) for each in self.limits)

    def allowed(self, models: Sequence[str]) -> Self:
        """With leave to call these too."""
        if not (self.limits and models):
            return self
        return replace(self, limits=tuple((*each, *models) for each in self.limits))

    def priority_for(self, asked: int) -> int:
        """The lowest goes first, and 0 is not asking."""
        if self.priority is None:
            return asked
        return max(asked, self.priority) if asked else self.priority

    def salt_for(self, asked: str) -> str:
        """Any salt is hashed, so that none can be chosen to equal a tenant's."""
        if not (self.tenant or asked):
            return ""
        return hashlib.sha256(ascii((self.tenant, asked)).encode()).hexdigest()

    def charge(self, tokens: int) -> None:
        for account in self.accounts:
            account.charge(tokens / len(self.accounts))


ANYONE = Caller()


def jointly(callers: Collection[Caller]) -> Caller:
    """For work that may be for any of them: it gets only what each of them would."""
    if len(callers) <= 1:
        return next(iter(callers), ANYONE)
    tenants = {each.tenant for each in callers}
    priorities = [each.priority for each in callers if each.priority is not None]
    deadlines = [each.deadline_s for each in callers if each.deadline_s is not None]
    return Caller(
        key_name=",".join(sorted({each.key_name for each in callers})),
        tenant=tenants.pop() if len(tenants) == 1 else secrets.token_hex(16),
        share=min(each.share for each in callers),
        limits=tuple(sorted({patterns for each in callers for patterns in each.limits})),
        priority=max(priorities, default=None),
        deadline_s=max(deadlines) if len(deadlines) == len(callers) else None,
        accounts=tuple({account for each in callers for account in each.accounts}),
        # No span, which would show one client's work in another's trace.
    )


@functools.lru_cache(maxsize=4096)
def _matcher(patterns: Patterns) -> re.Pattern[str]:
    # Only * is special. fnmatch's translation takes linear time, whatever name a client sends.
    literal = (re.sub(r"[?[]", r"[\g<0>]", each) for each in patterns)
    return re.compile("|".join(map(fnmatch.translate, literal)) or "(?!)")
