"""How a route of FastAPI's declares its rule."""

from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, Request
from fastapi.routing import APIRoute
from starlette.routing import BaseRoute

from headrace.access.rights import READ, Rule
from headrace.api.services import Services

ADMIT = "headrace.admit"
"""In a request's scope: the gate, for its exchange."""


@dataclass(frozen=True)
class _Admission:
    rule: Rule

    async def __call__(self, request: Request) -> Services:
        target = "/".join(request.path_params.values())
        services: Services = request.scope[ADMIT](self.rule, target)
        return services


def needs(rule: Rule) -> Any:
    """A dependency, which gives the Services that the caller sees."""
    return Depends(_Admission(rule))


Reader = Annotated[Services, needs(READ)]


def rule_of(route: BaseRoute) -> Rule:
    for each in route.dependant.dependencies if isinstance(route, APIRoute) else ():
        if isinstance(each.call, _Admission):
            return each.call.rule
    raise TypeError(f"{route} declares no right: give it a dependency from `needs`")
