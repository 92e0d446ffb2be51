"""/admin: seeing, starting, promoting and rolling back a model's rollout."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Request

from headrace.access.rights import Right, Rule
from headrace.api.body_schema import takes
from headrace.api.cold_rules import needs
from headrace.api.exchange import read_body
from headrace.api.services import Services
from headrace.core import json_body
from headrace.core.errors import ConflictError
from headrace.repository.rollouts.keeper import Rollouts
from headrace.repository.rollouts.report import RolloutStatus, status_of
from headrace.repository.rollouts.settings import Wish

_ROLLOUT = "/admin/models/{model:path}/rollout"
_MAX_BODY_BYTES = 4096

_Viewer = Annotated[Services, needs(Rule(Right.ADMIN))]
_Setter = Annotated[Services, needs(Rule(Right.ADMIN, "rollout.set"))]
_Promoter = Annotated[Services, needs(Rule(Right.ADMIN, "rollout.promote"))]
_Reverser = Annotated[Services, needs(Rule(Right.ADMIN, "rollout.rollback"))]


@dataclass
class RolloutList:
    rollouts: list[RolloutStatus]


def rollout_routes() -> APIRouter:
    router = APIRouter()

    @router.get("/admin/rollouts", summary="List the rollouts of the loaded models")
    async def list_rollouts(services: _Viewer) -> RolloutList:
        known, entries = services.control.rollouts.of, services.catalog.entries
        names = [name for name, entry in entries.items() if entry.serving and name in known]
        return RolloutList([_status(services, name) for name in names])

    @router.get(_ROLLOUT, summary="Describe a model's rollout")
    async def get_rollout(services: _Viewer, model: str) -> RolloutStatus:
        return _status(services, model)

    @router.put(
        _ROLLOUT,
        summary="Start or change a rollout, and wait until its versions serve",
        openapi_extra=takes(Wish),
    )
    async def set_rollout(services: _Setter, model: str, request: Request) -> RolloutStatus:
        body = await read_body(request.scope, request.receive, _MAX_BODY_BYTES)
        wish = json_body.convert(json_body.parse_object(body or b"{}"), Wish)
        await _rollouts_with(services, model).start(model, wish)
        return _status(services, model)

    @router.post(_ROLLOUT + "/promote", summary="Give the candidate all requests")
    async def promote(services: _Promoter, model: str) -> RolloutStatus:
        await _rollouts_with(services, model).promote(model)
        return _status(services, model)

    @router.post(_ROLLOUT + "/rollback", summary="Take out the candidate, or go back a version")
    async def roll_back(services: _Reverser, model: str, from_version: str = "") -> RolloutStatus:
        await _rollouts_with(services, model).roll_back(model, from_version)
        return _status(services, model)

    return router


def _rollouts_with(services: Services, model: str) -> Rollouts:
    rollouts, entry = services.control.rollouts, services.catalog.entries.get(model)
    # One that has failed to load may be cured by a rollout.
    if entry is None or not entry.is_required or model not in rollouts.of:
        services.catalog.find(model)
    if model not in rollouts.of:
        raise ConflictError(f"The model {model!r} is not a repository's, so it has no versions.")
    return rollouts


def _status(services: Services, model: str) -> RolloutStatus:
    rollout = _rollouts_with(services, model).of[model]
    return status_of(model, rollout, services.catalog.entries[model])
