"""/ui: the console's files, and the routes that only it reads. Those may change in any release."""

from importlib import resources
from typing import Annotated

import msgspec
from fastapi import APIRouter, Response
from fastapi.responses import RedirectResponse

from headrace.access.rights import INSPECT, OPEN
from headrace.api import console_data
from headrace.api.cold_rules import Reader, needs
from headrace.api.services import Services
from headrace.core.errors import UnknownRouteError, quoted

_MEDIA_TYPES = {
    "html": "text/html",
    "css": "text/css",
    "js": "text/javascript",
    "svg": "image/svg+xml",
}
_POLICY = (
    *("default-src 'none'", "script-src 'self'", "style-src 'self'", "img-src 'self'"),
    *("connect-src 'self'", "base-uri 'none'", "form-action 'none'", "frame-ancestors 'none'"),
    # With these, a browser refuses to parse any string as markup.
    *("require-trusted-types-for 'script'", "trusted-types 'none'"),
)
_HEADERS = {
    "content-security-policy": "; ".join(_POLICY),
    "x-content-type-options": "nosniff",
    "cache-control": "no-store",
}


def console_routes() -> APIRouter:
    router = APIRouter(include_in_schema=False)
    # Read now, so that an upgrade under a running server cannot mix two releases.
    files = {
        file.name: (file.read_bytes(), media_type)
        for file in (resources.files("headrace") / "console").iterdir()
        if (media_type := _MEDIA_TYPES.get(file.name.rpartition(".")[2]))
    }

    @router.get("/ui", dependencies=[needs(OPEN)])
    async def to_the_page() -> Response:
        # Relative, as are all the console's addresses, so that a proxy may add a prefix.
        return RedirectResponse("ui/")

    @router.get("/ui/data/key")
    async def key(services: Annotated[Services, needs(OPEN)]) -> Response:
        return _json(console_data.key(services.key))

    @router.get("/ui/data/models")
    async def models(services: Annotated[Services, needs(INSPECT)]) -> Response:
        return _json(await console_data.models(services))

    @router.get("/ui/data/load")
    async def load(services: Reader) -> Response:
        return _json(console_data.load(services.catalog))

    @router.get("/ui/{name:path}", dependencies=[needs(OPEN)])
    async def file(name: str) -> Response:
        if (found := files.get(name or "index.html")) is None:
            raise UnknownRouteError(f"The console has no file {quoted(name)}.")
        return Response(found[0], headers=_HEADERS, media_type=found[1])

    return router


def _json(document: object) -> Response:
    return Response(msgspec.json.encode(document), headers=_HEADERS, media_type="application/json")
