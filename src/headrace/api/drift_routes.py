"""/admin: a model's drift, and taking its baseline anew."""

from typing import Annotated

from fastapi import APIRouter

from headrace.access.rights import Right, Rule
from headrace.api.cold_rules import needs
from headrace.api.services import Services
from headrace.repository.served import ServedModel
from headrace.telemetry.drift.report import DriftReport

_DRIFT = "/admin/models/{model:path}/drift"

_Viewer = Annotated[Services, needs(Rule(Right.ADMIN))]
_Taker = Annotated[Services, needs(Rule(Right.ADMIN, "drift.baseline"))]


def drift_routes() -> APIRouter:
    router = APIRouter()

    @router.get(_DRIFT, summary="Compare a version's latest traffic with the model's baseline")
    async def show_drift(services: _Viewer, model: str, version: str = "") -> DriftReport:
        return _report(services, services.catalog.find(model, version))

    @router.post(
        _DRIFT + "/baseline", status_code=202, summary="Take the next window as the baseline"
    )
    async def take_baseline(services: _Taker, model: str) -> DriftReport:
        served = services.catalog.find(model)
        await services.control.drift.retake_baseline(model)
        return _report(services, served)

    return router


def _report(services: Services, model: ServedModel) -> DriftReport:
    monitor = services.control.drift.monitor_of(model)
    return DriftReport(model.version) if monitor is None else monitor.report()
