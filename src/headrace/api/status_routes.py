"""vLLM's health route, and metrics."""

import re
from typing import Annotated

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse

from headrace.access.rights import OPEN
from headrace.api.cold_rules import Reader, needs
from headrace.api.services import Services
from headrace.repository.rollouts.report import rollout_metrics
from headrace.repository.served import ServedModel
from headrace.repository.text_tensors.served_language_model import ServedLanguageModel
from headrace.telemetry import exposition
from headrace.telemetry.drift.metrics import drift_text
from headrace.telemetry.host_metrics import HostMetrics
from headrace.telemetry.triton_metrics import models_text

HEALTH_PATH = "/health"


def health_routes() -> APIRouter:
    router = APIRouter()

    @router.get(HEALTH_PATH, summary="200 while every model is ready, else 503")
    @router.head(HEALTH_PATH, include_in_schema=False)
    async def ready(services: Annotated[Services, needs(OPEN)]) -> Response:
        catalog = services.catalog
        return JSONResponse({"ready": catalog.is_ready}, 200 if catalog.is_ready else 503)

    return router


def metrics_routes(services: Services) -> APIRouter:
    router, settings = APIRouter(), services.settings
    if not settings.shows_metrics:
        return router
    host = HostMetrics(cpu=settings.shows_cpu_metrics, gpu=settings.shows_gpu_metrics)

    @router.get("/metrics", summary="Metrics, in Prometheus's text format")
    async def metrics(seen: Reader) -> Response:
        catalog = seen.catalog
        tensor_models = {
            (model.name, model.version): model.stats
            for model in catalog.served()
            if not isinstance(model, ServedLanguageModel)
        }
        collector = exposition.Exposition(catalog.metrics, tensor_models)
        models = models_text([(_labels(model), model.stats) for model in catalog.served()])
        models += rollout_metrics(seen.control.rollouts.of, catalog.entries)
        models += drift_text(seen.control.drift, catalog.served())
        # A Python model's own metrics may name any model.
        text = models + host.text() + ("" if seen.caller.limits else seen.custom_metrics.text())
        return Response(collector.render() + text.encode(), media_type=exposition.CONTENT_TYPE)

    return router


def _labels(model: ServedModel) -> dict[str, str]:
    """As in Triton, a tag's label starts with an underscore."""
    tags = model.config.metric_tags.items()
    labels = {"_" + re.sub(r"\W", "_", name, flags=re.ASCII): value for name, value in tags}
    return labels | {"model": model.name, "version": str(model.version)}
