"""Lets a command take flags that are declared elsewhere, and that other commands take too."""

import functools
import inspect
from collections.abc import Callable, Collection
from typing import Any


def with_flag_groups(
    **groups: Callable[..., object],
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Each named parameter gives way to its group's, and is passed what the group returns."""
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def run(**given: Any) -> None:
            for name, group in groups.items():
                given[name] = group(**{each: given.pop(each) for each in members[name]})
            command(**given)

        parameters = [
            each.replace(kind=inspect.Parameter.KEYWORD_ONLY)
            for name, own in inspect.signature(command).parameters.items()
            for each in members.get(name, {name: own}).values()
        ]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {each.name: each.annotation for each in parameters}
        return run

    return decorate


def without(group: Callable[..., object], names: Collection[str]) -> Callable[..., object]:
    """For a command that lacks some of a group's flags. They keep their defaults."""
    kept = [each for name, each in inspect.signature(group).parameters.items() if name not in names]
    lesser = functools.partial(group)
    lesser.__signature__ = inspect.Signature(kept)  # type: ignore[attr-defined]
    return lesser
