"""FastAPI applications for the routes that are not worth a plain handler, and the OpenAPI page."""

from typing import Any, NoReturn

import msgspec
from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.responses import JSONResponse

from headrace import __version__
from headrace.access.rights import INSPECT, READ
from headrace.api.admin_routes import admin_routes
from headrace.api.cold_rules import ADMIT, needs, rule_of
from headrace.api.console_routes import console_routes
from headrace.api.drift_routes import drift_routes
from headrace.api.openai.model_routes import model_routes
from headrace.api.openai.responses.routes import stored_response_routes
from headrace.api.post_routes import POST_ROUTES
from headrace.api.rollout_routes import rollout_routes
from headrace.api.services import Services
from headrace.api.status_routes import health_routes
from headrace.api.v2.openapi import v2_paths
from headrace.core.errors import RequestError, UnknownRouteError, WrongMethodError, quoted


class ColdRoutes(FastAPI):
    """Leaves errors to its caller, which gives all routes the same shape of them.

    It cannot be made with a route that declares no right.
    """

    def __init__(self, *routers: APIRouter) -> None:
        super().__init__(
            title="Headrace",
            version=__version__,
            openapi_url=None,
            # These pages would load scripts from a CDN.
            docs_url=None,
            redoc_url=None,
            redirect_slashes=False,
            exception_handlers={404: _no_route, 405: _no_route},
        )
        for router in routers:
            for route in router.routes:
                rule_of(route)
            self.include_router(router)

    def build_middleware_stack(self) -> Any:
        # The outermost layer would answer any exception with a plain 500.
        outermost: Any = super().build_middleware_stack()
        return outermost.app

    def openapi(self) -> dict[str, Any]:
        document = super().openapi()
        shapes = [
            each for route in POST_ROUTES.values() for each in (route.body, route.errors.body)
        ]
        references, schemas = msgspec.json.schema_components(
            shapes, ref_template="#/components/schemas/{name}"
        )
        reference = dict(zip(shapes, references, strict=True))
        document["components"]["schemas"].update(schemas)
        for path, route in POST_ROUTES.items():
            body, error = reference[route.body], reference[route.errors.body]
            answer: dict[str, Any] = {"application/json": {}}
            if route.streams:
                answer["text/event-stream"] = {}
            operation = {
                "summary": route.summary,
                "requestBody": {"required": True, "content": _json(body)},
                "responses": {
                    "200": {"description": "The answer", "content": answer},
                    "default": {"description": "An error", "content": _json(error)},
                },
            }
            document["paths"][path] = {"post": operation}
        document["paths"].update(v2_paths(document["components"]["schemas"]))
        return document


def http_port_routers(services: Services, metrics: APIRouter) -> list[APIRouter]:
    document = APIRouter()

    @document.get("/openapi.json", include_in_schema=False, dependencies=[needs(READ)])
    async def openapi(request: Request) -> Response:
        return JSONResponse(request.app.openapi())

    stored = stored_response_routes(services.responses)
    return [
        model_routes(),
        health_routes(),
        metrics,
        admin_routes(),
        rollout_routes(),
        drift_routes(),
        stored,
        document,
        console_routes(),
    ]


def _json(schema: dict[str, Any]) -> dict[str, Any]:
    return {"application/json": {"schema": schema}}


async def _no_route(request: Request, cause: Any) -> NoReturn:
    request.scope[ADMIT](INSPECT)
    error: RequestError = UnknownRouteError(f"There is no route {quoted(request.scope['path'])}.")
    if cause.status_code == 405:
        error = WrongMethodError(request.method, cause.headers["Allow"])
    raise error
